//! Typed access to a document, with errors that name the key and point at its line.

use std::ops::RangeInclusive;

use sandtable_model::units::Span;

use super::document::{Entry, Table, Value, dotted};
use super::quantity;
use crate::error::Error;

/// A value, and the dotted key that leads to it.
#[derive(Clone)]
pub struct Field<'a> {
    pub path: String,
    pub entry: &'a Entry,
}

/// A table that has no unknown key.
pub struct Fields<'a> {
    pub field: Field<'a>,
    table: &'a Table,
}

/// Reads the text of a quantity, or says what is wrong with it.
pub type Parse<T> = fn(&str) -> Result<T, String>;

impl<'a> Field<'a> {
    pub fn new(path: String, entry: &'a Entry) -> Self {
        Self { path, entry }
    }

    /// `problem` completes a sentence that begins with the key. Finding the line takes time in
    /// proportion to the file, so an error is no way to ask what kind a value is.
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::input(format!("`{}` {problem}", self.path)).at(self.entry.origin.place())
    }

    pub fn parse<T>(&self, parse: Parse<T>) -> Result<T, Error> {
        match &self.entry.value {
            Value::Text(text) | Value::Number(text) => parse(text),
            // Whatever the parser says of nothing describes what it expects.
            _ => parse(""),
        }
        .map_err(|problem| self.error(problem))
    }

    pub fn whole(&self, range: RangeInclusive<u64>) -> Result<u64, Error> {
        self.within(self.parse(quantity::whole)?, range)
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Result<f64, Error> {
        self.within(self.parse(quantity::number)?, range)
    }

    /// A time that is not zero.
    pub fn length(&self) -> Result<Span, Error> {
        Some(self.parse(quantity::span)?)
            .filter(|span| *span > Span::ZERO)
            .ok_or_else(|| self.error("must be more than 0"))
    }

    /// The mean time between two things that happen at this rate, which is at most `most` a second.
    pub fn mean_gap(&self, most: f64) -> Result<Span, Error> {
        match self.parse(quantity::rate)? {
            0.0 => Err(self.error("must be more than 0")),
            rate if rate > most => Err(self.error(format!("is over the limit of {most} a second"))),
            rate => Ok(Span((1e9 / rate).round() as u64)),
        }
    }

    pub fn text(&self) -> Result<&'a str, Error> {
        match &self.entry.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.error("must be text in quotes")),
        }
    }

    pub fn flag(&self) -> Result<bool, Error> {
        match self.entry.value {
            Value::Flag(flag) => Ok(flag),
            _ => Err(self.error("must be true or false")),
        }
    }

    /// A share, where `true` is the whole and `false` is none.
    pub fn share_or_flag(&self) -> Result<f64, Error> {
        match self.entry.value {
            Value::Flag(flag) => Ok(flag.into()),
            _ => self.parse(quantity::share),
        }
    }

    /// Refuses a file's `format` if it is above `newest`.
    pub fn check_format(&self, newest: u64) -> Result<(), Error> {
        if self.whole(1..=u64::MAX)? > newest {
            return Err(self
                .error("is from a newer Sandtable than this one")
                .help("upgrade Sandtable"));
        }
        Ok(())
    }

    /// The position of the name that it gives among `names`, which are of this `kind`.
    pub fn choice(&self, kind: &str, names: &[&str]) -> Result<usize, Error> {
        let name = self.text()?;
        names.iter().position(|known| *known == name).ok_or_else(|| {
            self.error(format!("names the unknown {kind} `{name}`")).suggest(name, names)
        })
    }

    /// The position of the table that it names among `all`, which are in the order of their names.
    pub fn lookup<T>(&self, kind: &str, all: &[T], name_of: fn(&T) -> &str) -> Result<u32, Error> {
        let name = self.text()?;
        all.binary_search_by(|it| name_of(it).cmp(name)).map(|at| at as u32).map_err(|_| {
            self.error(format!("names the unknown {kind} `{name}`"))
                .help(format!("add a table [{kind}s.{name}]"))
                .suggest(name, all.iter().map(name_of))
        })
    }

    /// One key of a table whose other keys are checked elsewhere.
    pub fn member(&self, key: &str) -> Option<Self> {
        self.entry.table()?.get(key).map(|entry| self.child(key, entry))
    }

    /// A single value counts as a list of one.
    pub fn list(&self) -> Vec<Field<'a>> {
        match &self.entry.value {
            Value::List(items) => {
                items.iter().map(|item| Field::new(self.path.clone(), item)).collect()
            }
            _ => vec![self.clone()],
        }
    }

    /// The entries of a table whose keys are the user's own names, in order.
    pub fn named(&self) -> Result<Vec<(&'a str, Field<'a>)>, Error> {
        if let Some(entry) = self.table()?.get("") {
            return Err(self.child("", entry).error("needs a name"));
        }
        Ok(self
            .table()?
            .iter()
            .map(|(name, entry)| (name.as_str(), self.child(name, entry)))
            .collect())
    }

    /// Those entries, each of which is a table with no keys but `known`. `example` names one.
    pub fn tables(
        &self,
        known: &[&str],
        example: &str,
    ) -> Result<Vec<(&'a str, Fields<'a>)>, Error> {
        let table = |(name, field): (&'a str, Self)| match field.entry.table() {
            Some(_) => Ok((name, field.fields(known)?)),
            None => Err(field
                .error("must be a table")
                .help(format!("each has a name, as in [{}.{example}]", self.path))),
        };
        self.named()?.into_iter().map(table).collect()
    }

    /// A table with no keys but `known`.
    pub fn fields(&self, known: &[&str]) -> Result<Fields<'a>, Error> {
        let table = self.table()?;
        let Some((key, entry)) = table.iter().find(|(key, _)| !known.contains(&key.as_str()))
        else {
            return Ok(Fields { field: self.clone(), table });
        };
        let within =
            if self.path.is_empty() { String::new() } else { format!(" in [{}]", self.path) };
        let error = Error::input(format!("unknown key `{key}`{within}"));
        Err(error.at(entry.origin.place()).suggest(key, known))
    }

    fn table(&self) -> Result<&'a Table, Error> {
        self.entry.table().ok_or_else(|| self.error("must be a table"))
    }

    fn child(&self, key: &str, entry: &'a Entry) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self::new(format!("{}{dot}{}", self.path, dotted(&[key])), entry)
    }

    fn within<T: PartialOrd + std::fmt::Display>(
        &self,
        value: T,
        range: RangeInclusive<T>,
    ) -> Result<T, Error> {
        if value < *range.start() {
            Err(self.error(format!("must be at least {}", range.start())))
        } else if value > *range.end() {
            Err(self.error(format!("is over the limit of {}", range.end())))
        } else {
            Ok(value)
        }
    }
}

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.field.member(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    pub fn require(&self, key: &str) -> Result<Field<'a>, Error> {
        self.get(key).ok_or_else(|| self.field.error(format!("needs `{key}`")))
    }

    /// Reads `key` if it is there.
    pub fn maybe<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(key).as_ref().map(read).transpose()
    }

    /// Likewise, where `false` stands for leaving it out, so that a layer can take it back.
    pub fn unless_false<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Field<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.get(key)
            .filter(|field| !matches!(field.entry.value, Value::Flag(false)))
            .as_ref()
            .map(read)
            .transpose()
    }

    /// The first key of the one form that the table is written in.
    pub fn form(&self, forms: &[&[&'static str]]) -> Result<&'static str, Error> {
        let mut used = forms.iter().filter(|form| form.iter().any(|key| self.has(key)));
        match (used.next(), used.next()) {
            (Some(form), None) => Ok(form[0]),
            (Some(one), Some(other)) => {
                let [one, other] = [one, other]
                    .map(|form| *form.iter().find(|key| self.has(key)).unwrap_or(&form[0]));
                Err(self.field.error(format!("cannot have both `{one}` and `{other}`")))
            }
            _ => {
                let names: Vec<_> = forms.iter().map(|form| form[0]).collect();
                Err(self.field.error(format!("needs one of `{}`", names.join("`, `"))))
            }
        }
    }
}
