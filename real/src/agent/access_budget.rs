//! Encodes a sandbox's memory accesses for its guest, and keeps them within what was provisioned.

use sandtable_model::units::Bytes;
use serde::{Deserialize, Serialize};

use super::storage::{self, Storage};
use crate::access::{self, BORROW, GROW, MOUNT, READ, RESERVE, SCRATCH};
use crate::protocol::{Accesses, Provision};
use crate::{Runtime, Setup};

/// How many more bytes a sandbox may touch, and how many more of each layer it may read.
#[derive(Clone, Serialize, Deserialize)]
pub struct AccessBudget {
    pub provision: Provision,
    memory: u64,
    layers: Vec<u64>,
}

impl AccessBudget {
    pub fn new(
        provision: Provision,
        setup: &Setup,
        storage: Option<&Storage>,
    ) -> Result<Self, String> {
        let Provision { room, resident, frees_scratch, layers, .. } = &provision;
        let sizes = layers.iter().map(|mount| Some(storage?.size(mount.layer)?.0));
        let layers: Vec<_> = sizes.collect::<Option<_>>().ok_or("a layer is not in the store")?;
        if layers.len() > setup.max_layers() || *room > setup.max_touched() {
            Err("this guest cannot have so many layers, or touch so much memory".into())
        } else if *frees_scratch && setup.runtime != Runtime::Process {
            Err("a microVM cannot free what it has touched".into())
        } else {
            let memory = room.0.checked_sub(resident.0).ok_or("`resident` is over `room`")?;
            Ok(Self { memory, layers, provision })
        }
    }

    pub fn at_boot(&self) -> Vec<u64> {
        let Provision { room, resident, layers, .. } = &self.provision;
        let mounts = layers.iter().map(|mount| access::word(MOUNT, storage::seed(mount.layer)));
        words([(RESERVE, access::reserved(room.0)), (GROW, resident.0)]).chain(mounts).collect()
    }

    pub fn take(&mut self, accesses: &Accesses) -> Result<Vec<u64>, String> {
        let Accesses { growth, scratch, reads } = accesses;
        let is_read = |(left, read): (&u64, &Bytes)| read.0 <= *left;
        if growth.0.saturating_add(scratch.0) > self.memory
            || reads.len() > self.layers.len()
            || !self.layers.iter().zip(reads).all(is_read)
        {
            return Err("a command cannot touch or read more than its create provided for".into());
        }
        self.memory -= growth.0;
        self.layers.iter_mut().zip(reads).for_each(|(left, read)| *left -= read.0);
        // Scratch comes last, since what is borrowed is freed when the guest next answers.
        let kind = if self.provision.frees_scratch { BORROW } else { SCRATCH };
        let reads = (READ..).zip(reads.iter().map(|read| read.0));
        Ok(words(reads.chain([(GROW, growth.0), (kind, scratch.0)])).collect())
    }
}

fn words(access_words: impl IntoIterator<Item = (u16, u64)>) -> impl Iterator<Item = u64> {
    let needed = access_words.into_iter().filter(|(_, amount)| *amount > 0);
    needed.map(|(kind, amount)| access::word(kind, amount))
}
