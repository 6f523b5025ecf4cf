//! Runs every file under `tests/cases` that has lines starting with `#:`.
//!
//! | line | meaning |
//! |---|---|
//! | `sim ARGS` | A command, run in the file's folder. `{}` is the file and `{out}` a scratch folder. |
//! | `KEY = 12 ± 3%` | A figure of its JSON. The margin is a share or an amount; default 1e-6 of it. |
//! | `KEY <= 12`, `KEY >= 12` | A bound on one. |
//! | `exit 2`, `says WORDS` | Its exit status, and what its standard error holds. |

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use crate::program::{SIM, in_project};

const DEFAULT: &str = "sim run {} --json --out {out}";

/// `CASES=jobs cargo test --test suite cases` runs only the cases whose path holds `jobs`.
#[test]
fn every_case_gives_its_known_answer() {
    let wanted = std::env::var("CASES").unwrap_or_default();
    let entries = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let root = in_project("tests/cases");
    let cases = (entries(root.clone()).flat_map(entries))
        .filter(|path| path.extension().is_some_and(|e| e == "toml" || e == "case"))
        .filter(|path| path.strip_prefix(&root).unwrap().to_string_lossy().contains(&wanted));
    let verdicts: Vec<_> = cases.flat_map(|path| check(&path)).collect();
    assert!(!verdicts.is_empty(), "no case makes a claim");
    let faults: Vec<_> = verdicts.into_iter().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// One verdict for each claim.
fn check(path: &Path) -> Vec<Result<(), String>> {
    let text = std::fs::read_to_string(path).unwrap();
    let mut steps: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("#:")).map(str::trim) {
        match steps.last_mut() {
            _ if line.starts_with("sim ") => steps.push((line, Vec::new())),
            Some((_, claims)) => claims.push(line),
            None => steps.push((DEFAULT, vec![line])),
        }
    }
    let (out, name) = (tempfile::tempdir().unwrap(), path.file_name().unwrap().to_str().unwrap());
    let mut verdicts = Vec::new();
    for (command, mut claims) in steps {
        let fill =
            |word: &str| word.replace("{}", name).replace("{out}", out.path().to_str().unwrap());
        let arguments = command.split_whitespace().skip(1).map(fill);
        let output =
            Command::new(SIM).args(arguments).current_dir(path.parent().unwrap()).output().unwrap();
        if !claims.iter().any(|claim| claim.starts_with("exit ")) {
            claims.push("exit 0");
        }
        let place = |claim, got| format!("{name}: {command}: expected {claim}, got {got}");
        verdicts.extend(
            claims.iter().map(|claim| judge(claim, &output).map_err(|got| place(*claim, got))),
        );
    }
    verdicts
}

fn judge(claim: &str, output: &Output) -> Result<(), String> {
    let errors = String::from_utf8_lossy(&output.stderr);
    let (holds, got) = match claim.split_whitespace().collect::<Vec<_>>()[..] {
        ["exit", status] => {
            (output.status.code() == status.parse().ok(), format!("{}: {errors}", output.status))
        }
        ["says", ..] => {
            (errors.to_lowercase().contains(&claim[5..].to_lowercase()), errors.into_owned())
        }
        [key, relation, wanted, ref margin @ ..] => {
            let json: Value = serde_json::from_slice(&output.stdout).map_err(|_| "no JSON")?;
            let got = find(&json, key).and_then(Value::as_f64);
            let (got, wanted) = (got.ok_or("no such number")?, wanted.parse::<f64>().unwrap());
            let slack = margin.last().map_or(wanted.abs() * 1e-6, |margin| {
                match margin.strip_suffix('%') {
                    Some(percent) => wanted.abs() * percent.parse::<f64>().unwrap() / 100.0,
                    None => margin.parse().unwrap(),
                }
            });
            let holds = match relation {
                "=" => (got - wanted).abs() <= slack,
                "<=" => got <= wanted,
                ">=" => got >= wanted,
                other => panic!("`{other}` is no relation"),
            };
            (holds, got.to_string())
        }
        _ => panic!("`{claim}` is no claim"),
    };
    if holds { Ok(()) } else { Err(got) }
}

/// Follows a dotted key, where a name may itself hold dots.
fn find<'a>(json: &'a Value, key: &str) -> Option<&'a Value> {
    let member = |name: &str| json.get(name).or_else(|| json.get(name.parse::<usize>().ok()?));
    let mut splits = key.match_indices('.').map(|(at, _)| (&key[..at], &key[at + 1..]));
    member(key).or_else(|| splits.find_map(|(name, rest)| find(member(name)?, rest)))
}
