//! How one scenario is laid over another, and how `--set` changes one key.

use super::declare::DISTRIBUTION_FORMS;
use super::document::{Entry, Table, Value};
use super::{arrivals, backends, events, traces};

/// Lays `upper` over `document`.
pub fn overlay(document: &mut Table, upper: Table) {
    overlay_at(document, upper, &mut Vec::new());
}

/// Sets the key at `path`, and leaves its neighbours unless they belong to another form.
pub fn set(document: &mut Table, path: &[String], entry: Entry) {
    let mut table = document;
    for (depth, key) in path.iter().enumerate() {
        remove_conflicts(table, &path[..depth], key);
        if depth + 1 == path.len() {
            table.insert(key.clone(), entry);
            return;
        }
        let empty = || Entry::new(Value::Table(Table::new()), &entry.origin);
        let inner = table.entry(key.clone()).or_insert_with(empty);
        if matches!(&path[..=depth], [kind, _, key] if kind == "workloads" && traces::KEYS.contains(&key.as_str()))
        {
            traces::spell_out(inner);
        }
        if inner.table().is_none() {
            *inner = empty();
        }
        // The label described the old value.
        inner.label = None;
        let Some(inner) = inner.table_mut() else { return };
        table = inner;
    }
}

fn overlay_at(lower: &mut Table, upper: Table, path: &mut Vec<String>) {
    upper.keys().for_each(|key| remove_conflicts(lower, path, key));
    if path[..] == ["backends"] {
        // A calibration also takes the place of the backend's costs on single hosts.
        let is_calibrated = |name: String| upper.get(&name)?.table()?.get("calibration");
        let of = |entry: &Entry| Some(entry.table()?.get("of")?.literal()?.to_owned());
        lower.retain(|_, entry| of(entry).is_none_or(|name| is_calibrated(name).is_none()));
    }
    for (key, entry) in upper {
        // A layer replaces a key of a named table whole, even if that key is itself a table such as
        // a cost. The exception is `exec`, whose keys are independent settings.
        let is_exec = || key == "exec" && ["workloads", "phases"].contains(&path[0].as_str());
        let whole = path.len() >= 2 && is_named(path) && !is_exec();
        match (lower.get_mut(&key).and_then(Entry::table_mut), entry) {
            (Some(lower), Entry { value: Value::Table(upper), .. }) if !whole => {
                path.push(key);
                overlay_at(lower, upper, path);
                path.pop();
            }
            (_, entry) => drop(lower.insert(key, entry)),
        }
    }
}

/// Removes from the table at `path` the keys that conflict with `key`.
fn remove_conflicts(table: &mut Table, path: &[String], key: &str) {
    let keys: Vec<&str> = path.iter().map(String::as_str).collect();
    let forms: &[&[&str]] = match keys[..] {
        ["events", _] if ["rate", "mtbf"].contains(&key) => &[&["rate"], &["mtbf"]],
        ["events", _] => &events::FORMS,
        ["events", _, _] if ["nodes", "racks"].contains(&key) => &[&["nodes"], &["racks"]],
        ["backends", _] if backends::MEMORY_KEYS.contains(&key) => return,
        // Costs that were changed are no longer the ones that were measured.
        ["backends", _] => return drop(table.remove("calibration")),
        ["workloads", _] if key == "count" => return,
        ["workloads", _] => &[&["trace"], &["count", "arrivals", "draw_from"]],
        ["workloads" | "jobs", _, "arrivals"] => &arrivals::FORMS,
        ["cloud" | "autoscale", _] => &DISTRIBUTION_FORMS,
        [.., "quantiles"] if keys.len() > 3 => return,
        [_, _, _, ..] if is_named(path) => &DISTRIBUTION_FORMS,
        _ => return,
    };
    // New arrivals revive a workload that was dropped, or that a preset holds only as a shape.
    if key == "arrivals" && table.get("count").is_some_and(|count| count.is_zero()) {
        table.remove("count");
    }
    if forms.iter().any(|form| form.contains(&key)) {
        for other in forms.iter().filter(|form| !form.contains(&key)).copied().flatten() {
            table.remove(*other);
        }
    }
}

/// Whether the path begins with a kind of table that has names, as in `[nodes.NAME]`.
pub fn is_named(path: &[impl AsRef<str>]) -> bool {
    matches!(
        path[0].as_ref(),
        "nodes"
            | "backends"
            | "layers"
            | "workloads"
            | "jobs"
            | "inference"
            | "phases"
            | "pools"
            | "projects"
            | "events"
    )
}
