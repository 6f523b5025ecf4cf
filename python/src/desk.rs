//! Holds what a command has said until Python asks for it, and the request to stop.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::PyErr;
use sandtable::embed::Console;

#[derive(Default)]
pub struct Desk {
    is_interrupted: AtomicBool,
    papers: Mutex<Papers>,
}

#[derive(Default)]
pub struct Papers {
    lines: Vec<(String, String)>,
    pub progress: (f64, String),
    pub answer: Option<(String, String)>,
    /// The first exception of a policy.
    pub exception: Option<PyErr>,
}

impl Desk {
    /// Stops the command, which then raises this exception.
    pub fn fail(&self, exception: PyErr) {
        self.papers().exception.get_or_insert(exception);
        self.interrupt();
    }

    pub fn interrupt(&self) {
        self.is_interrupted.store(true, Relaxed);
    }

    pub fn take_lines(&self) -> Vec<(String, String)> {
        std::mem::take(&mut self.papers().lines)
    }

    pub fn papers(&self) -> MutexGuard<'_, Papers> {
        self.papers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Console for Desk {
    fn answer(&self, json: String, text: String) {
        self.papers().answer = Some((json, text));
    }

    fn tell(&self, kind: &str, line: &str) {
        self.papers().lines.push((kind.into(), line.into()));
    }

    fn show_progress(&self, share: f64, doing: &str) {
        self.papers().progress = (share, doing.into());
    }

    fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }
}
