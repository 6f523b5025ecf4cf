//! Builds a [`Json`] from one value's text with `serde_json`. Each level is read as `RawValue`s,
//! which keep a number's digits and show by their address on which line an object opens.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{Json, Keep};

/// With `[0,0,0…`, a record takes many times its length in memory.
pub(super) const MOST_KEPT: usize = 2_000_000;

pub(super) struct Parser<'a> {
    pub keep: Keep,
    /// The text from the latest object on, and the line on which that text begins.
    pub rest: &'a str,
    pub line: u64,
    /// How many values have been kept. Past [`MOST_KEPT`], the result is incomplete.
    pub kept: usize,
}

/// A string that may hold half a surrogate pair, as Python writes and `String` refuses.
struct Lossy(String);

impl<'a> Parser<'a> {
    /// Reads `text`, which must lie within `rest`.
    pub fn value(&mut self, text: &'a str) -> serde_json::Result<Json> {
        let mut reader = serde_json::Deserializer::from_str(text);
        Ok(match text.as_bytes().first() {
            Some(b'{') => {
                let (before, rest) =
                    self.rest.split_at(text.as_ptr().addr() - self.rest.as_ptr().addr());
                self.line += memchr::memchr_iter(b'\n', before.as_bytes()).count() as u64;
                self.rest = rest;
                let (line, members) = (self.line, reader.deserialize_map(&mut *self)?);
                let members = members.into_iter().map(|(key, it)| Ok((key, self.value(it)?)));
                Json::Object(line, members.collect::<serde_json::Result<_>>()?)
            }
            Some(b'[') => {
                let items = reader.deserialize_seq(&mut *self)?.into_iter();
                Json::List(items.map(|(_, it)| self.value(it)).collect::<Result<_, _>>()?)
            }
            Some(b'"') => {
                let Lossy(text) = serde_json::from_str(text)?;
                let most = self.keep.text;
                Json::Text(if text.len() > most { text.chars().take(most).collect() } else { text })
            }
            Some(b'-' | b'0'..=b'9') => Json::Number(text.trim_end().into()),
            _ => serde_json::from_str::<Option<bool>>(text)?.map_or(Json::Null, Json::Flag),
        })
    }
}

/// Collects the keys and the texts of the members or items that are kept.
impl<'a> Visitor<'a> for &mut Parser<'a> {
    type Value = Vec<(String, &'a str)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((Lossy(key), value)) = map.next_entry::<_, &RawValue>()? {
            if (self.keep.member)(&key) {
                self.kept += 1;
                members.extend((self.kept <= MOST_KEPT).then_some((key, value.get())));
            }
        }
        Ok(members)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element::<&RawValue>()? {
            self.kept += 1;
            items.extend((self.kept <= MOST_KEPT).then_some((String::new(), item.get())));
        }
        Ok(items)
    }
}

impl<'a> Deserialize<'a> for Lossy {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_bytes(Self(String::new()))
    }
}

impl Visitor<'_> for Lossy {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        // Half a pair comes as three invalid bytes, which stand for one character.
        let lossy =
            |_| String::from_utf8_lossy(bytes).replace("\u{fffd}\u{fffd}\u{fffd}", "\u{fffd}");
        Ok(Self(str::from_utf8(bytes).map_or_else(lossy, String::from)))
    }
}
