//! A TOML document in which every value remembers where it was written.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toml::de::{DeTable, DeValue};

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
    offset: usize,
}

/// A file, a preset or a flag.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// Empty for a flag, whose name says it all.
    pub text: String,
    /// Where its relative paths start.
    pub folder: PathBuf,
}

const LABELS: [&str; 3] = ["published", "measured", "assumed"];

/// Parses the text of `source`.
pub fn parse(source: &Arc<Source>) -> Result<Table, Error> {
    parse_as(&source.text, source)
}

/// Parses `text`, and credits it to `source`.
pub fn parse_as(text: &str, source: &Arc<Source>) -> Result<Table, Error> {
    let table = DeTable::parse(text).map_err(|error| {
        let place = Origin::new(source, error.span().map_or(0, |span| span.start)).place();
        let error = Error::input(format!("this is not valid TOML: {}", error.message()));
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
    Ok(convert_table(table.into_inner(), text, source))
}

/// The document as TOML, with a header for each named table and the labels as comments.
pub fn print(document: &Table) -> String {
    let mut out = String::new();
    for (heading, lines) in sections(document) {
        if !heading.is_empty() {
            let _ = writeln!(out, "\n[{heading}]");
        }
        for (key, entry) in lines {
            let label =
                entry.label.as_ref().map(|label| format!("  # {label}")).unwrap_or_default();
            let _ = writeln!(out, "{key} = {}{label}", entry.value);
        }
    }
    out
}

/// The headings under which the document reads best, each with its keys.
pub fn sections(document: &Table) -> Vec<(String, Vec<(String, &Entry)>)> {
    fn lines(table: &Table) -> Vec<(String, &Entry)> {
        table.iter().map(|(key, entry)| (quote_key(key), entry)).collect()
    }
    let mut top = lines(document);
    top.retain(|(_, entry)| entry.table().is_none());
    let mut sections = vec![(String::new(), top)];
    for kind in super::resolve::KEYS {
        let Some(table) = document.get(kind).and_then(Entry::table) else { continue };
        match kind {
            "scheduler" | "store" | "cloud" | "check" => sections.push((kind.into(), lines(table))),
            "goals" => {
                let goals = leaves(table).into_iter().map(|(path, entry)| (dotted(&path), entry));
                sections.push((kind.into(), goals.collect()));
            }
            _ => {
                sections.extend(table.iter().filter_map(|(name, entry)| {
                    Some((dotted(&[kind, name]), lines(entry.table()?)))
                }))
            }
        }
    }
    sections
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

/// A path of keys as TOML writes it.
pub fn dotted(path: &[impl AsRef<str>]) -> String {
    path.iter().map(|key| quote_key(key.as_ref())).collect::<Vec<_>>().join(".")
}

impl Entry {
    pub fn new(value: Value, origin: &Origin) -> Self {
        Self { value, origin: origin.clone(), label: None }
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

    /// A name with no lines: a flag with its value, or a file as a whole.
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

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => f.write_str(&quote(text)),
            Self::Number(number) => f.write_str(number),
            Self::Flag(flag) => write!(f, "{flag}"),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(|item| item.value.to_string()).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Table(table) if table.is_empty() => f.write_str("{}"),
            Self::Table(table) => {
                // As they were written, where p5 comes before p10.
                let mut pairs: Vec<_> = table.iter().collect();
                pairs.sort_by_key(|(_, entry)| entry.origin.offset);
                let pair = |(key, entry): (&String, &Entry)| {
                    format!("{} = {}", quote_key(key), entry.value)
                };
                write!(f, "{{ {} }}", pairs.into_iter().map(pair).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

fn convert_table(table: DeTable<'_>, text: &str, source: &Arc<Source>) -> Table {
    let entry = |(key, value): (toml::Spanned<std::borrow::Cow<'_, str>>, _)| {
        let entry = convert(key.span().start, value, text, source);
        (key.into_inner().into_owned(), entry)
    };
    table.into_iter().map(entry).collect()
}

fn convert(
    offset: usize,
    value: toml::Spanned<DeValue<'_>>,
    text: &str,
    source: &Arc<Source>,
) -> Entry {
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
        DeValue::Array(items) => Value::List(
            items.into_iter().map(|item| convert(item.span().start, item, text, source)).collect(),
        ),
        DeValue::Table(table) => Value::Table(convert_table(table, text, source)),
    };
    Entry { value, origin: Origin::new(source, offset), label: label.map(str::to_owned) }
}

fn quote_key(key: &str) -> String {
    let bare =
        !key.is_empty() && key.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    if bare { key.into() } else { quote(key) }
}

/// As a string of TOML. JSON's escapes are all TOML's too, and TOML needs just one more.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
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
