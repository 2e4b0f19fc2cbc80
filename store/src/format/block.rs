//! Compressing blocks. A block is a codec's number, and then what that codec wrote.

use std::cell::RefCell;
use std::sync::mpsc::{self, Receiver};

use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::{Error, Result};

/// The most text in a block, and so about the most that a read decompresses in vain.
pub const BLOCK_TEXT: usize = 1 << 20;
/// No block that was written is longer.
const MAX_LEN: u64 = 1 << 30;

/// The zstd levels: of a commit's own block, of merged ones, in segments, and after `compact`.
pub const LOOSE: u8 = 1;
pub const MERGED: u8 = 3;
pub const PACKED: u8 = 7;
pub const COMPACT: u8 = 19;

const RAW: u8 = 0;
const ZSTD: u8 = 1;

thread_local! {
    // Making a context costs more than coding a small block.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub fn encode(bytes: &[u8], level: u8) -> Vec<u8> {
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
    COMPRESSOR
        .with_borrow_mut(|context| context.compress(&mut frame, bytes, level.into()))
        .expect("zstd fails only without memory");
    let (codec, payload) =
        if frame.len() < bytes.len() { (ZSTD, &frame[..]) } else { (RAW, bytes) };
    // It has room for its checksum and parity, or adding those would copy it.
    let mut block = Vec::with_capacity(payload.len() + payload.len() / 128 + 32);
    block.push(codec);
    block.extend_from_slice(payload);
    block
}

/// A block that another thread compresses.
pub struct Encoding {
    /// How many bytes it holds.
    pub len: usize,
    encoded: Receiver<Vec<u8>>,
}

impl Encoding {
    pub fn start(bytes: Vec<u8>, level: u8) -> Self {
        let (sender, encoded) = mpsc::channel();
        let len = bytes.len();
        rayon::spawn(move || drop(sender.send(encode(&bytes, level))));
        Self { len, encoded }
    }

    pub fn finish(self) -> Vec<u8> {
        loop {
            if let Ok(encoded) = self.encoded.try_recv() {
                return encoded;
            }
            // This may be the only thread of its pool.
            if rayon::yield_now() != Some(rayon::Yield::Executed) {
                return self.encoded.recv().expect("compressing does not fail");
            }
        }
    }
}

pub fn decode(block: &[u8]) -> Result<Vec<u8>> {
    let frame = match block {
        [RAW, bytes @ ..] => return Ok(bytes.into()),
        [ZSTD, frame @ ..] => frame,
        _ => return Err(Error::damaged_block("its codec is unknown")),
    };
    let Ok(Some(len @ ..=MAX_LEN)) = zstd_safe::get_frame_content_size(frame) else {
        return Err(Error::damaged_block("its header is unreadable"));
    };
    let mut bytes = Vec::with_capacity(len as usize);
    match DECOMPRESSOR.with_borrow_mut(|context| context.decompress(&mut bytes, frame)) {
        Ok(_) => Ok(bytes),
        Err(code) => Err(Error::damaged_block(zstd_safe::get_error_name(code))),
    }
}
