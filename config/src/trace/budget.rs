//! Refuses a trace that cannot fit in memory, before an allocation fails and ends the process.
//!
//! The costs are upper bounds on what an item adds to the peak, from its reading until the trace
//! is in order. A vector may be an eighth larger than what it holds.

use sandtable_model::recording::{Recorded, Step};

use super::operations::Operation;
use super::{Options, Purpose};
use crate::error::Error;
use sandtable_host::memory_budget;
use sandtable_metrics::words;

/// This much is left for buffers, the report and whatever else does not grow with the trace.
const RESERVE: u64 = 24 << 20;
/// This much is left for a run to start with, mostly as address space for its threads.
const RUN: u64 = 160 << 20;
/// A sandbox takes this much, with its key for sorting, its start and its end.
const SANDBOX: u64 = (size_of::<Recorded>() as u64 + 32) * 9 / 8 + 4;
/// An operation takes this much, including the step that replaces it and is copied once.
const OPERATION: u64 = (size_of::<Operation>() + size_of::<Step>() / 2) as u64 * 9 / 8;
/// A name's string may be twice its length, and is copied once.
const NAME_BYTE: u64 = 3;
/// A distinct text takes this much, first in a set and later in a sorted list.
const ENTRY: u64 = 200;
/// A fit takes this much more for each sandbox, and for each command.
const FITTED: [u64; 2] = [112, 64];

/// What each thing in a trace takes, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Costs {
    purpose: Purpose,
}

/// The memory that is left for the rows to come.
#[derive(Default)]
pub(super) struct Budget {
    pub costs: Costs,
    /// The total is measured at the first row, since a reader may hold much before it yields any.
    total: Option<u64>,
    spent: u64,
    rows: u64,
}

/// Watches the memory that a reader holds, where nothing counts it item by item.
#[derive(Default)]
pub(super) struct MemoryWatch {
    at_first: Option<u64>,
}

impl Costs {
    pub fn new(options: &Options) -> Self {
        Self { purpose: options.purpose }
    }

    /// The bytes that the rows may take.
    pub fn allowance(self) -> u64 {
        let left = left();
        if self.purpose == Purpose::Run { left - RUN.min(left / 4 * 3) } else { left }
    }

    /// Returns the cost of a row of a sandbox list whose name has `name` bytes.
    pub fn sandbox(self, name: usize) -> u64 {
        SANDBOX + NAME_BYTE * name as u64 + u64::from(self.purpose == Purpose::Fit) * FITTED[0]
    }

    pub fn operation(self) -> u64 {
        OPERATION + u64::from(self.purpose == Purpose::Fit) * FITTED[1]
    }

    /// Returns the cost of a sandbox apart from its operations. Its name is held twice while they
    /// are grouped.
    pub fn sandbox_of_operations(self, name: usize) -> u64 {
        self.sandbox(name) + 2 * name as u64
    }

    /// Returns the cost of a distinct workload name or command text.
    pub fn entry(self, text: &str) -> u64 {
        ENTRY + 2 * text.len() as u64
    }
}

impl Budget {
    pub fn new(options: &Options) -> Self {
        Self { costs: Costs::new(options), ..Self::default() }
    }

    pub fn spend_on_row(&mut self, bytes: u64) -> Result<(), Error> {
        self.rows += 1;
        self.spend(bytes)
    }

    pub fn spend(&mut self, bytes: u64) -> Result<(), Error> {
        let total = *self.total.get_or_insert_with(|| self.costs.allowance());
        self.spent += bytes;
        if self.spent > total { Err(too_large(total, self.rows)) } else { Ok(()) }
    }
}

impl MemoryWatch {
    /// Fails unless twice as much is left as has gone since the first call: a vector may double,
    /// and what is held has still to be made into sandboxes.
    pub fn check(&mut self) -> Result<(), Error> {
        let now = left();
        let at_first = *self.at_first.get_or_insert(now);
        if now / 2 > at_first.saturating_sub(now) {
            return Ok(());
        }
        Err(Error::input(format!(
            "the trace does not fit in the {} of memory that is left; what comes before this place is about the most that does",
            words::bytes(at_first as f64)
        ))
        .help(REMEDY))
    }
}

const REMEDY: &str = "allow more memory, or take a part of the trace, such as one day; \
    `sim trace fit` and `sim replay --copies` scale a part up";

/// The bytes that a trace may still take.
pub(super) fn left() -> u64 {
    memory_budget::available().saturating_sub(RESERVE)
}

/// The refusal of a trace of which `rows` would take all of `bytes`.
pub(super) fn too_large(bytes: u64, rows: u64) -> Error {
    Error::input(format!(
        "the trace does not fit in the {} of memory that is left; about {} would",
        words::bytes(bytes as f64),
        words::several(round_down(rows), "row")
    ))
    .help(REMEDY)
}

/// Rounds down to two digits with a margin, since the memory that is left differs from run to run.
pub(super) fn round_down(count: u64) -> u64 {
    let count = count - count / 50;
    count - count % 10u64.pow(count.max(10).ilog10() - 1)
}
