//! Turns the bytes of a user's file into text.

use std::io::{BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Returns a reader that yields `bytes` as valid UTF-8.
///
/// A byte-order mark selects UTF-8 or UTF-16 and is dropped. A file without one is read as UTF-8.
/// Each invalid sequence becomes [`char::REPLACEMENT_CHARACTER`], so the caller must refuse a name
/// or a value that holds that character.
pub fn decode(bytes: impl Read) -> impl Read {
    let decoder = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .strip_bom(true)
        .build(bytes);
    // At the end of its input, the decoder cuts a character short if it is read in very small pieces.
    // `take` keeps `read_to_string` from going around the buffer.
    BufReader::new(decoder).take(u64::MAX)
}

#[cfg(test)]
mod tests {
    fn text(bytes: &[u8]) -> String {
        std::io::read_to_string(super::decode(bytes)).unwrap()
    }

    #[test]
    fn a_byte_order_mark_selects_the_encoding_and_is_dropped() {
        for bytes in
            [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"]
        {
            assert_eq!(text(bytes), "é");
        }
    }

    #[test]
    fn an_invalid_byte_becomes_the_replacement_character() {
        assert_eq!(text(b"caf\xe9 au lait"), "caf\u{fffd} au lait");
        for length in 0..100 {
            let cut_off = [&b"a".repeat(length)[..], b"\xc2"].concat();
            assert_eq!(text(&cut_off), "a".repeat(length) + "\u{fffd}");
        }
    }
}
