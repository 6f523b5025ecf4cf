//! The columns that a format does not read, and the `--columns` that would map the likely ones.

use super::field::{Heading, Measure};
use super::header::Header;
use super::record::trim;
use crate::error::printable;

const MOST_LISTED: usize = 12;
/// Our columns, each with the words that other programs put in their titles for it.
const HINTS: [(&str, &[&str]); 5] = [
    ("duration", &["duration", "elapsed", "took", "ran", "runtime", "lifetime", "latency"]),
    ("end", &["end", "finish", "stop", "delet", "complet", "terminat"]),
    ("arrival", &["arriv", "submit", "creat", "start", "begin", "began", "launch", "time"]),
    ("cpu", &["cpu", "vcpu", "ncpu", "core"]),
    ("memory", &["mem", "ram"]),
];

impl Header {
    /// The titles that no field has taken.
    pub(super) fn unread(&self) -> impl Iterator<Item = (usize, &str)> {
        let is_read = |at| self.columns.iter().any(|column| column.index == Some(at));
        let titles = self.record.cells().map(trim).enumerate();
        titles.filter(move |&(at, title)| !title.is_empty() && !is_read(at))
    }

    /// Returns a note that names the unread columns, if there are any.
    pub(super) fn unread_note(&self) -> Option<String> {
        let mut titles = self.unread().map(|(_, title)| printable(title, 30));
        let listed: Vec<_> = titles.by_ref().take(MOST_LISTED).collect();
        let more = match titles.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let hint = match self.likely_columns(&["cpu", "memory"]) {
            Some(flag) => format!("To read reservations from them, add {flag}."),
            None => "--columns OURS=THEIRS maps one.".into(),
        };
        (!listed.is_empty())
            .then(|| format!("Columns that were not read: `{}`{more}. {hint}", listed.join("`, `")))
    }

    /// The flag that maps those of `wanted` that are missing to the titles that look like them.
    pub(super) fn likely_columns(&self, wanted: &[&str]) -> Option<String> {
        let has = |name: &str| self.columns.iter().any(|it| it.field.name == name && it.exists());
        let mut titles: Vec<_> = self.unread().map(|(_, title)| title).take(1_000).collect();
        let mut pairs = Vec::new();
        for (ours, hints) in HINTS.into_iter().filter(|(ours, _)| wanted.contains(ours)) {
            let fits = |hint, title: &str| {
                let heading = Heading::new(title);
                let is_cpu_use = title.contains('%') || heading.unit(Measure::Work).is_some();
                heading.has_word(hint) && !(ours == "cpu" && is_cpu_use)
            };
            let found = hints.iter().find_map(|hint| titles.iter().position(|it| fits(hint, it)));
            let Some(theirs) = found.filter(|_| !has(ours)).map(|at| titles.remove(at)) else {
                continue;
            };
            let needs_unit = ours == "memory" && Heading::new(theirs).unit(Measure::Size).is_none();
            let unit = if needs_unit { "_mib" } else { "" };
            pairs.push(format!("{ours}{unit}={}", printable(theirs, 60)));
        }
        let pairs = pairs.join(",");
        let quote = if pairs.contains([' ', '(', '[']) { "\"" } else { "" };
        (!pairs.is_empty()).then(|| format!("--columns {quote}{pairs}{quote}"))
    }
}
