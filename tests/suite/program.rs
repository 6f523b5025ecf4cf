//! Runs `sim` as a user would, in a scratch folder.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use sandtable::{Layers, Summary};
use serde_json::Value;

pub const SIM: &str = env!("CARGO_BIN_EXE_sim");

pub struct Desk(tempfile::TempDir);

/// A row of a CSV file, by column.
pub type Row = BTreeMap<String, String>;

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Says visibly that a test, or a part of it, did not run.
pub fn skip(test: &str, why: &str) {
    // The harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "skipped: {test}: {why}");
}

/// Runs a scenario through the library, with these keys set and every invariant checked.
pub fn simulate(text: &str, keys: &[&str]) -> Summary {
    let layers =
        keys.iter().try_fold(Layers::from_text(text).unwrap(), |layers, key| layers.set(key));
    layers.and_then(Layers::resolve).and_then(|scenario| scenario.simulate_checked()).unwrap()
}

/// Each figure, to a millionth.
#[track_caller]
pub fn expect(scenario: &str, keys: &[&str], figures: &[(&str, f64)]) {
    let summary = simulate(scenario, keys);
    for (name, expected) in figures {
        let got = summary.figure(name).unwrap();
        assert!(
            (got - expected).abs() <= 1e-6 * expected,
            "{keys:?}: {name} is {got}, not {expected}"
        );
    }
}

/// The number at a JSON pointer.
pub fn number(json: &Value, pointer: &str) -> f64 {
    json.pointer(pointer)
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {pointer} in {json}"))
}

pub fn assert_near(got: f64, expected: f64, share: f64) {
    assert!(
        (got - expected).abs() <= share * expected,
        "{got} is not within {share} of {expected}"
    );
}

impl Desk {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            std::fs::create_dir_all(desk.path(name).parent().unwrap()).unwrap();
            std::fs::write(desk.path(name), text).unwrap();
        }
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(SIM);
        command.args(line.split(' ')).current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The JSON of a command that must succeed.
    pub fn json(&self, line: &str) -> Value {
        let output = self.output(&format!("{line} --json"));
        assert!(output.status.success(), "sim {line}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// The message of a command that must end with `status`.
    pub fn error(&self, line: &str, status: i32) -> String {
        let output = self.output(line);
        let message = String::from_utf8_lossy(&output.stderr).into_owned();
        assert_eq!(output.status.code(), Some(status), "sim {line}: {message}");
        message
    }

    /// Copies a folder of the project to `name`.
    pub fn bring(&self, folder: &str, name: &str) {
        std::fs::create_dir(self.path(name)).unwrap();
        for file in std::fs::read_dir(in_project(folder)).unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), self.path(name).join(file.file_name())).unwrap();
        }
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn rows(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_path(self.path(name)).unwrap().deserialize().map(Result::unwrap).collect()
    }

    /// The name and the text of each file in a folder.
    pub fn files(&self, folder: &str) -> Vec<(String, String)> {
        let file = |name: String| (name.clone(), self.read(&format!("{folder}/{name}")));
        self.list(folder).into_iter().map(file).collect()
    }

    /// The names in a folder, in order, without the hidden list of checksums.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| name != ".sandtable-checksums");
        names.sort();
        names
    }
}
