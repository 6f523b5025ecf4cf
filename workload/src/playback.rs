//! Plays back what a live program asked beyond commands: pauses, timeouts, cancels and snapshots.
//!
//! Each request follows its sandbox's earlier ones as it did in the trace, so a slower cluster delays
//! it. A sandbox that starts from a snapshot arrives when it did, or else once the snapshot is there.
//! It fails if that will never be.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use sandtable_model::Model;
use sandtable_model::api::{ApiError, Reply, Request, RequestId};
use sandtable_model::driver::Connection;
use sandtable_model::ids::{CommandId, Label, SandboxId, SnapshotId, WorkloadId};
use sandtable_model::lifecycle::{Reason, State};
use sandtable_model::recording::{Control, ControlKind, Served};
use sandtable_model::scenario::Scenario;
use sandtable_model::world::World;

use crate::alarm::Alarm;
use crate::script::Script;

/// The order of the tables reaches no result.
#[derive(Default)]
pub(crate) struct Playback {
    sandboxes: FxHashMap<SandboxId, Progress>,
    /// The controls that have not been answered.
    requests: FxHashMap<RequestId, (SandboxId, WorkloadId, ControlKind)>,
    snapshots: FxHashMap<SnapshotKey, Snapshot>,
    /// The sandboxes that have waited for a snapshot which is now taken or given up.
    due: VecDeque<Label>,
}

/// A workload, and the number of a snapshot in its trace.
type SnapshotKey = (WorkloadId, u32);

#[derive(Default)]
struct Progress {
    /// The index of the first sandbox in its line of snapshots.
    origin: u64,
    is_ready: bool,
    /// Whether it had ended in the trace, and so has to end here too before the clock stops.
    must_end: bool,
    /// How many controls it has made, and how many of those are unanswered.
    made: usize,
    open: usize,
    /// The snapshots that it has yet to take.
    untaken: Vec<SnapshotKey>,
}

#[derive(Default)]
struct Snapshot {
    /// Its id and its sandbox's origin, once it has been taken.
    taken: Option<(SnapshotId, u64)>,
    /// How many sandboxes are still to be asked for from it, and those of them that are due.
    children: u64,
    waiting: Vec<Label>,
    is_deleted: bool,
    is_given_up: bool,
}

impl Playback {
    pub fn new(scenario: &Scenario) -> Self {
        let mut playback = Self::default();
        for (id, workload) in (0..).map(WorkloadId).zip(&scenario.workloads) {
            let sandboxes = workload.recording().filter(|it| it.is_served()).into_iter();
            let served = sandboxes.flat_map(|it| it.sandboxes()).filter_map(|it| it.served);
            for number in served.filter_map(|served| served.create.snapshot) {
                playback.snapshots.entry((id, number)).or_default().children += 1;
            }
        }
        playback
    }

    /// Whether no request awaits its reply.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn has(&self, id: SandboxId) -> bool {
        self.sandboxes.contains_key(&id)
    }

    /// Whether a sandbox that had ended in the trace has yet to begin its stop.
    pub fn is_behind(&self, model: &Model<impl Default>) -> bool {
        self.sandboxes.iter().any(|(id, it)| it.must_end && model.state(*id) < State::Stopping)
    }

    /// Asks for a sandbox, unless it has to wait for its snapshot.
    #[inline(never)]
    pub fn create(
        &mut self,
        label: Label,
        served: &Served,
        script: &Script,
        model: &mut Connection<'_, impl Default, impl World>,
    ) -> Option<SandboxId> {
        let (key, mut source) = (served.create.snapshot.map(|it| (label.workload, it)), None);
        if let Some(snapshot) = key.map(|key| self.snapshots.entry(key).or_default()) {
            if snapshot.taken.is_none() && !snapshot.is_given_up {
                snapshot.waiting.push(label);
                return None;
            }
            source = snapshot.taken;
            snapshot.children = snapshot.children.saturating_sub(1);
        }
        let origin = source.map_or(label.index, |(_, origin)| origin);
        let spec = script.served_sandbox(label.index, origin, served.create);
        let request = match (key, source) {
            (Some(_), None) => Request::Forgo(spec),
            _ => Request::Create(spec, source.map(|(id, _)| id)),
        };
        let id = model.submit(request).ok()?.sandbox()?;
        let untaken = served.controls.iter().filter_map(|it| snapshot_of(label.workload, it.kind));
        let (must_end, untaken) = (!served.is_unfinished, untaken.collect());
        self.sandboxes.insert(id, Progress { origin, must_end, untaken, ..Progress::default() });
        served.patience.inspect(|it| model.set_timer(model.now() + *it, Alarm::Abandon(id).into()));
        key.inspect(|key| self.delete_if_due(*key, model));
        Some(id)
    }

    pub fn open(&mut self, id: SandboxId) {
        self.sandboxes.entry(id).and_modify(|progress| progress.is_ready = true);
    }

    #[inline]
    pub fn close(&mut self, id: SandboxId) {
        if !self.sandboxes.is_empty()
            && let Some(progress) = self.sandboxes.remove(&id)
        {
            progress.untaken.into_iter().for_each(|key| self.give_up(key));
        }
    }

    /// Takes a sandbox that is to be asked for again, because its wait for its snapshot is over.
    #[inline]
    pub fn next_child(&mut self) -> Option<Label> {
        self.due.pop_front()
    }

    /// Ends the wait for every snapshot, since the clock is stopping.
    pub fn give_up_snapshots(&mut self) {
        let mut keys: Vec<_> = self.snapshots.keys().copied().collect();
        keys.sort_unstable();
        keys.into_iter().for_each(|key| self.give_up(key));
    }

    /// Gives up on a sandbox, unless it has become ready.
    pub fn abandon(&self, id: SandboxId, model: &mut Connection<'_, impl Default, impl World>) {
        if self.sandboxes.get(&id).is_some_and(|progress| !progress.is_ready) {
            let _ = model.submit(Request::Kill(id, Some(Reason::ClientTimeout)));
        }
    }

    /// Returns the first control that a sandbox has not made yet.
    pub fn next(&self, id: SandboxId, label: Label, script: &Script) -> Option<Control> {
        script.served(label.index)?.controls.get(self.sandboxes.get(&id)?.made).copied()
    }

    pub fn open_controls(&self, id: SandboxId) -> usize {
        self.sandboxes.get(&id).map_or(0, |progress| progress.open)
    }

    /// Makes a sandbox's next control. One that is refused, such as the cancel of a command that
    /// has ended sooner on this cluster, is passed over.
    pub fn control(
        &mut self,
        id: SandboxId,
        label: Label,
        script: &Script,
        model: &mut Connection<'_, impl Default, impl World>,
    ) {
        let Some(Control { kind, .. }) = self.next(id, label, script) else { return };
        let progress = self.sandboxes.entry(id).or_default();
        progress.made += 1;
        if let Ok(request) = model.submit(request_for(id, kind)) {
            progress.open += 1;
            self.requests.insert(request, (id, label.workload, kind));
        } else if let Some(key) = snapshot_of(label.workload, kind) {
            self.give_up(key);
        }
    }

    /// Takes a reply. If it is to a control, this returns the control's sandbox.
    pub fn answered(
        &mut self,
        request: RequestId,
        result: Result<Reply, ApiError>,
        model: &mut Connection<'_, impl Default, impl World>,
    ) -> Option<SandboxId> {
        let (id, workload, kind) = self.requests.remove(&request)?;
        let progress = self.sandboxes.get_mut(&id)?;
        progress.open -= 1;
        let ControlKind::Snapshot { number, kept } = kind else { return Some(id) };
        progress.untaken.retain(|key| *key != (workload, number));
        let Ok(Reply::Snapshot(taken)) = result else {
            self.give_up((workload, number));
            return Some(id);
        };
        let alarm = Alarm::Delete(workload, number);
        kept.inspect(|kept| model.set_timer(model.now() + *kept, alarm.into()));
        let snapshot = self.snapshots.entry((workload, number)).or_default();
        snapshot.taken = Some((taken, progress.origin));
        self.due.extend(snapshot.waiting.drain(..));
        Some(id)
    }

    /// Deletes a snapshot, now or when its last child has been asked for.
    pub fn delete(
        &mut self,
        key: SnapshotKey,
        model: &mut Connection<'_, impl Default, impl World>,
    ) {
        self.snapshots.entry(key).and_modify(|snapshot| snapshot.is_deleted = true);
        self.delete_if_due(key, model);
    }

    /// Notes that a snapshot will not be taken, unless it has been.
    fn give_up(&mut self, key: SnapshotKey) {
        if let Some(snapshot) = self.snapshots.get_mut(&key) {
            snapshot.is_given_up = true;
            self.due.extend(snapshot.waiting.drain(..));
        }
    }

    fn delete_if_due(
        &mut self,
        key: SnapshotKey,
        model: &mut Connection<'_, impl Default, impl World>,
    ) {
        let due = self.snapshots.get(&key).filter(|it| it.is_deleted && it.children == 0);
        if let Some((id, _)) = due.and_then(|snapshot| snapshot.taken) {
            self.snapshots.remove(&key);
            let _ = model.submit(Request::DeleteSnapshot(id));
        }
    }
}

fn snapshot_of(workload: WorkloadId, control: ControlKind) -> Option<SnapshotKey> {
    let ControlKind::Snapshot { number, .. } = control else { return None };
    Some((workload, number))
}

/// Returns the request that a live program's control stands for, as it is served and as it is played
/// back. E2B's pause writes a sandbox's memory to disk, so it swaps.
pub fn request_for(sandbox: SandboxId, control: ControlKind) -> Request {
    match control {
        ControlKind::Pause => Request::Pause { sandbox, swap: true },
        ControlKind::Resume => Request::Resume(sandbox),
        ControlKind::Touch { holds } => Request::Touch { sandbox, holds },
        ControlKind::SetTimeout(ttl) => Request::SetTimeout(sandbox, ttl),
        ControlKind::Snapshot { .. } => Request::Snapshot(sandbox),
        ControlKind::Cancel(number) => Request::Cancel(CommandId { sandbox, number }),
    }
}
