//! Finds where a key was written, so that a check across keys can point at its line.

use std::fmt::Display;

use super::values::Whole;
use crate::error::{Error, Place};
use crate::scenario::document::{Entry, Value, dotted};

/// A key that the user wrote. Defaults have none.
#[derive(Clone)]
pub struct Key<'a> {
    /// The dotted path, such as `nodes.metal.cores`. It is empty for the whole document.
    pub path: String,
    pub entry: &'a Entry,
}

impl<'a> Key<'a> {
    pub fn new(path: impl Into<String>, entry: &'a Entry) -> Self {
        Self { path: path.into(), entry }
    }

    /// Returns the key `name` of this table, or the item at that position of this list.
    pub fn get(&self, name: &str) -> Option<Self> {
        if let Value::List(items) = &self.entry.value {
            return Some(Self::new(&self.path, items.get(name.parse::<usize>().ok()?)?));
        }
        let (entry, dot) =
            (self.entry.table()?.get(name)?, if self.path.is_empty() { "" } else { "." });
        Some(Self::new(format!("{}{dot}{}", self.path, dotted(&[name])), entry))
    }

    /// Returns what [`Key::get`] finds, or else this key, which is the nearest that has a line.
    pub fn at(&self, name: &str) -> Self {
        self.get(name).unwrap_or_else(|| self.clone())
    }

    pub fn has(&self, name: &str) -> bool {
        self.entry.table().is_some_and(|table| table.contains_key(name))
    }

    /// Pairs each of the `items` that were read from this list with its own key.
    pub fn items<T>(&self, items: impl IntoIterator<Item = T>) -> Vec<(T, Self)> {
        items.into_iter().zip((0..).map(|at: usize| self.at(&at.to_string()))).collect()
    }

    /// Finds the key's line. This takes time in proportion to the size of the file.
    pub fn place(&self) -> Place {
        self.entry.origin.place()
    }

    /// Makes an error at this key. `problem` completes a sentence that begins with the key.
    pub fn error(&self, problem: impl Display) -> Error {
        Error::input(format!("`{}` {problem}", self.path)).at(self.place())
    }

    /// Returns a note for each of `names` that this table sets in vain, for the reason `why`.
    pub fn ignored(&self, names: &[&str], why: &str) -> Vec<String> {
        let written = names.iter().filter_map(|name| self.get(name));
        written.map(|key| format!("`{}` does nothing{why}", key.path)).collect()
    }

    /// Checks this key's `value` against a limit that depends on other keys.
    pub fn at_most(&self, value: u64, limit: u64) -> Result<u64, Error> {
        let error = || self.error(format!("is over the limit of {limit}"));
        (value <= limit).then_some(value).ok_or_else(error)
    }

    /// Returns the position of `name` among `known`, which are things of this `kind`.
    pub fn choose(
        &self,
        kind: &str,
        name: &str,
        known: &[impl AsRef<str>],
    ) -> Result<usize, Error> {
        let error =
            || self.error(format!("names the unknown {kind} `{name}`")).suggest(name, known);
        known.iter().position(|known| known.as_ref() == name).ok_or_else(error)
    }

    /// Returns the position of the table `name` among `tables`, which are sorted by name.
    pub fn find<T>(
        &self,
        kind: &str,
        name: &str,
        tables: &[T],
        name_of: fn(&T) -> &str,
    ) -> Result<usize, Error> {
        tables.binary_search_by(|table| name_of(table).cmp(name)).or_else(|_| {
            let known: Vec<_> = tables.iter().map(name_of).collect();
            let help = format!("add a table [{kind}s.{name}]");
            self.choose(kind, name, &known).map_err(|error| error.or_help(help))
        })
    }

    /// Checks that this table uses the keys of exactly one of `forms`.
    pub fn check_form(&self, forms: &[&[&str]]) -> Result<(), Error> {
        check_form(forms, |name| self.has(name)).map_err(|problem| self.error(problem))
    }

    /// Refuses this `format` key if it is above `newest`. Call it before other keys are read,
    /// since a newer file may have keys that are unknown here.
    pub fn check_format(&self, newest: u64) -> Result<(), Error> {
        let error =
            || self.error("is from a newer Sandtable than this one").help("upgrade Sandtable");
        (self.read::<Whole<1>>()?.0 <= newest).then_some(()).ok_or_else(error)
    }
}

pub(super) fn check_form(forms: &[&[&str]], has: impl Fn(&str) -> bool) -> Result<(), String> {
    let mut used = forms.iter().filter_map(|form| form.iter().find(|name| has(name)));
    match (used.next(), used.next()) {
        (Some(_), None) => Ok(()),
        (Some(one), Some(other)) => Err(format!("cannot have both `{one}` and `{other}`")),
        _ => {
            let names: Vec<_> = forms.iter().map(|form| form[0]).collect();
            Err(format!("needs one of `{}`", names.join("`, `")))
        }
    }
}
