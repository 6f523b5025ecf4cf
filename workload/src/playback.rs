//! Plays back what a live program asked beyond commands: pauses, timeouts, cancels and snapshots.
//!
//! Each request follows its sandbox's earlier ones as it did in the trace, so a slower cluster delays
//! it. A sandbox that starts from a snapshot arrives when it did, or else once the snapshot is there.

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

/// The tables are only looked up, so their order reaches no result.
#[derive(Default)]
pub(crate) struct Playback {
    sandboxes: FxHashMap<SandboxId, Progress>,
    /// The controls that have not been answered.
    requests: FxHashMap<RequestId, (SandboxId, WorkloadId, ControlKind)>,
    snapshots: FxHashMap<SnapshotKey, Snapshot>,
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
}

#[derive(Default)]
struct Snapshot {
    /// Its id and its sandbox's origin, once it has been taken.
    taken: Option<(SnapshotId, u64)>,
    /// How many sandboxes are still to be asked for from it, and those of them that are due.
    children: u64,
    waiting: Vec<Label>,
    is_deleted: bool,
}

impl Playback {
    pub fn new(scenario: &Scenario) -> Self {
        let mut playback = Self::default();
        for (id, workload) in (0..).map(WorkloadId).zip(&scenario.workloads) {
            let sandboxes = workload.recording().filter(|it| it.is_served()).into_iter();
            let served = sandboxes.flat_map(|it| &it.sandboxes).filter_map(|it| it.served.as_ref());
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
            snapshot.waiting.extend(snapshot.taken.is_none().then_some(label));
            source = Some(snapshot.taken?);
            snapshot.children = snapshot.children.saturating_sub(1);
        }
        let origin = source.map_or(label.index, |(_, origin)| origin);
        let spec = script.served_sandbox(label.index, origin, served.create);
        let id = model.submit(Request::Create(spec, source.map(|(id, _)| id))).ok()?.sandbox()?;
        self.sandboxes.insert(
            id,
            Progress { origin, must_end: !served.is_unfinished, ..Progress::default() },
        );
        served.patience.inspect(|it| model.set_timer(model.now() + *it, Alarm::Abandon(id).into()));
        key.inspect(|key| self.delete_if_due(*key, model));
        Some(id)
    }

    pub fn open(&mut self, id: SandboxId) {
        self.sandboxes.entry(id).and_modify(|progress| progress.is_ready = true);
    }

    #[inline]
    pub fn close(&mut self, id: SandboxId) {
        if !self.sandboxes.is_empty() {
            self.sandboxes.remove(&id);
        }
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
        }
    }

    /// Takes a reply. If it is to a control, this returns the control's sandbox, and the sandboxes
    /// that have waited for its snapshot.
    pub fn answered(
        &mut self,
        request: RequestId,
        result: Result<Reply, ApiError>,
        model: &mut Connection<'_, impl Default, impl World>,
    ) -> Option<(SandboxId, Vec<Label>)> {
        let (id, workload, kind) = self.requests.remove(&request)?;
        let progress = self.sandboxes.get_mut(&id)?;
        progress.open -= 1;
        let (ControlKind::Snapshot { number, kept }, Ok(Reply::Snapshot(taken))) = (kind, result)
        else {
            return Some((id, Vec::new()));
        };
        let alarm = Alarm::Delete(workload, number);
        kept.inspect(|kept| model.set_timer(model.now() + *kept, alarm.into()));
        let snapshot = self.snapshots.entry((workload, number)).or_default();
        snapshot.taken = Some((taken, progress.origin));
        Some((id, std::mem::take(&mut snapshot.waiting)))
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

/// Returns the request that a live program's control stands for, as it is served and as it is played
/// back. E2B's pause writes a sandbox's memory to disk, so it swaps.
pub fn request_for(sandbox: SandboxId, control: ControlKind) -> Request {
    match control {
        ControlKind::Pause => Request::Pause { sandbox, swap: true },
        ControlKind::Resume => Request::Resume(sandbox),
        ControlKind::SetTimeout(ttl) => Request::SetTimeout(sandbox, ttl),
        ControlKind::Snapshot { .. } => Request::Snapshot(sandbox),
        ControlKind::Cancel(number) => Request::Cancel(CommandId { sandbox, number }),
    }
}
