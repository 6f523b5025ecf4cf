//! The Connect protocol with JSON: its errors, and the envelopes of its streams.
//!
//! A call with one request and one reply is a plain POST. A stream, in either direction, is a series
//! of envelopes, each with a byte of flags, a length of four bytes and a message.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

pub const STREAM_TYPE: &str = "application/connect+json";
/// The header that says after how many milliseconds the caller gives up.
pub const TIMEOUT: &str = "connect-timeout-ms";

const COMPRESSED: u8 = 1;
const END_OF_STREAM: u8 = 2;
const PREFIX: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {message}")]
pub struct ConnectError {
    /// One of the protocol's words, such as `not_found`.
    pub code: String,
    #[serde(default)]
    pub message: String,
}

/// A field of bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Base64(pub Bytes);

#[derive(Clone, Debug, PartialEq)]
pub enum Envelope {
    /// The JSON of a message.
    Message(Bytes),
    /// The last envelope of a reply, which says whether the call failed.
    End(Option<ConnectError>),
}

#[derive(Serialize, Deserialize)]
struct EndOfStream {
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<ConnectError>,
}

/// Returns the envelope of a message.
pub fn message(message: &impl Serialize) -> Bytes {
    enclose(0, message)
}

/// Returns the last envelope of a reply.
pub fn end(error: Option<ConnectError>) -> Bytes {
    enclose(END_OF_STREAM, &EndOfStream { error })
}

/// Takes the first envelope out of `received`, if all of it is there. No message may have more than
/// `limit` bytes.
pub fn take(received: &mut BytesMut, limit: usize) -> Result<Option<Envelope>, ConnectError> {
    let Some(&[flags, ref length @ ..]) = received.first_chunk::<PREFIX>() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if flags & COMPRESSED != 0 {
        return Err(ConnectError::new("unimplemented", "a compressed message cannot be read"));
    } else if length > limit {
        let message = format!("a message of {length} bytes is over the limit of {limit}");
        return Err(ConnectError::new("resource_exhausted", message));
    } else if received.len() < PREFIX + length {
        return Ok(None);
    }
    received.advance(PREFIX);
    let json = received.split_to(length).freeze();
    if flags & END_OF_STREAM == 0 {
        return Ok(Some(Envelope::Message(json)));
    }
    let end: EndOfStream = serde_json::from_slice(&json)
        .map_err(|cause| ConnectError::new("internal", format!("a stream ends badly: {cause}")))?;
    Ok(Some(Envelope::End(end.error)))
}

fn enclose(flags: u8, message: &impl Serialize) -> Bytes {
    let json = serde_json::to_vec(message).expect("every key of a message is text");
    let mut envelope = BytesMut::with_capacity(PREFIX + json.len());
    envelope.put_u8(flags);
    envelope.put_u32(json.len() as u32);
    envelope.put_slice(&json);
    envelope.freeze()
}

impl ConnectError {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }
}

impl From<Base64> for String {
    fn from(Base64(bytes): Base64) -> Self {
        STANDARD.encode(bytes)
    }
}

impl TryFrom<String> for Base64 {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        STANDARD.decode(text).map(|bytes| Self(bytes.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envelopes_are_taken_whole_however_the_stream_is_cut() {
        let error = ConnectError::new("not_found", "no");
        let stream = [message(&[1]), end(Some(error.clone()))].concat();
        assert_eq!(stream[..8], *b"\0\0\0\0\x03[1]");
        let (mut received, mut taken) = (BytesMut::new(), Vec::new());
        for byte in stream {
            received.put_u8(byte);
            taken.extend(take(&mut received, 99).unwrap());
        }
        assert_eq!(taken, [Envelope::Message("[1]".into()), Envelope::End(Some(error))]);
        assert!(take(&mut BytesMut::from(&message(&[1])[..]), 2).is_err());
    }
}
