//! The bounds of what the sandboxes of a workload ask for.

use sandtable_model::recording::Recording;
use sandtable_model::scenario::Workload;
use sandtable_model::units::{Bytes, Cores};
use sandtable_model::usage::Usage;

/// The least and the most that any sandbox of a workload asks for.
pub struct Extremes {
    pub least: Usage,
    pub memory: Bytes,
    pub cpu: Cores,
    pub threads: u16,
}

impl Extremes {
    pub fn of(workload: &Workload) -> Self {
        let Workload { cpu, memory, .. } = workload;
        let (mut cpus, mut memories) =
            ([cpu.smallest(), cpu.largest()], [memory.smallest(), memory.largest()]);
        let threads = workload.execs().map(|exec| exec.threads.largest()).max();
        let mut threads = threads.unwrap_or(1).clamp(1, u16::MAX.into()) as u16;
        if let Some(Recording { outline, .. }) = workload.recording() {
            (cpus, memories) = (outline.cpu.with(cpus), outline.memory.with(memories));
            threads = threads.max(outline.threads);
        }
        let (least, threads) = (Usage::of(cpus[0], memories[0]), threads.min(cpus[1].threads()));
        Self { least, memory: memories[1], cpu: cpus[1], threads }
    }
}
