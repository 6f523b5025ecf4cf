//! What waits for a sandbox that is booting, paused or stalled for a snapshot.

use rustc_hash::FxHashMap;

use crate::action::Completion;
use crate::api::{ExecSpec, Reply, RequestId};
use crate::ids::{CommandId, SandboxId, SnapshotId};
use crate::units::Time;

/// The table is only ever looked up, so its order reaches no result.
#[derive(Default)]
pub(super) struct Backlog(FxHashMap<SandboxId, Vec<Held>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Held {
    /// A command that has yet to touch its memory and read its bytes.
    Command(CommandId, ExecSpec),
    /// A command whose bytes have come.
    PreparedCommand(CommandId, ExecSpec),
    /// The end of a command, which came before its suspension had taken effect.
    Completion(Completion),
    /// A reply that a preemption has overtaken.
    Reply(RequestId, Reply),
    /// A request for a snapshot that has not begun, and one for a snapshot that is being taken.
    Snapshot(RequestId),
    Snapshotting {
        request: RequestId,
        snapshot: SnapshotId,
        began: Time,
    },
    Pause(RequestId),
    Resume(RequestId),
}

impl Backlog {
    pub fn push(&mut self, id: SandboxId, held: Held) {
        self.0.entry(id).or_default().push(held);
    }

    /// Takes all that waits for a sandbox, in order.
    #[inline]
    pub fn take_all(&mut self, id: SandboxId) -> Vec<Held> {
        if self.0.is_empty() { Vec::new() } else { self.0.remove(&id).unwrap_or_default() }
    }

    /// Takes what `pick` has a value for, and leaves the rest in order.
    pub fn take<T>(&mut self, id: SandboxId, pick: impl Fn(Held) -> Option<T>) -> Vec<T> {
        let (mut held, mut picked) = (self.take_all(id), Vec::new());
        held.retain(|held| pick(*held).map(|value| picked.push(value)).is_none());
        self.0.extend((!held.is_empty()).then_some((id, held)));
        picked
    }
}

impl Held {
    /// The request that is still owed a reply, unless it is a command, which stays open in its
    /// sandbox's row.
    pub fn request(self) -> Option<RequestId> {
        match self {
            Self::Command(..) | Self::PreparedCommand(..) | Self::Completion(_) => None,
            Self::Reply(request, _)
            | Self::Snapshot(request)
            | Self::Snapshotting { request, .. }
            | Self::Pause(request)
            | Self::Resume(request) => Some(request),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_one_kind_leaves_the_others_in_order() {
        let (id, mut backlog) = (SandboxId::default(), Backlog::default());
        let [a, b, c] = [1, 2, 3].map(RequestId::Control);
        [Held::Snapshot(a), Held::Pause(b), Held::Resume(c)]
            .into_iter()
            .for_each(|it| backlog.push(id, it));
        let pauses =
            backlog.take(id, |held| matches!(held, Held::Pause(_)).then(|| held.request()));
        assert_eq!(pauses, [Some(b)]);
        assert_eq!(backlog.take_all(id), [Held::Snapshot(a), Held::Resume(c)]);
        assert!(backlog.0.is_empty());
    }
}
