//! Describes declared keys: as a JSON Schema for editors, and as Markdown tables for the manual.

use std::fmt::Write;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// Returns the JSON Schema (draft 7) of the file `T`. It requires no key, because one file may be
/// just one layer of a scenario.
pub fn schema<T: JsonSchema>() -> Value {
    let optional = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("required")));
    let settings = SchemaSettings::draft07().with_transform(optional);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Returns the manual's page on the file `T`. It has one Markdown table for each top-level table,
/// and then one for each shape that several keys share.
pub fn page<T: JsonSchema>() -> String {
    let root = schema::<T>();
    let mut sections = vec![(format!("# {}", text(&root["title"])), &root, &root)];
    let (mut page, mut at) = (String::new(), 0);
    while let Some((heading, about, table)) = sections.get(at).cloned() {
        let mut rows = Vec::new();
        add_rows(&root, table, "", &mut rows, &mut sections);
        // Neighbours that mean the same share a row.
        rows.dedup_by(|next, row| {
            let is_same = next[3] == row[3];
            if is_same {
                *row = [
                    format!("{}, {}", row[0], next[0]),
                    String::new(),
                    String::new(),
                    next[3].clone(),
                ];
            }
            is_same
        });
        let _ = writeln!(page, "{heading}\n\n{}\n", text(&about["description"]));
        let rows: Vec<_> = rows.iter().map(|row| row.join("|")).collect();
        let _ = writeln!(page, "key|type|default|meaning\n---|---|---|---\n{}\n", rows.join("\n"));
        at += 1;
    }
    page.pop();
    page
}

/// A heading, the schema whose description follows it, and the schema of its table.
type Section<'a> = (String, &'a Value, &'a Value);

/// Adds a row for each key of `table` and of the tables within it, unless those get a section.
fn add_rows<'a>(
    root: &'a Value,
    table: &'a Value,
    prefix: &str,
    rows: &mut Vec<[String; 4]>,
    sections: &mut Vec<Section<'a>>,
) {
    for (name, key) in table["properties"].as_object().into_iter().flatten() {
        let mut inner = None;
        let kind = kind(root, key, &mut inner);
        if let Some(inner) = inner.filter(|_| std::ptr::eq(table, root)) {
            let named = if key["additionalProperties"].is_object() { ".NAME" } else { "" };
            sections.push((format!("## `[{name}{named}]`"), key, inner));
            continue;
        }
        let default = match (&key["default"], &key["x-unset"]) {
            (Value::Null, Value::Null) => "required".into(),
            (Value::Null, unset) => text(unset),
            (Value::Object(_) | Value::Array(_) | Value::Bool(false), _) => String::new(),
            (default, _) => text(default),
        };
        rows.push([format!("{prefix}{name}"), kind, default, text(&key["description"])]);
        let Some(inner) = inner else { continue };
        if inner["title"].is_null() {
            add_rows(root, inner, &format!("{prefix}{name}."), rows, sections);
        } else if !sections.iter().any(|(.., known)| std::ptr::eq(*known, inner)) {
            sections.push((format!("## {}", text(&inner["title"])), inner, inner));
        }
    }
}

/// Names the type of `key`, and sets `inner` to the declared table that it may hold.
fn kind<'a>(root: &'a Value, key: &'a Value, inner: &mut Option<&'a Value>) -> String {
    let is = |kind: &str| key["type"] == kind || key["type"][0] == kind;
    if let Some(unit) = key["x-unit"].as_str() {
        unit.into()
    } else if let Some(table) = key["$ref"].as_str().and_then(|it| root.pointer(&it[1..])) {
        *inner = Some(table);
        table["title"].as_str().unwrap_or("table").to_lowercase()
    } else if let Some(words) = key["enum"].as_array() {
        words.iter().filter(|word| !word.is_null()).map(text).collect::<Vec<_>>().join(", ")
    } else if let Some(forms) = key["anyOf"].as_array().or(key["allOf"].as_array()) {
        let forms = forms.iter().filter(|form| form["type"] != "null");
        let mut forms: Vec<_> = forms.map(|form| kind(root, form, inner)).collect();
        forms.dedup();
        forms.join(", ").replace(", distribution", " ∿")
    } else if is("object") {
        kind(root, &key["additionalProperties"], inner);
        "table".into()
    } else {
        let kinds = [("array", "list"), ("boolean", "flag")];
        kinds.iter().find(|(kind, _)| is(kind)).map_or("text", |(_, name)| name).into()
    }
}

/// Returns a JSON value as one line, with no quotes around a string.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\n', " "))
}
