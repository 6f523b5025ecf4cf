//! A JSON Schema of scenarios, with which editors complete keys. It knows keys, and leaves units to us.

use serde_json::{Value, json};

const KEYS: &str = include_str!("keys.txt");

pub fn schema() -> Value {
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Sandtable scenario, format 1",
        "type": "object",
    });
    for [path, shape, meaning] in rows() {
        let key = path.split('.').fold(&mut schema, |table, name| match name.strip_prefix('$') {
            Some(definition) => &mut table["definitions"][definition],
            None if name == "*" => &mut table["additionalProperties"],
            None => {
                table["additionalProperties"] = false.into();
                &mut table["properties"][name]
            }
        });
        key["description"] = meaning.into();
        if let Some(definition) = shape.strip_prefix('$') {
            key["allOf"] = json!([{ "$ref": format!("#/definitions/{definition}") }]);
        } else if shape == "number" {
            // It may stand in quotes.
            key["type"] = json!(["number", "string"]);
            key["pattern"] = r"^[\s0-9_.eE+-]+$".into();
        } else if shape != "-" {
            let choices: Vec<Value> = shape.split(' ').flat_map(serde_json::from_str).collect();
            // A policy may also be the user's own.
            let others = (path == "scheduler.policy").then(|| json!({ "type": "string" }));
            key["anyOf"] = [json!({ "enum": choices })].into_iter().chain(others).collect();
        }
    }
    schema
}

fn rows() -> impl Iterator<Item = [&'static str; 3]> {
    KEYS.lines().filter_map(|line| line.split(" | ").collect::<Vec<_>>().try_into().ok())
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::scenario::Layers;

    const SCENARIO: &str =
        "nodes = { x.cores = 1, rented.cores = 1 }\nbackends.x = {}\nlayers.x.size = 0
        workloads.x = { count = 1 }\npools.x.size = 1\ncloud.nodes = 'rented'\nevents.x.crash = 'x'";

    /// The parser lists a table's keys when it meets one that is like none of them.
    #[test]
    fn the_schema_has_the_keys_that_the_parser_knows() {
        let places = [
            ("$drawn", "workloads.x.think"),
            ("$cost", "backends.x.create"),
            ("$arrivals", "workloads.x.arrivals"),
            ("$nodes", "events.x.crash"),
            ("*", "x"),
        ];
        let mut tables: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for [path, ..] in rows().filter(|[path, ..]| *path != "format") {
            let names: Vec<_> = path.split('.').collect();
            for depth in (0..names.len()).filter(|depth| !names[*depth].starts_with(['$', '*'])) {
                let table: String = names[..depth].iter().map(|name| format!("{name}.")).collect();
                let table = places.iter().fold(table, |table, (from, to)| table.replace(from, to));
                tables.entry(table).or_default().insert(names[depth].into());
            }
        }
        assert!(tables.len() > 20);
        for (table, keys) in tables {
            let layers = Layers::from_text(SCENARIO).unwrap().set(&format!("{table}qqqqqqqqq=1"));
            let error = layers.and_then(Layers::resolve).err().unwrap();
            let known = error.words().1.split('`').skip(1).step_by(2).map(String::from);
            assert_eq!(keys, known.collect(), "{table}: {error}");
        }
    }

    #[test]
    fn the_schema_offers_a_distribution_only_where_the_parser_takes_one() {
        let is_drawn = |[path, shape, _]: &[&str; 3]| *shape == "$drawn" && !path.starts_with('$');
        for [path, ..] in rows().filter(is_drawn) {
            let key = path.replace('*', "x");
            let layers = Layers::from_text(SCENARIO).unwrap().set(&format!("{key}.samples=[0]"));
            if let Err(error) = layers.and_then(Layers::resolve) {
                assert!(!error.words().0.starts_with(&format!("`{key}` must be a ")), "{error}");
            }
        }
    }

    #[test]
    fn the_schema_asks_for_a_number_only_where_the_parser_takes_nothing_else() {
        let more = "workloads.x.fork = { after = 0, children = 1 }\njobs.x.batch = 1";
        for [path, ..] in rows().filter(|[path, shape, _]| *shape == "number" && *path != "format")
        {
            let key = path.replace('*', "x").replace('$', "workloads.x.");
            for value in ["x", "true", "false", "1s", "50%", "2x", "[1]", "{ exp = 1 }"] {
                let layers = Layers::from_text(SCENARIO).unwrap().with_text(more).unwrap();
                let error = layers.set(&format!("{key}={value}")).unwrap().resolve().unwrap_err();
                assert!(error.words().0.starts_with(&format!("`{key}` must be a ")), "{error}");
            }
        }
    }

    #[test]
    fn a_key_points_to_its_shape() {
        let think =
            &schema()["properties"]["workloads"]["additionalProperties"]["properties"]["think"];
        let shape = think["allOf"][0]["$ref"].as_str().unwrap().trim_start_matches('#');
        assert!(schema().pointer(shape).unwrap()["properties"]["exp"].is_object());
    }
}
