//! A policy's own keys, read with the scenario's units and errors.

use crate::error::Error;
use crate::scenario::{Field, quantity};

/// The table `scheduler.options`. Each getter gives `None` for a key that is not set, and an error
/// that points at the line for a value that is wrong.
pub struct Options<'a> {
    given: Vec<(&'a str, Field<'a>)>,
    asked: Vec<String>,
}

impl<'a> Options<'a> {
    /// A number that is not negative.
    pub fn number(&mut self, key: &str) -> Result<Option<f64>, Error> {
        self.read(key, |field| field.parse(quantity::number))
    }

    /// A whole number.
    pub fn count(&mut self, key: &str) -> Result<Option<u64>, Error> {
        self.read(key, |field| field.parse(quantity::whole))
    }

    /// A share between 0 and 1, written as `"80%"` or `0.8`.
    pub fn share(&mut self, key: &str) -> Result<Option<f64>, Error> {
        self.read(key, |field| field.parse(quantity::share))
    }

    /// A size with its unit, such as `"2GiB"`.
    pub fn bytes(&mut self, key: &str) -> Result<Option<u64>, Error> {
        self.read(key, |field| Ok(field.parse(quantity::bytes)?.0))
    }

    /// `true` or `false`.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>, Error> {
        self.read(key, Field::flag)
    }

    /// Text in quotes.
    pub fn text(&mut self, key: &str) -> Result<Option<String>, Error> {
        self.read(key, |field| field.text().map(String::from))
    }

    /// An error about `key` that points at its line. `problem` follows the key in a sentence, as in
    /// "must be at least 2".
    pub fn error(&self, key: &str, problem: &str) -> Error {
        match self.field(key) {
            Some(field) => field.error(problem),
            None => Error::input(format!("`scheduler.options.{key}` {problem}")),
        }
    }

    pub(super) fn new(given: Vec<(&'a str, Field<'a>)>) -> Self {
        Self { given, asked: Vec::new() }
    }

    pub(super) fn refuse_the_rest(self, policy: &str) -> Result<(), Error> {
        match self.given.iter().find(|(key, _)| !self.asked.iter().any(|asked| asked == key)) {
            Some((key, field)) => Err(field
                .error(format!("is no option of the policy {policy}"))
                .suggest(key, &self.asked)),
            None => Ok(()),
        }
    }

    fn field(&self, key: &str) -> Option<&Field<'a>> {
        self.given.iter().find(|(given, _)| *given == key).map(|(_, field)| field)
    }

    fn read<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.asked.push(key.into());
        self.field(key).map(read).transpose()
    }
}
