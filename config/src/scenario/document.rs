//! A TOML document in which every value remembers where it was written.

use std::char::REPLACEMENT_CHARACTER;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

pub use super::print::{dotted, quote};
use crate::error::{Error, Place};

pub type Table = BTreeMap<String, Entry>;

#[derive(Clone, Debug)]
pub struct Entry {
    pub value: Value,
    pub origin: Origin,
    /// A comment after the value that says where it comes from: published, measured or assumed.
    pub label: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    /// As it was written, in base ten, so that no digit is lost to a float.
    Number(String),
    Flag(bool),
    List(Vec<Entry>),
    Table(Table),
}

#[derive(Clone, Debug)]
pub struct Origin {
    source: Arc<Source>,
    pub(super) offset: usize,
}

/// A file, a preset or a flag.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// The text is empty for a flag, whose name includes its value.
    pub text: String,
    /// Where its relative paths start.
    pub folder: PathBuf,
}

const LABELS: [&str; 3] = ["published", "measured", "assumed"];

/// Parses the text of `source`.
pub fn parse(source: &Arc<Source>) -> Result<Table, Error> {
    parse_as(&source.text, source)
}

/// Reads a flag's value as TOML, or else as text.
pub fn parse_value(text: &str, origin: &Origin) -> Entry {
    (parse_as(&format!("value = {text}"), origin.source()).ok())
        .filter(|table| table.len() == 1)
        .and_then(|mut table| table.remove("value"))
        .unwrap_or_else(|| Entry::new(Value::Text(text.into()), origin))
}

/// Parses `text`, and gives every value `source` as its origin.
pub fn parse_as(text: &str, source: &Arc<Source>) -> Result<Table, Error> {
    let table = DeTable::parse(text).map_err(|error| {
        let place = Origin::new(source, error.span().map_or(0, |span| span.start)).place();
        if place.text.split('#').next().is_some_and(|code| code.contains(REPLACEMENT_CHARACTER)) {
            return not_utf8(place);
        }
        let error = Error::input(format!("this is not valid TOML: {}", error.message()));
        if let Some(space) = place.text.chars().find(|c| c.is_whitespace() && !c.is_ascii()) {
            let code = u32::from(space);
            return error
                .help(format!("replace the special space U+{code:04X} with a plain one"))
                .at(place);
        }
        let (key, value) = place.text.split_once('=').unwrap_or_default();
        let value = value.split('#').next().unwrap_or_default().trim();
        let is_in_the_value = place.column > Some(key.chars().count());
        let has_unit =
            value.starts_with(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
        match is_in_the_value && has_unit {
            true => error.help("a value with a unit stands in quotes, as in \"30s\"").at(place),
            false => error.at(place),
        }
    })?;
    convert_table(table.into_inner(), text, source)
}

/// Every value that is not a table, with its path.
pub fn leaves(table: &Table) -> Vec<(Vec<&str>, &Entry)> {
    let mut found = Vec::new();
    for (key, entry) in table {
        let below = entry.table().map_or_else(|| vec![(Vec::new(), entry)], leaves);
        found.extend(
            below.into_iter().map(|(path, leaf)| ([&[key.as_str()], &path[..]].concat(), leaf)),
        );
    }
    found
}

impl Entry {
    pub fn new(value: Value, origin: &Origin) -> Self {
        Self { value, origin: origin.clone(), label: None }
    }

    /// Returns a number's digits or a text's characters.
    pub fn literal(&self) -> Option<&str> {
        if let Value::Text(text) | Value::Number(text) = &self.value { Some(text) } else { None }
    }

    pub fn is_zero(&self) -> bool {
        matches!(&self.value, Value::Number(number) if number == "0")
    }

    pub fn table(&self) -> Option<&Table> {
        if let Value::Table(table) = &self.value { Some(table) } else { None }
    }

    pub fn table_mut(&mut self) -> Option<&mut Table> {
        if let Value::Table(table) = &mut self.value { Some(table) } else { None }
    }
}

impl Origin {
    pub fn new(source: &Arc<Source>, offset: usize) -> Self {
        Self { source: source.clone(), offset }
    }

    /// Returns an origin that has no line: a flag with its value, or a file as a whole.
    pub fn flag(name: String) -> Self {
        Self::new(&Arc::new(Source { name, text: String::new(), folder: PathBuf::new() }), 0)
    }

    pub fn is_flag(&self) -> bool {
        self.source.text.is_empty()
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    /// The file that a path written here means.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.source.folder.join(path)
    }

    pub fn place(&self) -> Place {
        let Source { name, text, .. } = &*self.source;
        let before = text.get(..self.offset).filter(|_| !text.is_empty());
        let start = before.map(|before| before.rfind('\n').map_or(0, |newline| newline + 1));
        Place {
            source: name.clone(),
            line: before.map(|before| before.matches('\n').count() as u64 + 1),
            column: before.zip(start).map(|(before, start)| before[start..].chars().count() + 1),
            text: start.and_then(|start| text[start..].lines().next()).unwrap_or_default().into(),
        }
    }
}

fn convert_table(table: DeTable<'_>, text: &str, source: &Arc<Source>) -> Result<Table, Error> {
    let mut converted = Table::new();
    for (key, value) in table {
        check_decoded(key.span(), source)?;
        let entry = convert(key.span().start, value, text, source)?;
        converted.insert(key.into_inner().into_owned(), entry);
    }
    Ok(converted)
}

fn convert(
    offset: usize,
    value: toml::Spanned<DeValue<'_>>,
    text: &str,
    source: &Arc<Source>,
) -> Result<Entry, Error> {
    if value.get_ref().is_str() {
        check_decoded(value.span(), source)?;
    }
    let after = text.get(value.span().end..).unwrap_or_default().trim_start_matches([' ', '\t']);
    let comment = after.strip_prefix('#').and_then(|rest| rest.lines().next()).map(str::trim);
    let label = comment.filter(|comment| LABELS.iter().any(|label| comment.starts_with(label)));
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(number) => Value::Number(
            i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| "inf".into(), |number| number.to_string()),
        ),
        DeValue::Float(number) => Value::Number(number.as_str().into()),
        DeValue::Boolean(flag) => Value::Flag(flag),
        DeValue::Datetime(moment) => Value::Text(moment.to_string()),
        DeValue::Array(items) => {
            let items =
                items.into_iter().map(|item| convert(item.span().start, item, text, source));
            Value::List(items.collect::<Result<_, _>>()?)
        }
        DeValue::Table(table) => Value::Table(convert_table(table, text, source)?),
    };
    Ok(Entry { value, origin: Origin::new(source, offset), label: label.map(str::to_owned) })
}

/// Refuses a name or a text in which the decoder has replaced a byte.
fn check_decoded(span: Range<usize>, source: &Arc<Source>) -> Result<(), Error> {
    let found = source.text.get(span.clone()).and_then(|text| text.find(REPLACEMENT_CHARACTER));
    found.map_or(Ok(()), |at| Err(not_utf8(Origin::new(source, span.start + at).place())))
}

fn not_utf8(place: Place) -> Error {
    Error::input("this line has a character that is not UTF-8")
        .at(place)
        .help("save the file as UTF-8")
}

#[cfg(test)]
mod tests {
    use crate::scenario::Layers;

    #[test]
    fn quotes_are_advised_only_for_a_value_with_a_unit() {
        let advises = |text| Layers::from_text(text).unwrap_err().words().1.contains("in quotes");
        assert!(
            ["duration = 30s", "duration = 30 s", "duration=1.5h # assumed"]
                .into_iter()
                .all(advises)
        );
        assert!(!["seed = 1\nseed = 1e3", "seed = 1 2 # assumed"].into_iter().any(advises));
    }
}
