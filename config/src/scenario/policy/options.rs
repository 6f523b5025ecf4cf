//! A policy's own keys, read with the scenario's units and errors.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json, json};

use crate::error::Error;
use crate::scenario::declare::Key;
use crate::scenario::declare::values::{Literal, Number, Share, Size, Whole};
use crate::scenario::document::{Entry, Value};

/// The table `scheduler.options`. Each getter gives `None` for a key that is not set, and an error
/// that points at the line for a value that is wrong.
pub struct Options<'a> {
    pub(super) given: BTreeMap<String, Key<'a>>,
    asked: Vec<String>,
}

impl<'a> Options<'a> {
    /// A number that is not negative.
    pub fn number(&mut self, key: &str) -> Result<Option<f64>, Error> {
        self.read(key, |Number(number)| number)
    }

    /// A whole number.
    pub fn count(&mut self, key: &str) -> Result<Option<u64>, Error> {
        self.read(key, |count: Whole<0>| count.0)
    }

    /// A share between 0 and 1, written as `"80%"` or `0.8`.
    pub fn share(&mut self, key: &str) -> Result<Option<f64>, Error> {
        self.read(key, |Share(share)| share)
    }

    /// A size with its unit, such as `"2GiB"`.
    pub fn bytes(&mut self, key: &str) -> Result<Option<u64>, Error> {
        self.read(key, |Size(bytes)| bytes.0)
    }

    /// `true` or `false`.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>, Error> {
        self.read(key, |flag| flag)
    }

    /// Text in quotes.
    pub fn text(&mut self, key: &str) -> Result<Option<String>, Error> {
        self.read(key, |text| text)
    }

    /// An error about `key` that points at its line. `problem` follows the key in a sentence, as in
    /// "must be at least 2".
    pub fn error(&self, key: &str, problem: &str) -> Error {
        match self.given.get(key) {
            Some(key) => key.error(problem),
            None => Error::input(format!("`scheduler.options.{key}` {problem}")),
        }
    }

    pub fn new(given: BTreeMap<String, Key<'a>>) -> Self {
        Self { given, asked: Vec::new() }
    }

    pub(super) fn signed(&mut self, key: &str) -> Result<Option<f64>, Error> {
        let text = self.given.get(key).and_then(|key| key.entry.literal()).unwrap_or_default();
        match text.parse::<f64>() {
            Ok(number) if number.is_finite() => self.read(key, |_: Literal| number),
            _ if text.ends_with('%') => self.share(key),
            _ => self.number(key),
        }
    }

    pub(super) fn to_json(&self) -> Map<String, Json> {
        fn convert(entry: &Entry) -> Json {
            match &entry.value {
                Value::Text(text) => json!(text),
                Value::Number(text) => {
                    text.parse::<i64>().map_or_else(|_| json!(text.parse::<f64>().ok()), Json::from)
                }
                Value::Flag(flag) => json!(flag),
                Value::List(items) => items.iter().map(convert).collect(),
                Value::Table(table) => table.iter().map(|(key, it)| (key, convert(it))).collect(),
            }
        }
        self.given.iter().map(|(name, key)| (name.clone(), convert(key.entry))).collect()
    }

    pub(super) fn refuse_unread(self, policy: &str) -> Result<(), Error> {
        match self.given.iter().find(|(key, _)| !self.asked.iter().any(|asked| asked == *key)) {
            Some((name, key)) => Err(key
                .error(format!("is no option of the policy {policy}"))
                .suggest(name, &self.asked)),
            None => Ok(()),
        }
    }

    fn read<T: DeserializeOwned, V>(
        &mut self,
        key: &str,
        value: impl FnOnce(T) -> V,
    ) -> Result<Option<V>, Error> {
        self.asked.push(key.into());
        self.given.get(key).map(|key| key.read().map(value)).transpose()
    }
}
