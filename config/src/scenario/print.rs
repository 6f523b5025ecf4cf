//! Writes a document as TOML.

use toml_edit::{DocumentMut, InlineTable, Item};
use toml_writer::{ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

use super::document::{Entry, Table, Value};
use super::merge;
use super::resolve::ScenarioKeys;

/// Returns a scenario as TOML, with a header for each named table and the labels as comments.
pub fn document(document: &Table) -> String {
    let mut file = DocumentMut::new();
    for (name, entry) in document.iter().filter(|(_, entry)| entry.table().is_none()) {
        file.insert(name, labelled(entry));
    }
    for (kind, table) in tables(document) {
        file.insert(kind, section(table, kind, 0).into());
    }
    file.to_string()
}

/// Returns the top-level tables of a scenario, in the order of their declaration.
pub fn tables(document: &Table) -> impl Iterator<Item = (&'static str, &Table)> {
    ScenarioKeys::KEYS.iter().filter_map(|kind| Some((*kind, document.get(*kind)?.table()?)))
}

/// Returns a path of keys as TOML writes it, such as `nodes."a b".count`.
pub fn dotted(path: &[impl AsRef<str>]) -> String {
    let is_bare = |name: &str| TomlKeyBuilder::new(name).as_unquoted().is_some();
    let name = |name: &str| if is_bare(name) { name.into() } else { quote(name) };
    path.iter().map(AsRef::as_ref).map(name).collect::<Vec<_>>().join(".")
}

/// Returns `text` as a TOML string on one line. U+FFFD is escaped, since the reader takes a plain
/// one for a byte that was not UTF-8.
pub fn quote(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value().replace('\u{fffd}', "\\uFFFD")
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        inline(self).fmt(f)
    }
}

/// Converts a table that lies `depth` levels below the top-level table `kind`.
fn section(table: &Table, kind: &str, depth: usize) -> toml_edit::Table {
    let (holds_named, is_goals) = (depth == 0 && merge::is_named(&[kind]), kind == "goals");
    let mut out = toml_edit::Table::new();
    out.set_implicit(holds_named);
    out.set_dotted(is_goals && depth > 0);
    for (name, entry) in table {
        let inner = entry.table().filter(|_| holds_named || is_goals);
        let item = inner.map_or_else(|| labelled(entry), |it| section(it, kind, depth + 1).into());
        out.insert_formatted(&key(name), item);
    }
    out
}

fn labelled(entry: &Entry) -> Item {
    let comment = entry.label.as_ref().map(|label| format!("  # {label}"));
    Item::Value(inline(&entry.value).decorated(" ", comment.unwrap_or_default()))
}

fn inline(value: &Value) -> toml_edit::Value {
    match value {
        // toml_edit keeps the spelling of what it parses. A number too large for TOML goes in quotes.
        Value::Text(text) => quote(text).parse().unwrap_or_else(|_| text.into()),
        Value::Number(digits) => digits.parse().unwrap_or_else(|_| digits.into()),
        Value::Flag(flag) => (*flag).into(),
        Value::List(items) => items.iter().map(|item| inline(&item.value)).collect(),
        Value::Table(table) => {
            // The keys keep their written order, in which p5 comes before p10.
            let mut pairs: Vec<_> = table.iter().collect();
            pairs.sort_by_key(|(_, entry)| entry.origin.offset);
            InlineTable::from_iter(pairs.iter().map(|(name, it)| (key(name), inline(&it.value))))
                .into()
        }
    }
}

fn key(name: &str) -> toml_edit::Key {
    dotted(&[name]).parse().unwrap_or_else(|_| name.into())
}
