//! What a coordinator and a node's agent say to each other: one JSON object a line, named by its
//! `type`. Times are nanoseconds and sizes are bytes.
//!
//! The coordinator may open with [`Request::Survey`], to learn which CPUs there are to choose from.
//! It goes on with [`Request::Hello`], and need not wait for [`Report::Ready`]. From
//! then on every request with an `op` but a cancel gets exactly one [`Report::Done`]. A line that is
//! not a request names no operation to answer, so it gets [`Report::Refused`] and ends the agent.

mod provision;
mod survey;

use std::path::PathBuf;

use sandtable_model::api::Work;
use sandtable_model::resources::Layer;
use sandtable_model::units::{Bytes, Span};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::frames::LONGEST_COMMAND;
use crate::{Setup, Steal};
pub use provision::{Accesses, LayerSet, Mount, Priority, Provision, Template};
pub use survey::{Disk, Finding, Host};

/// Both ends must have the same. The first line's `version` and the form of `refused` never change.
pub const VERSION: u32 = 3;
/// Both ends must have the same of this too: another release may measure in another way.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// How many signs of life each end gives within the other's patience.
pub const HEARTBEATS: u32 = 5;

/// The most bytes in a line, with its newline. JSON may spend six on one of a command's.
pub const LONGEST_LINE: usize = 8 * LONGEST_COMMAND;
const _: () = assert!(LONGEST_COMMAND == sandtable_model::commands::LONGEST_COMMAND);

/// The most bytes in one fetch or write.
pub const CHUNK: Bytes = Bytes::MIB;

/// From the coordinator. It chooses the ids. A sandbox does one operation at a time, but for a pause
/// and a resume, which may come during a command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Request {
    /// From here on both ends send beats, and the agent cleans up and exits once it has heard
    /// nothing for `heartbeat_timeout`.
    Survey {
        version: u32,
        release: String,
        #[serde(rename = "patience")]
        heartbeat_timeout: Span,
        /// The folder whose disk is surveyed, in place of `$TMPDIR`.
        tmpdir: Option<PathBuf>,
    },
    Beat,
    /// In place of `hello`: makes the doctor's checks, and runs nothing else.
    Examine {
        setup: Setup,
    },
    /// The agent and its sandboxes are pinned to the host's `cpus`.
    Hello {
        version: u32,
        setup: Setup,
        cpus: Vec<usize>,
    },
    /// Makes the store's files, if the disk has `room`. It comes before anything that needs them.
    #[serde(rename = "stock")]
    PopulateStore {
        #[serde(rename = "shelves")]
        layer_sets: Vec<LayerSet>,
        room: Bytes,
    },
    /// Gets ready for a run with snapshots, which only the probe guest has: makes the templates, if
    /// the disk has `room`. It comes after any `populate_store`.
    Prepare {
        templates: Vec<Template>,
        /// Whether any pause will swap.
        swaps: bool,
        room: Bytes,
    },
    /// `threads` is the most that a command may use, and `memory` is the reservation, within
    /// [`Setup::max_threads`] and [`Setup::footprint`].
    Create {
        op: u64,
        sandbox: u64,
        threads: u16,
        memory: Bytes,
        #[serde(default, skip_serializing_if = "is_default")]
        provision: Provision,
    },
    /// A create that starts from the template at this position, and has its memory.
    Restore {
        op: u64,
        sandbox: u64,
        template: usize,
        provision: Provision,
    },
    /// A create that starts from the snapshot which `parent` took, and goes on where that was.
    Fork {
        op: u64,
        sandbox: u64,
        parent: u64,
        /// If another agent of this host has the snapshot, what that said in [`Report::Prepared`].
        folder: Option<String>,
        /// It gets a memory file of its own.
        copies: bool,
    },
    /// A fixed amount of work that takes `cpu` on an idle core, split over `threads`; then `wait`.
    Exec {
        op: u64,
        sandbox: u64,
        cpu: Span,
        wait: Span,
        threads: u16,
        #[serde(rename = "intake", default, skip_serializing_if = "is_default")]
        accesses: Accesses,
    },
    /// Only a Linux guest takes it. It is `ok` whatever its exit status.
    Shell {
        op: u64,
        sandbox: u64,
        command: String,
        max_output: Bytes,
    },
    /// The sandbox, which has no command, stalls for a snapshot. That outlives it, until a discard.
    Snapshot {
        op: u64,
        sandbox: u64,
    },
    Discard {
        op: u64,
        snapshot: u64,
    },
    /// A command's work and wait stand still. With `swap` the sandbox is then only a snapshot on disk.
    Pause {
        op: u64,
        sandbox: u64,
        swap: bool,
    },
    Resume {
        op: u64,
        sandbox: u64,
    },
    /// Replaces the sandbox, even a paused or cancelled one, by a new one with the same provision:
    /// from a template, or else by a boot.
    Reset {
        op: u64,
        sandbox: u64,
        template: Option<usize>,
    },
    /// Cancels and destroys every sandbox, and discards every snapshot. The templates stay.
    Wipe,
    /// Cancels what the sandbox is doing, and is done when its process is gone. It always succeeds.
    Stop {
        op: u64,
        sandbox: u64,
    },
    /// Kills the sandbox of an operation under way; a stop or a reset must follow. Otherwise does nothing.
    Cancel {
        op: u64,
    },
    /// Copies a stretch of a layer from the store into the cache.
    Fetch {
        op: u64,
        layer: Layer,
        from: Bytes,
        bytes: Bytes,
    },
    Write {
        op: u64,
        bytes: Bytes,
    },
    /// Takes all but the start of a layer out of the cache. With nothing to keep, its file goes.
    Trim {
        op: u64,
        layer: Layer,
        keep: Bytes,
    },
}

/// From the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Report {
    Surveyed {
        host: Host,
    },
    Beat,
    Examined {
        findings: Vec<Finding>,
    },
    Ready {
        version: u32,
        host: HostInfo,
    },
    #[serde(rename = "stocked")]
    StorePopulated,
    Prepared {
        /// The name of the agent's folder.
        folder: String,
    },
    /// The agent cannot go on. It cancels what is under way, cleans up and exits.
    Refused {
        message: String,
        help: String,
    },
    Done {
        op: u64,
        /// From reading the request to finishing it, by the agent's monotonic clock.
        wall: Span,
        /// What the sandbox's process has used since its last `Done`, in all threads, plus what
        /// the agent spent on that sandbox. Kernel threads are not in it.
        cpu: Span,
        /// How long it had the agent's one thread that starts processes.
        launch: Span,
        outcome: Outcome,
        /// For a shell command, however it ended.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        ran: Option<ShellResult>,
        /// On the node's CPUs, since the last `Done` that had it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        steal: Option<Steal>,
    },
    /// A sandbox ended by itself between two operations. It needs no stop.
    Died {
        sandbox: u64,
        detail: String,
    },
}

/// What became of a shell command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShellResult {
    /// What it would take with a node to itself, as far as it got.
    pub cost: Work,
    /// `None` if it was cut short.
    pub status: Option<u8>,
    pub output_bytes: u64,
    /// The end of what it printed. The guest chose it, so it is not fit for a terminal.
    pub output: String,
}

/// What a measurement was taken on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostInfo {
    pub kernel: String,
    pub cpu_model: String,
    /// Firecracker's version, or ours for the `process` runtime.
    pub runtime_version: String,
    /// Rounds of the fixed work in one second of CPU time.
    pub work_rate: u64,
    /// The image that its guests boot, if they are Linux.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    Ok,
    Cancelled,
    /// The sandbox is gone and needs no stop, unless the reason is [`Reason::BadRequest`].
    Failed {
        reason: Reason,
        detail: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    CreateFailed,
    BootTimeout,
    /// The sandbox died during the command, or was not running.
    Crashed,
    DiskFull,
    OutputLimit,
    /// The guest did not find in a layer what the store has there.
    BadRead,
    /// The request broke a rule of this protocol, and changed nothing.
    BadRequest,
}

/// One line, with its newline.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages are plain data");
    line.push(b'\n');
    line
}

/// Reads one line. The error is short and printable, whatever the line held.
pub fn decode<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    if line.len() > LONGEST_LINE {
        return Err(format!("it is longer than {LONGEST_LINE} bytes"));
    }
    serde_json::from_slice(line).map_err(|error| printable(&error.to_string()))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Makes others' text fit for a line and for a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.trim().chars().take(1000).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_3_is_spelled_like_this() {
        let exec = br#"{"type":"exec","op":1,"sandbox":2,"cpu":3,"wait":4,"threads":5}"#;
        let meant = Request::Exec {
            op: 1,
            sandbox: 2,
            cpu: Span(3),
            wait: Span(4),
            threads: 5,
            accesses: Accesses::default(),
        };
        assert_eq!(decode(exec), Ok(meant));

        let outcome = Outcome::Failed { reason: Reason::DiskFull, detail: "a\nb".into() };
        let done = encode(&Report::Done {
            op: 1,
            wall: Span(2),
            cpu: Span(3),
            launch: Span(4),
            outcome,
            ran: None,
            steal: None,
        });
        let spelled = r#"{"type":"done","op":1,"wall":2,"cpu":3,"launch":4,"outcome":{"failed":{"reason":"disk_full","detail":"a\nb"}}}"#;
        assert_eq!(String::from_utf8(done).unwrap(), format!("{spelled}\n"));
    }

    #[test]
    fn an_error_quotes_neither_escapes_nor_a_whole_line() {
        let line = format!(r#"{{"type":"\u001b[2J{}"}}"#, "x".repeat(50_000));
        let error = decode::<Request>(line.as_bytes()).unwrap_err();
        assert!(error.len() <= 1000 && !error.contains('\x1b'), "{error}");
    }
}
