//! The top-level modules of each crate depend on each other in one direction only.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;

use crate::program::in_project;

#[test]
fn no_crate_has_a_cycle_between_its_top_level_modules() {
    let mut crates = entries(&in_project(""));
    crates.push(in_project(""));
    crates.retain(|folder| folder.join("src/lib.rs").is_file());
    assert!(crates.len() >= 7, "only found {crates:?}");
    let mut found = Vec::new();
    for source in crates.iter().map(|folder| folder.join("src")) {
        let mut files = BTreeMap::new();
        read_sources(&source, &source, &mut files);
        found.extend(cycles(&files).into_iter().map(|cycle| (source.clone(), cycle)));
    }
    assert!(found.is_empty(), "these modules depend on each other: {found:?}");
}

#[test]
fn a_cycle_is_found_however_its_paths_are_spelled() {
    let cycles_with = |path: &str, text: &str| {
        let root = "mod a; mod b; pub use a::{Apple, pip::Pip};";
        let files = [("lib.rs", root), ("a.rs", "use crate::b::Bean;"), (path, text)];
        cycles(&files.into_iter().map(|(path, text)| (path.into(), text.into())).collect())
    };
    for (path, text) in [
        ("b.rs", "fn f() { crate::a::g() }"),
        ("b.rs", "use crate::{x::{y, z}, a};"),
        ("b.rs", "use super::Pip;"),
        ("b/mod.rs", "use super::{Apple, Other};"),
        ("b/c.rs", "use super::super::a;"),
    ] {
        assert_eq!(cycles_with(path, text), [["a", "b"]], "{path}: {text}");
    }
    for text in ["use super::a;", "use crate::{x::{y, a}};", "// See crate::a."] {
        assert!(cycles_with("b/c.rs", text).is_empty(), "{text}");
    }
}

/// Returns each group of top-level modules that depend on each other, given the text of a crate's
/// files by their paths within `src`.
fn cycles(files: &BTreeMap<PathBuf, String>) -> Vec<Vec<String>> {
    let module_of = |path: &Path| path.with_extension("").iter().next()?.to_str().map(String::from);
    let (mut graph, mut owners) = (DiGraph::<String, ()>::new(), BTreeMap::new());
    for module in files.keys().filter_map(|path| module_of(path)) {
        owners.entry(module.clone()).or_insert_with(|| graph.add_node(module));
    }
    // A name that the crate's root imports stands for the module that it comes from.
    for statement in tokens(&files[Path::new("lib.rs")]).split(|token| *token == ";") {
        let mut path = statement.iter().skip_while(|token| **token != "use").skip(1);
        if let Some(&module) = path.find(|it| is_name(it)).and_then(|first| owners.get(*first)) {
            path.for_each(|name| _ = owners.entry((*name).into()).or_insert(module));
        }
    }
    for (path, text) in files {
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        let user = owners[&module_of(path).unwrap()];
        for name in names_from_the_root(&tokens(text), depth) {
            owners.get(name).into_iter().for_each(|used| _ = graph.update_edge(user, *used, ()));
        }
    }
    let groups = tarjan_scc(&graph).into_iter().filter(|group| group.len() > 1);
    let mut groups: Vec<Vec<_>> =
        groups.map(|group| group.iter().map(|node| graph[*node].clone()).collect()).collect();
    groups.iter_mut().for_each(|group| group.sort());
    groups
}

/// Returns the first name of each path that starts at the root, in a module `depth` levels below it.
fn names_from_the_root<'a>(tokens: &[&'a str], depth: usize) -> Vec<&'a str> {
    let (mut names, upwards) = (Vec::new(), ["super", ":", ":"].repeat(depth));
    for rest in (0..tokens.len()).map(|at| &tokens[at..]) {
        match rest.strip_prefix(&["crate", ":", ":"]).or(rest.strip_prefix(&upwards[..])) {
            Some(group @ ["{", ..]) => {
                let mut nesting = 0;
                for pair in group.windows(2) {
                    nesting += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
                    match (nesting, pair[0]) {
                        (0, _) => break,
                        (1, "{" | ",") => names.push(pair[1]),
                        _ => {}
                    }
                }
            }
            Some([name, ..]) => names.push(name),
            _ => {}
        }
    }
    names.retain(|name| is_name(name));
    names
}

/// Splits code into names and single marks. Comments and the unit tests at its end are left out.
fn tokens(text: &str) -> Vec<&str> {
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    let code = lines.filter_map(|line| line.split("//").next());
    let pieces = code.flat_map(|line| line.split_inclusive(|c| !is_in_a_name(c)));
    let split = pieces.flat_map(|piece| {
        let (name, mark) = piece.split_at(piece.trim_end_matches(|c| !is_in_a_name(c)).len());
        [name, mark.trim()]
    });
    split.filter(|token| !token.is_empty()).collect()
}

fn is_name(token: &str) -> bool {
    token.starts_with(is_in_a_name)
}

fn is_in_a_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn read_sources(source: &Path, folder: &Path, files: &mut BTreeMap<PathBuf, String>) {
    for path in entries(folder) {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        } else if path.is_dir() {
            read_sources(source, &path, files);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(&path).unwrap();
            files.insert(path.strip_prefix(source).unwrap().into(), text);
        }
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}
