//! Taking a file out of its compression, and turning its text into UTF-8.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::{GzDecoder, ZlibDecoder};

/// What `raw` holds, out of its zstd, gzip or zlib wrapper if it has one.
pub fn decompressed(mut raw: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut magic = Vec::new();
    raw.by_ref().take(4).read_to_end(&mut magic)?;
    let raw = Cursor::new(magic.clone()).chain(raw);
    Ok(match magic[..] {
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::new(raw)?;
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        [0x1f, 0x8b, ..] => Box::new(Gzip(Some(GzDecoder::new(BufReader::new(raw))))),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Box::new(ZlibDecoder::new(BufReader::new(raw))),
        _ => Box::new(raw),
    })
}

/// What `raw` holds as UTF-8 with no byte order mark. Bytes that are not UTF-16 pass unchanged.
pub fn text(raw: impl Read + Send + 'static) -> io::Result<impl Read + Send> {
    let mut builder = DecodeReaderBytesBuilder::new();
    Ok(builder.utf8_passthru(true).strip_bom(true).build(decompressed(raw)?))
}

/// Gzip members in a row. As `gzip -d` does, it passes over the zeros that pad a file to a block.
struct Gzip<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let len = member.read(buffer)?;
            if len > 0 || buffer.is_empty() {
                return Ok(len);
            }
            let rest = member.get_mut();
            while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
                rest.consume(zeros);
            }
            if rest.fill_buf()?.is_empty() {
                self.0 = None;
            }
            self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner()));
        }
        Ok(0)
    }
}
