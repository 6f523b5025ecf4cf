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

/// Returns the manual's page on the file `T`, with one Markdown table for each TOML table.
pub fn page<T: JsonSchema>() -> String {
    let root = schema::<T>();
    let mut page = format!("# {}\n\n{}\n", text(&root["title"]), text(&root["description"]));
    let mut tables = vec![(String::new(), &root)];
    let mut at = 0;
    while let Some((path, table)) = tables.get(at).cloned() {
        if at > 0 {
            let heading = table["title"].as_str().map_or(format!("`[{path}]`"), str::to_owned);
            let _ = writeln!(page, "\n## {heading}");
            let _ = table.get("description").map(|about| writeln!(page, "\n{}", text(about)));
        }
        page += "\n|key|type|default|meaning|\n|-|-|-|-|\n";
        let mut below = Vec::new();
        for (name, key) in table["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            let kind = kind(&root, key, path.trim_start_matches('.'), &mut below);
            let default = match (&key["default"], &key["x-unset"]) {
                (Value::Null, Value::Null) => "required".into(),
                (Value::Null, unset) => text(unset),
                (Value::Object(_) | Value::Array(_) | Value::Bool(false), _) => String::new(),
                (default, _) => text(default),
            };
            let _ = writeln!(page, "|`{name}`|{kind}|{default}|{}|", text(&key["description"]));
        }
        // A table follows the one that holds it. Shared tables have titles, and come last.
        at += 1;
        let mut next = at;
        for (path, table) in below {
            if !tables.iter().any(|(_, known)| std::ptr::eq(*known, table)) {
                let is_shared = table.get("title").is_some();
                tables.insert(if is_shared { tables.len() } else { next }, (path, table));
                next += usize::from(!is_shared);
            }
        }
    }
    page
}

/// Names the type of the key at `path`, and adds the tables that it may hold to `tables`.
fn kind<'a>(
    root: &'a Value,
    key: &'a Value,
    path: &str,
    tables: &mut Vec<(String, &'a Value)>,
) -> String {
    let is = |kind: &str| key["type"] == kind || key["type"][0] == kind;
    if let Some(table) = key["$ref"].as_str().and_then(|it| root.pointer(&it[1..])) {
        tables.push((path.into(), table));
        table["title"].as_str().unwrap_or("table").to_lowercase()
    } else if let Some(unit) = key["x-unit"].as_str() {
        unit.into()
    } else if let Some(words) = key["enum"].as_array() {
        let words = words.iter().filter(|word| !word.is_null());
        words.map(text).collect::<Vec<_>>().join(", ")
    } else if let Some(forms) = key["anyOf"].as_array().or(key["allOf"].as_array()) {
        let forms = forms.iter().filter(|form| form["type"] != "null");
        let mut forms: Vec<_> = forms.map(|form| kind(root, form, path, tables)).collect();
        forms.dedup();
        forms.join(", ").replace(", ∿", " ∿")
    } else if is("object") {
        kind(root, &key["additionalProperties"], &format!("{path}.NAME"), tables);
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
