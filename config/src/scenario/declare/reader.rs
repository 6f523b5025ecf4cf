//! Feeds a document to serde, and words serde's errors for users.

use std::fmt;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserialize, Serialize};
use serde_path_to_error::Segment;

use super::Key;
use crate::error::{Error, suggestion};
use crate::scenario::document::{self, Entry, Origin, Value};

/// What is wrong with a value.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Problem {
    /// Completes a sentence that begins with the key, as "must be more than 0" does.
    text: String,
    help: Option<String>,
    /// The keys or list positions that lead from the value to its faulty part.
    part: Vec<String>,
}

#[derive(Debug)]
enum Failure {
    Value(Problem),
    UnknownKey(&'static [&'static str]),
    /// A value stands where a named table should, as `cores` does directly under `[nodes]`.
    Unnamed,
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    entry: &'a Entry,
    /// Whether the user chose the entry's key, as with `metal` in `[nodes.metal]`.
    is_named: bool,
}

/// Reads a value that this program spells out, such as a default. Panics if the value is wrong.
pub fn from_toml<T: DeserializeOwned>(text: &str) -> T {
    let entry = document::parse_value(text, &Origin::flag(String::new()));
    T::deserialize(Reader { entry: &entry, is_named: false }).expect("a default is a valid value")
}

impl Key<'_> {
    /// Reads the value as `T`. An error names the innermost faulty key and points at its line.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let reader = Reader { entry: self.entry, is_named: false };
        serde_path_to_error::deserialize(reader).map_err(|error| {
            let (mut parent, mut key, mut name) = (self.clone(), self.clone(), String::new());
            for segment in error.path() {
                name = match segment {
                    Segment::Map { key } => key.clone(),
                    Segment::Seq { index } => index.to_string(),
                    _ => continue,
                };
                (key, parent) = (key.at(&name), key);
            }
            match error.into_inner() {
                Failure::Value(Problem { text, help, part }) => {
                    let error = part.iter().fold(key, |key, name| key.at(name)).error(text);
                    help.into_iter().fold(error, Error::or_help)
                }
                Failure::UnknownKey(known) => {
                    let table = (!parent.path.is_empty()).then(|| format!(" in [{}]", parent.path));
                    let message = format!("unknown key `{name}`{}", table.unwrap_or_default());
                    Error::input(message).at(key.place()).suggest(&name, known)
                }
                Failure::Unnamed => key
                    .error("must be a table")
                    .help(format!("each has a name of your choice, as in [{}.NAME]", parent.path)),
            }
        })
    }
}

impl Problem {
    /// Says that `name` is none of the `known` things of this `kind`.
    pub fn unknown(kind: &str, name: &str, known: &[&str]) -> Self {
        Self {
            help: suggestion(name, known),
            ..format!("names the unknown {kind} `{name}`").into()
        }
    }

    pub fn help(self, help: &str) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Blames the part of the value that has this key or list position.
    pub fn under(mut self, name: impl ToString) -> Self {
        self.part.insert(0, name.to_string());
        self
    }

    /// Serde carries a custom error only as text, so the problem travels through it as JSON.
    pub fn raise<E: de::Error>(self) -> E {
        E::custom(serde_json::json!(self))
    }
}

impl<T: Into<String>> From<T> for Problem {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl de::Error for Failure {
    fn custom<T: fmt::Display>(text: T) -> Self {
        let text = text.to_string();
        Self::Value(serde_json::from_str(&text).unwrap_or_else(|_| text.into()))
    }

    fn unknown_field(_: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownKey(known)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::Value(format!("needs `{key}`").into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

type Read<'de, V> = Result<<V as Visitor<'de>>::Value, Failure>;

impl Reader<'_> {
    fn table<'de, V: Visitor<'de>>(self, is_named: bool, visitor: V) -> Read<'de, V> {
        let table = self.entry.table().ok_or(Failure::Value("must be a table".into()))?;
        if is_named && table.contains_key("") {
            return Err(Failure::Value(Problem::from("needs a name").under("")));
        }
        let members = table.iter().map(|(key, entry)| (key.as_str(), Reader { entry, is_named }));
        visitor.visit_map(MapDeserializer::new(members))
    }
}

impl<'de> de::Deserializer<'de> for Reader<'_> {
    type Error = Failure;

    /// Gives a number or a text as it was written, so that a quantity loses no digit. Any other
    /// value reads as empty text, to which a quantity's parser answers with what it expects.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        visitor.visit_str(self.entry.literal().unwrap_or_default())
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        match &self.entry.value {
            Value::Text(text) => visitor.visit_str(text),
            _ => Err(Failure::Value("must be text in quotes".into())),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        match self.entry.value {
            Value::Flag(flag) => visitor.visit_bool(flag),
            _ => Err(Failure::Value("must be true or false".into())),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let Value::List(items) = &self.entry.value else {
            let help = "for example: [\"-p\", \"VALUE\"], or [] for none";
            return Err(Failure::Value(Problem::from("must be a list").help(help)));
        };
        let items = items.iter().map(|entry| Reader { entry, is_named: false });
        visitor.visit_seq(SeqDeserializer::new(items))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        self.table(true, visitor)
    }

    fn deserialize_struct<V>(self, _: &str, _: &[&str], visitor: V) -> Read<'de, V>
    where
        V: Visitor<'de>,
    {
        if self.is_named && self.entry.table().is_none() {
            return Err(Failure::Unnamed);
        }
        self.table(false, visitor)
    }

    /// Takes the variant that is named after the value's shape, or else the variant `Other`.
    /// Serde's untagged enums would try each variant in turn, and lose the cause of an error.
    fn deserialize_enum<V>(self, _: &str, variants: &[&str], visitor: V) -> Read<'de, V>
    where
        V: Visitor<'de>,
    {
        let shape = match self.entry.value {
            Value::Flag(false) if variants.contains(&"False") => "False",
            Value::Flag(_) => "Flag",
            Value::List(_) => "List",
            Value::Table(_) => "Table",
            Value::Text(_) | Value::Number(_) => "Other",
        };
        let variant = if variants.contains(&shape) { shape } else { "Other" };
        let tagged = MapDeserializer::new(std::iter::once((variant, self)));
        visitor.visit_enum(MapAccessDeserializer::new(tagged))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, Failure> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
