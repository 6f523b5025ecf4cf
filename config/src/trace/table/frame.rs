//! A table that is one JSON object, laid out as data frames write it.

use indexmap::IndexMap;

use crate::trace::json::Json;

/// The rows of `whole`, each as an object, if it is laid out in one of pandas's ways:
///
/// | `orient` | layout |
/// |---|---|
/// | `columns`, the default | `{"start": {"0": 1, "1": 2}}`, or with lists in place of the inner objects |
/// | `split` | `{"columns": ["start"], "data": [[1], [2]]}` |
/// | `index`, if `by_row` | `{"0": {"start": 1}, "1": {"start": 2}}` |
pub(super) fn rows(whole: Json, by_row: bool) -> Option<Vec<Json>> {
    let titles: Option<Vec<_>> =
        whole.get("columns").items().iter().map(|title| title.text().map(str::to_owned)).collect();
    let Json::Object(line, members) = whole else { return None };
    let mut rows = IndexMap::<String, Vec<(String, Json)>>::new();
    if by_row {
        let objects = members.into_iter().map(|(_, row)| row.line().map(|_| row));
        return objects.collect();
    } else if let Some(titles) = titles.filter(|titles| !titles.is_empty()) {
        let Json::List(data) = members.into_iter().find(|(key, _)| key == "data")?.1 else {
            return None;
        };
        let row = |row| match row {
            Json::List(cells) if cells.len() == titles.len() => {
                Some(Json::Object(line, titles.iter().map(|it| short(it)).zip(cells).collect()))
            }
            _ => None,
        };
        return data.into_iter().map(row).collect();
    }
    for (title, column) in members {
        let cells = match column {
            Json::Object(_, cells) => cells,
            Json::List(cells) => (0u64..).map(|at| at.to_string()).zip(cells).collect(),
            _ => return None,
        };
        for (label, cell) in cells {
            rows.entry(label).or_default().push((short(&title), cell));
        }
    }
    Some(rows.into_values().map(|cells| Json::Object(line, cells)).collect())
}

/// Shortens a title, since each cell holds a copy. No title that is read is this long.
fn short(title: &str) -> String {
    title.chars().take(64).collect()
}
