//! Undoing HTTP's `Content-Encoding`.

use std::io::{self, Read};

/// The largest window that any level of zstd uses, which bounds the decoder's own memory.
const ZSTD_WINDOW_LOG: u32 = 27;

/// The bytes that `encoded` stands for, but at most one more than `limit`. After an error, `out` has
/// those before it.
pub fn decode(encoding: &str, encoded: &[u8], limit: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let decoder: Box<dyn Read> = match &*encoding.trim().to_ascii_lowercase() {
        "" | "identity" => Box::new(encoded),
        "zstd" => {
            let mut decoder = zstd::Decoder::with_buffer(encoded)?;
            decoder.window_log_max(ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        "gzip" | "x-gzip" => Box::new(flate2::bufread::MultiGzDecoder::new(encoded)),
        "deflate" => Box::new(flate2::bufread::ZlibDecoder::new(encoded)),
        "br" => Box::new(brotli_decompressor::Decompressor::new(encoded, 64 << 10)),
        _ => return Err(io::Error::other("it is not zstd, gzip, deflate or br")),
    };
    decoder.take(limit as u64 + 1).read_to_end(out).map(drop)
}
