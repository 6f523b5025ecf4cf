//! The memory that a command touches, as it starts and on its way up its ramp.

use super::{LARGEST, Memory, Profile};
use crate::ids::{CommandId, SandboxId};
use crate::resources::{CommandDemand, RAMP_STEPS};
use crate::units::Bytes;
use crate::world::{Context, World};

/// What a running command touches in all, and how many steps of its ramp it has behind it.
#[derive(Clone, Copy)]
pub(super) struct Scratch {
    whole: u64,
    steps: u64,
}

impl Scratch {
    fn held(self) -> u64 {
        self.whole * self.steps / RAMP_STEPS
    }
}

impl Memory {
    /// Charges a command's memory. A guest's page cache stays within `reserved`, unless that is 0.
    #[inline]
    pub fn touch(
        &mut self,
        command: CommandId,
        portion: CommandDemand,
        reserved: impl FnOnce() -> Bytes,
        cx: &mut Context<'_, impl World>,
    ) {
        let Some(profile) = self.profile(command.sandbox) else { return };
        let steps = if profile.has_ramp { 0 } else { RAMP_STEPS };
        let scratch = Scratch { whole: portion.scratch.0.min(LARGEST >> 16), steps };
        self.scratch.extend((scratch.whole > 0).then_some((command, scratch)));
        let portion = CommandDemand { scratch: Bytes(scratch.held()), ..portion };
        self.occupy(command.sandbox, portion, reserved, cx);
    }

    /// Takes a running command up one step, and returns whether it had one left.
    pub fn climb_ramp(
        &mut self,
        command: CommandId,
        reserved: impl FnOnce() -> Bytes,
        cx: &mut Context<'_, impl World>,
    ) -> bool {
        let rising = self.scratch.get_mut(&command).filter(|it| it.steps < RAMP_STEPS);
        let Some(scratch) = rising else { return false };
        let before = scratch.held();
        scratch.steps += 1;
        let more = CommandDemand { scratch: Bytes(scratch.held() - before), ..Default::default() };
        self.occupy(command.sandbox, more, reserved, cx);
        true
    }

    /// Frees the scratch memory of a command that has ended.
    pub fn free_scratch(&mut self, command: CommandId, world: &mut impl World) {
        if let Some(scratch) = self.scratch.remove(&command) {
            self.change(command.sandbox, world, |footprint| footprint.scratch -= scratch.held());
        }
    }

    #[inline]
    fn occupy(
        &mut self,
        id: SandboxId,
        portion: CommandDemand,
        reserved: impl FnOnce() -> Bytes,
        cx: &mut Context<'_, impl World>,
    ) {
        let Some(Profile { rules, reads, .. }) = self.profile(id) else { return };
        let mut fresh = 0;
        self.change(id, cx.world, |footprint| {
            footprint.own = footprint.own.saturating_add(portion.length(footprint.growth).0);
            footprint.scratch += portion.scratch.0;
            if rules.high_water {
                footprint.high_water = footprint.high_water.max(footprint.scratch);
                footprint.highest = footprint.highest.max(footprint.scratch);
            }
            let [in_use, freed, _] = footprint.parts();
            let room =
                Some(reserved().0).filter(|reserved| *reserved > 0).map_or(u64::MAX, |reserved| {
                    reserved.saturating_sub(in_use + freed + footprint.shared)
                });
            let grown = (footprint.page_cache + portion.length(reads).0).min(room);
            fresh = grown.saturating_sub(std::mem::replace(&mut footprint.page_cache, grown));
        });
        if let Some(reclaim) = rules.reclaim {
            let youngest = &mut self.generations[id][0];
            if rules.high_water {
                youngest.scratch = youngest.scratch.max(self.footprints[id].scratch);
            }
            youngest.page_cache += (fresh as f64 * reclaim.share) as u64;
            self.watch(id, reclaim, cx);
        }
    }
}
