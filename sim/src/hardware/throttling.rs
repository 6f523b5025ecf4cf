//! CPU limits, as Linux enforces `cpu.max`. A sandbox's commands run at full speed until they have
//! used up its quota, and then stand still until the period is over. A period begins when a command
//! asks to run and the last period is over.

use sandtable_model::ids::SandboxId;
use sandtable_model::resources::CpuLimit;
use sandtable_model::slots::Slots;
use sandtable_model::units::{Span, Time};

use crate::cpu::Cpu;

#[derive(Default)]
pub(super) struct Throttling {
    periods: Slots<Period>,
}

#[derive(Clone, Copy, Default)]
struct Period {
    sandbox: SandboxId,
    ends: Time,
    /// The CPU work that the rest of the quota allows.
    allowance: Span,
}

impl Throttling {
    /// Returns how much of the `wanted` work the quota allows now, how much more it would, and how
    /// long the command must wait if it allows none.
    pub fn take(
        &mut self,
        (sandbox, limit): (SandboxId, CpuLimit),
        wanted: Span,
        cpu: &Cpu,
        now: Time,
    ) -> [Span; 3] {
        let period = self.periods.fresh(sandbox);
        if period.sandbox != sandbox || period.ends <= now {
            *period =
                Period { sandbox, ends: now + limit.period, allowance: cpu.work_in(limit.quota) };
        }
        let work = wanted.min(period.allowance);
        period.allowance -= work;
        [work, period.allowance, if work == Span::ZERO { period.ends - now } else { Span::ZERO }]
    }
}
