//! Dotted keys as flags give them, and what a study needs to know of the values that they name.

use super::document::{self, Entry, Origin, Table, Value};
use super::{Layers, Scenario};

/// The names that lead to a value.
pub type Path = Vec<String>;

/// Reads `nodes."a b".count`.
pub fn path(key: &str) -> Option<Path> {
    let table =
        document::parse_as(&format!("{key} = 0"), Origin::flag(key.into()).source()).ok()?;
    let [(path, _)] = &document::leaves(&table)[..] else { return None };
    Some(path.iter().map(|key| (*key).to_owned()).collect())
}

/// Splits `KEY=VALUE`, where a quoted key may itself hold `=`.
pub fn split(assignment: &str) -> Option<(Path, &str)> {
    let mut signs = assignment.match_indices('=').take(8);
    signs.find_map(|(at, _)| Some((path(&assignment[..at])?, assignment[at + 1..].trim())))
}

/// A flag's value as JSON: a number or a truth value if it is one, and otherwise text.
pub fn json(text: &str) -> serde_json::Value {
    match document::parse_value(text, &Origin::flag(String::new())).value {
        Value::Number(number) => serde_json::from_str(&number).unwrap_or_else(|_| text.into()),
        Value::Flag(flag) => flag.into(),
        Value::Text(text) => text.into(),
        _ => text.into(),
    }
}

impl Layers {
    /// The values at `path` or below it, each with its path, and without quotes.
    pub fn values(&self, path: &[String]) -> Vec<(Path, String)> {
        let mut values = leaves(&self.document);
        values.retain(|(leaf, _)| leaf.starts_with(path));
        values
    }

    /// Rewrites every number and text, also within lists, for which `change` has another.
    pub fn rewritten(mut self, mut change: impl FnMut(&[&str], &str) -> Option<String>) -> Self {
        fn visit<'a>(
            value: &'a mut Value,
            path: &mut Vec<&'a str>,
            change: &mut impl FnMut(&[&str], &str) -> Option<String>,
        ) {
            match value {
                Value::Text(text) | Value::Number(text) => {
                    if let Some(changed) = change(path, text) {
                        *text = changed;
                    }
                }
                Value::Flag(_) => {}
                Value::List(items) => {
                    items.iter_mut().for_each(|item| visit(&mut item.value, path, change));
                }
                Value::Table(table) => {
                    for (key, entry) in table {
                        path.push(key);
                        visit(&mut entry.value, path, change);
                        path.pop();
                    }
                }
            }
        }
        for (key, entry) in &mut self.document {
            visit(&mut entry.value, &mut vec![key], &mut change);
        }
        self
    }
}

impl Scenario {
    /// Every value, with its path, and without quotes.
    pub fn values(&self) -> Vec<(Path, String)> {
        leaves(&self.portable_document().0)
    }
}

fn leaves(document: &Table) -> Vec<(Path, String)> {
    let leaf = |(path, entry): (Vec<&str>, &Entry)| {
        let text = entry.literal().map_or_else(|| entry.value.to_string(), String::from);
        (path.into_iter().map(String::from).collect(), text)
    };
    document::leaves(document).into_iter().map(leaf).collect()
}
