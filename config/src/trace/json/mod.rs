//! JSON as programs really write it, read one record at a time in bounded memory.

mod parser;
mod records;
mod scanner;

pub use records::{Keep, Records, is_json};

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Json {
    Null,
    Flag(bool),
    /// A number's text, since a float cannot hold a Unix time in nanoseconds.
    Number(String),
    Text(String),
    List(Vec<Json>),
    /// The line on which it opens, and its members.
    Object(u64, Vec<(String, Json)>),
}

impl Json {
    /// Returns the last member with this key, or `Null` if there is none.
    pub fn get(&self, key: &str) -> &Self {
        let Self::Object(_, members) = self else { return &Self::Null };
        members.iter().rfind(|(name, _)| name == key).map_or(&Self::Null, |(_, value)| value)
    }

    pub fn has(&self, key: &str) -> bool {
        matches!(self, Self::Object(_, members) if members.iter().any(|(name, _)| name == key))
    }

    /// Returns the items of a list. Any other value has none.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// Returns the text of a string or a number, unless it is blank.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Number(text) | Self::Text(text) => Some(text.trim()).filter(|t| !t.is_empty()),
            _ => None,
        }
    }

    pub fn line(&self) -> Option<u64> {
        if let Self::Object(line, _) = self { Some(*line) } else { None }
    }
}
