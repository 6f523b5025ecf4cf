//! Decompresses a blob. Its first bytes say how, because `docker save` records no media type.

use std::io::{self, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;

/// The size of the buffers between a stream and its file or socket.
pub const BUFFER: usize = 128 << 10;

enum Format {
    Plain,
    Gzip,
    Zstd,
}

/// Returns the plain bytes, and whether they were compressed.
pub fn decompress<'a>(mut blob: impl Read + 'a) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let (format, magic) = sniff(&mut blob)?;
    let source = BufReader::with_capacity(BUFFER, Cursor::new(magic).chain(blob));
    Ok(match format {
        Format::Plain => (Box::new(source), false),
        Format::Gzip => (Box::new(MultiGzDecoder::new(source)), true),
        Format::Zstd => (Box::new(zstd::Decoder::with_buffer(source)?), true),
    })
}

/// Returns how the media type of a blob ends.
pub fn media_suffix(blob: impl Read) -> io::Result<&'static str> {
    Ok(match sniff(blob)?.0 {
        Format::Plain => "",
        Format::Gzip => "+gzip",
        Format::Zstd => "+zstd",
    })
}

/// Returns a blob's format, and the bytes that it took to tell.
fn sniff(blob: impl Read) -> io::Result<(Format, Vec<u8>)> {
    let mut magic = Vec::new();
    blob.take(6).read_to_end(&mut magic)?;
    match magic[..] {
        [0x1f, 0x8b, ..] => Ok((Format::Gzip, magic)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Ok((Format::Zstd, magic))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] | [b'B', b'Z', b'h', _, b'1', b'A'] => {
            Err(io::Error::other("xz and bzip2 are not supported: use gzip, zstd or a plain tar"))
        }
        _ => Ok((Format::Plain, magic)),
    }
}
