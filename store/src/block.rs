//! Blocks: a stretch of a pool's text and a run of its records, compressed.

use std::cell::RefCell;
use std::ops::Range;

use bodycut_reference::pack::varint;
use zstd::zstd_safe::{self, CCtx, CParameter, DCtx};

use crate::sql::PoolId;
use crate::{Error, Result};

/// The most text in a block, and so about the most that a read decompresses in vain.
pub const BLOCK_TEXT: usize = 1 << 20;
/// A block with this many records takes no more.
pub const BLOCK_RECORDS: usize = 16_384;
/// No column that was written is longer.
const MAX_COLUMN: usize = 1 << 30;

/// The zstd levels: for a commit's own rows, for sealed blocks, and for `compact`.
pub const LOOSE: i32 = 1;
pub const SEALED: i32 = 3;
pub const COMPACT: i32 = 19;

/// Where a block lies in its pool. Its text and its records need not belong to each other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub text: Range<usize>,
    pub records: Range<usize>,
    /// The pool's length after the last of those records.
    pub records_end: usize,
    /// It will not be merged with later blocks.
    pub is_full: bool,
}

/// The front of another pool's text, used as a zstd prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Donor {
    pub pool: PoolId,
    pub len: usize,
}

/// Records, with like fields together, since those compress alike. Runs of them join end to end.
#[derive(Clone, Default)]
pub struct Columns {
    pub names: Vec<u8>,
    pub ops: Vec<u8>,
    pub checksums: Vec<u8>,
}

impl Columns {
    pub fn append(&mut self, later: &Self) {
        self.names.extend(&later.names);
        self.ops.extend(&later.ops);
        self.checksums.extend(&later.checksums);
    }

    pub fn decode(mut catalog: &[u8]) -> Result<Self> {
        let mut column = || {
            let frame = varint::read_bytes(&mut catalog)
                .ok_or_else(|| Error::damaged_block("its records are cut short"))?;
            decompress_column(frame)
        };
        Ok(Self { names: column()?, ops: column()?, checksums: catalog.into() })
    }
}

pub struct Block {
    pub place: Place,
    pub level: i32,
    pub donor: Option<Donor>,
    pub catalog: Vec<u8>,
    pub text: Vec<u8>,
}

impl Block {
    /// `donor` comes with its text.
    pub fn encode(
        place: Place,
        columns: &Columns,
        text: &[u8],
        level: i32,
        donor: Option<(Donor, &[u8])>,
    ) -> Self {
        let mut catalog = Vec::new();
        varint::write_bytes(&compress(&columns.names, level, &[]), &mut catalog);
        varint::write_bytes(&compress(&columns.ops, level, &[]), &mut catalog);
        catalog.extend(&columns.checksums);
        let (donor, prefix) = donor.unzip();
        Self {
            place,
            level,
            donor,
            catalog,
            text: compress(text, level, prefix.unwrap_or_default()),
        }
    }
}

thread_local! {
    // Making a context costs more than coding a small block. One that borrows a prefix cannot be kept.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// One zstd frame with its length and a checksum, or nothing for no bytes.
fn compress(bytes: &[u8], level: i32, prefix: &[u8]) -> Vec<u8> {
    let run = |context: &mut CCtx| {
        let mut frame = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
        context.set_parameter(CParameter::CompressionLevel(level))?;
        context.set_parameter(CParameter::ChecksumFlag(true))?;
        context.compress2(&mut frame, bytes).map(|_| frame)
    };
    let frame = if bytes.is_empty() {
        Ok(Vec::new())
    } else if prefix.is_empty() {
        COMPRESSOR.with_borrow_mut(run)
    } else {
        let mut context = CCtx::create();
        context.ref_prefix(prefix).and_then(|_| run(&mut context))
    };
    frame.expect("zstd fails only without memory")
}

fn decompress_column(frame: &[u8]) -> Result<Vec<u8>> {
    let len = if frame.is_empty() {
        Some(0)
    } else {
        zstd_safe::get_frame_content_size(frame).ok().flatten()
    };
    let len = len
        .filter(|&len| len <= MAX_COLUMN as u64)
        .ok_or_else(|| Error::damaged_block("its header is unreadable"))?;
    let mut bytes = vec![0; len as usize];
    decompress(frame, &[], &mut bytes).map(|()| bytes)
}

/// Decodes a frame that must fill `out` exactly.
pub fn decompress(frame: &[u8], prefix: &[u8], out: &mut [u8]) -> Result<()> {
    let len = if prefix.is_empty() {
        DECOMPRESSOR.with_borrow_mut(|context| context.decompress(out, frame))
    } else {
        let mut context = DCtx::create();
        context.ref_prefix(prefix).and_then(|_| context.decompress(out, frame))
    };
    let len = len.map_err(|code| Error::damaged_block(zstd_safe::get_error_name(code)))?;
    (len == out.len()).then_some(()).ok_or_else(|| Error::damaged_block("it has the wrong length"))
}
