//! The snapshots that clients keep, by their ids and names.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sandtable_e2b::sandboxes::{SnapshotInfo, SnapshotQuery};
use sandtable_model::ids::{Label, SnapshotId};
use sandtable_model::usage::Usage;

use super::guests::Environment;
use super::registry::ApiId;
use crate::budget::Charge;
use crate::disk::Disk;
use crate::templates::Project;

/// All that a sandbox takes over from the snapshot that it starts from.
#[derive(Clone)]
pub(super) struct Snapshot {
    pub id: SnapshotId,
    /// Its number in the trace, and the sandbox that took it.
    pub number: u32,
    /// Whether an earlier server took it, so that this trace does not have it.
    pub is_adopted: bool,
    pub label: Label,
    pub origin: u64,
    pub reserved: Usage,
    pub disk: Disk,
    pub environment: Option<Arc<Environment>>,
}

pub(super) struct Kept {
    pub snapshot: Snapshot,
    pub id: ApiId,
    pub sandbox: ApiId,
    pub name: Option<String>,
    pub _charge: Charge,
}

#[derive(Default)]
pub(super) struct Snapshots {
    kept: BTreeMap<(Project, u32), Kept>,
    /// The number of the snapshot that each id and each name stands for.
    numbers: HashMap<(Project, String), u32>,
    begun: u32,
}

impl Snapshots {
    pub fn next_number(&mut self) -> u32 {
        self.begun += 1;
        self.begun
    }

    pub fn insert(&mut self, project: Project, kept: Kept) {
        let number = kept.snapshot.number;
        self.numbers.extend(kept.words().map(|word| ((project, word), number)));
        self.kept.insert((project, number), kept);
    }

    pub fn find(&self, project: Project, id_or_name: &str) -> Option<&Kept> {
        self.kept.get(&(project, *self.numbers.get(&(project, id_or_name.into()))?))
    }

    pub fn remove(&mut self, project: Project, id_or_name: &str) -> Option<Snapshot> {
        let number = self.find(project, id_or_name)?.snapshot.number;
        let kept = self.kept.remove(&(project, number))?;
        kept.words().for_each(|word| _ = self.numbers.remove(&(project, word)));
        Some(kept.snapshot)
    }

    /// Returns a project's snapshots that a query asks for, the newest first, each with its number.
    pub fn list(
        &self,
        project: Project,
        query: &SnapshotQuery,
        after: Option<u64>,
    ) -> impl Iterator<Item = (u64, SnapshotInfo)> {
        let before = after.and_then(|it| it.try_into().ok()).unwrap_or(u32::MAX);
        let all = self.kept.range((project, 0)..(project, before)).rev();
        all.filter(|(_, kept)| {
            query.sandbox_id.as_deref().is_none_or(|id| ApiId::parse(id) == Some(kept.sandbox))
                && query.name.as_ref().is_none_or(|name| kept.words().any(|word| word == *name))
        })
        .map(|((_, number), kept)| (u64::from(*number), kept.info()))
    }
}

impl Kept {
    pub fn info(&self) -> SnapshotInfo {
        SnapshotInfo {
            snapshot_id: self.id.to_string(),
            names: self.name.iter().cloned().collect(),
        }
    }

    fn words(&self) -> impl Iterator<Item = String> {
        self.name.clone().into_iter().chain([self.id.to_string()])
    }
}
