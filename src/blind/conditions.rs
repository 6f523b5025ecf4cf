//! The loads of the test, and the scenario of each: for the server, and for its prediction.

use std::fmt::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::harness::{EMPTY_ROLLOUTS, Observed};
use super::memory::Profile;
use crate::error::Error;
use crate::results::Summary;
use crate::scenario::{FORMAT, quote};

pub const ROLLOUTS: &str = "rollouts";
pub const WARM_UP: &str = "warm_up";
/// A pool has this many seconds to boot before a scenario's own rollouts begin.
const POOL_START: f64 = 2.0;
const MOST_WORKERS: u64 = 4_096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Condition {
    pub name: String,
    /// This many rollouts run at once, and this many in all.
    pub workers: u64,
    pub rollouts: u64,
    pub is_pooled: bool,
    /// Whether the image is still to be fetched as the rollouts begin.
    pub is_cold: bool,
    /// The node's memory holds this many sandboxes.
    pub room: Option<u64>,
}

/// The node and the sandboxes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Setting {
    pub cores: u32,
    pub memory_bytes: u64,
    /// Whether the probe guest plays the recorded work, in place of the commands themselves.
    pub is_probe: bool,
}

/// What the run at low load has shown, beside its trace.
pub struct Recorded {
    /// This many rollouts at once would just fill the cores.
    pub capacity: f64,
    /// What the server holds with no sandbox.
    pub at_rest: f64,
    pub memory: Profile,
    /// The seconds that a rollout's stop took beyond that of an empty sandbox.
    cleanup: f64,
    /// The seconds that fetching and unpacking the image added to the first create.
    unpacking: f64,
}

impl Condition {
    pub fn low_load(rollouts: u64) -> Self {
        Self {
            name: "recorded".into(),
            workers: 1,
            rollouts,
            is_pooled: false,
            is_cold: false,
            room: None,
        }
    }

    /// With `is_quick`, each worker plays only one rollout.
    pub fn all(capacity: f64, is_quick: bool) -> Result<Vec<Self>, Error> {
        let times = |load: f64| (load * capacity).ceil() as u64;
        if times(8.0) > MOST_WORKERS {
            return Err(Error::input(format!(
                "the commands use so little CPU that the test would need over {MOST_WORKERS} sandboxes"
            ))
            .help("give heavier --commands, or fewer --cores"));
        }
        let at = |name: &str, load| Self {
            name: name.into(),
            workers: times(load),
            ..Self::low_load(times(if is_quick { load } else { 12.0 }))
        };
        Ok(vec![
            at("load-2", 2.0),
            at("load-4", 4.0),
            at("load-8", 8.0),
            Self { is_pooled: true, ..at("pool", 2.0) },
            Self { is_cold: true, ..at("cold", 2.0) },
            Self { room: Some(times(1.5)), ..at("memory-limit", 4.0) },
        ])
    }

    pub(super) fn is_within_limits(&self) -> bool {
        let mut counts = [self.workers, self.rollouts / 2 + 1].into_iter().chain(self.room);
        self.rollouts > 0 && counts.all(|count| (1..=MOST_WORKERS).contains(&count))
    }

    /// When a scenario's own rollouts begin.
    pub fn start(&self) -> f64 {
        if self.is_pooled { POOL_START } else { 0.0 }
    }

    /// The scenario of the server, whose harness asks for the sandboxes.
    pub fn served(&self, setting: Setting) -> String {
        let (cluster, size) = (self.cluster(setting), setting.size());
        format!("{cluster}count = 0\n\n[workloads.{WARM_UP}]\ncount = 0\n{size}")
    }

    /// The scenario whose workload is the recorded rollouts of `trace`, in turn.
    pub fn played(&self, setting: Setting, trace: &Path, recorded: &Recorded) -> String {
        let (Self { workers, rollouts, .. }, mut text) = (self, self.cluster(setting));
        let (start, file) = (self.start(), quote(&trace.to_string_lossy()));
        let _ =
            writeln!(text, "count = {rollouts}\nstart = '{start}s'\narrivals.closed = {workers}");
        let _ = writeln!(text, "draw_from = {{ file = {file}, shuffle = 1 }}");
        let Recorded { memory: Profile { resident, growth, ramp, .. }, cleanup, unpacking, .. } =
            recorded;
        text += &match setting.is_probe {
            true => "scratch = 0\n".into(),
            false => [
                format!("resident = '{resident:.0}B'"),
                format!("growth = '{growth:.0}B'"),
                format!("ramp = {ramp:.3}"),
                format!("cleanup = '{cleanup:.6}s'"),
            ]
            .map(|line| line + "  # measured\n")
            .concat(),
        };
        if self.is_cold {
            text += "image = 'image'\nloading = 'eager'\n\n[layers.image]\n";
            text += &match setting.is_probe {
                true => "size = '256MiB'\nread = 0\n".into(),
                // A layer of 1 MB stands for the image, so that its speed is one over the time.
                false => format!(
                    "size = '1MB'\nread = 0\nunpack = {{ per = 'node', size = 0, speed = '{:.0}B/s' }}  # measured\n",
                    1e6 / unpacking
                ),
            };
        }
        text
    }

    /// The scenario up to the rollouts' own keys.
    fn cluster(&self, setting: Setting) -> String {
        let (cores, size) = (setting.cores, setting.size());
        let mut text = format!(
            "format = {FORMAT}\n\n[nodes.host]\ncores = {cores}\ncpu_overcommit = {MOST_WORKERS}\n"
        );
        if let Some(room) = self.room {
            let _ = writeln!(text, "memory = '{}B'", room.saturating_mul(setting.memory_bytes));
        }
        if self.is_pooled {
            let _ = write!(text, "\n[pools.warm]\nsize = {}\n{size}", self.workers);
        }
        let own = if self.is_pooled { "pool = 'warm'\n" } else { &size };
        format!("{text}\n[workloads.{ROLLOUTS}]\n{own}")
    }
}

impl Setting {
    fn size(self) -> String {
        format!("cpu = 1\nmemory = '{}B'\n", self.memory_bytes)
    }
}

impl Recorded {
    /// `summary` is the server's, of a run with one rollout at a time.
    pub fn new(
        summary: &Summary,
        (observed, memory): (&Observed, Profile),
        cleanup: f64,
        cores: u32,
    ) -> Self {
        let figure =
            |workload, name| summary.figure(&format!("workloads.{workload}.{name}")).unwrap_or(0.0);
        let (cold, warm) =
            (figure(WARM_UP, "time_to_ready_s.max"), figure(ROLLOUTS, "time_to_ready_s.p50"));
        let work = summary.figure("cpu.core_seconds").unwrap_or(0.0)
            / summary.all.sandboxes.completed.saturating_sub(EMPTY_ROLLOUTS) as f64;
        let length = observed.makespan / figure(ROLLOUTS, "sandboxes.completed");
        Self {
            capacity: f64::from(cores) * length / work,
            at_rest: observed.at_rest,
            memory,
            cleanup,
            unpacking: (cold - warm).max(1e-6),
        }
    }
}
