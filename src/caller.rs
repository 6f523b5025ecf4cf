//! The program that has called a command on this thread, if `sim` is not a process of its own.
//! It takes the place of the terminal and of Ctrl-C.

use std::cell::RefCell;
use std::sync::Arc;

use crate::error::Error;
use crate::scenario::policy::Foreign;

/// Receives what a command would print. It is called from several threads.
pub trait Console: Send + Sync {
    /// Takes what the command prints with `--json`, and without.
    fn answer(&self, json: String, text: String);

    /// Takes a "note", a "warning", or a "finding" along the way.
    fn tell(&self, kind: &str, line: &str);

    /// Takes the share of the work that is done, and a few words on where the command is.
    fn show_progress(&self, share: f64, doing: &str);

    /// Whether the command is to stop, as at Ctrl-C.
    fn is_interrupted(&self) -> bool;
}

/// Machines that make a sweep's runs. They are called from several threads.
pub trait Workers: Send + Sync {
    /// How many runs to have under way at once.
    fn count(&self) -> usize;

    /// Keeps a piece of a trace where every worker can get it, and returns its number.
    fn store(&self, piece: &[u8]) -> Result<usize, Error>;

    /// Sweeps over one seed of a resolved scenario, and returns the line of that sweep's ledger.
    /// Each trace beside the scenario has a name, and is made of the pieces with these numbers.
    fn make(&self, scenario: &str, traces: Vec<(String, Vec<usize>)>) -> Result<String, Error>;
}

/// What a program brings to a command.
pub struct Caller {
    /// Where its output goes.
    pub console: Arc<dyn Console>,
    /// The policies that its scenarios may name.
    pub policies: Vec<Foreign>,
    /// The scenario that the path `-` stands for.
    pub input: String,
    /// A sweep resumes only runs that were made under the same value.
    pub build: String,
    /// Who makes a sweep's runs, if not this process.
    pub workers: Option<Arc<dyn Workers>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Caller>>> = const { RefCell::new(None) };
}

pub fn current() -> Option<Arc<Caller>> {
    CURRENT.with_borrow(Clone::clone)
}

impl Caller {
    /// Does `work` on behalf of this caller.
    pub(crate) fn around<T>(self, work: impl FnOnce() -> T) -> T {
        let earlier = CURRENT.replace(Some(Arc::new(self)));
        let done = work();
        CURRENT.set(earlier);
        done
    }
}
