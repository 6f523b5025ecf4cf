//! Refuses a simulation that cannot fit in the memory that this process may use, before it starts
//! where its scenario shows that, and otherwise before an allocation would abort it.

use sandtable_model::SandboxCounts;
use sandtable_model::limits;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;

use crate::error::Error;
use crate::scenario::backlog::least_backlog;
use crate::{memory_budget, words};

/// The least that a queued sandbox takes, and a member of a pool that boots.
const QUEUED_BYTES: u64 = 148;
const BOOTING_BYTES: u64 = 256;
/// A run with fewer sandboxes than this is too small to be worth a look at the system.
const SMALL: u64 = 1 << 15;

/// Watches the memory of one run as the number of its sandboxes grows.
pub struct SizeGuard {
    mapped_at_start: u64,
    next_look: u64,
}

impl SizeGuard {
    pub fn new(scenario: &Scenario) -> Result<Self, Error> {
        let backlog = least_backlog(scenario);
        if backlog.sandboxes >= SMALL {
            let each = if backlog.are_members { BOOTING_BYTES } else { QUEUED_BYTES };
            let available = memory_budget::available();
            let limit = if backlog.sandboxes > limits::SANDBOXES {
                Some(format!("past the limit of {}", words::count(limits::SANDBOXES)))
            } else {
                (backlog.sandboxes > available / each)
                    .then(|| format!("more than fit in {}", may_use(available)))
            };
            if let Some(limit) = limit {
                let (cause, sandboxes) = (backlog.cause, words::count(backlog.sandboxes));
                let message = format!(
                    "{cause}, so at least {sandboxes} would be alive or queued at once, {limit}"
                );
                // The tables double as they grow, so a third of the memory is what surely fits.
                return Err(Error::input(message)
                    .help(remedy((available / each / 3).min(limits::SANDBOXES))));
            }
        }
        Ok(Self { mapped_at_start: memory_budget::mapped(), next_look: SMALL })
    }

    /// Fails once the run's tables could not double again.
    pub fn check(&mut self, counts: SandboxCounts, now: Time) -> Result<(), Error> {
        if counts.peak < self.next_look {
            return Ok(());
        }
        self.next_look = counts.peak + counts.peak / 16;
        let taken = memory_budget::mapped().saturating_sub(self.mapped_at_start);
        let available = memory_budget::available();
        if available >= taken + taken / 2 {
            return Ok(());
        }
        let (at, open) = (words::seconds(now.seconds()), words::count(counts.open));
        let cause = if counts.queued > counts.open / 2 { "the queue keeps growing: " } else { "" };
        let message = format!(
            "{cause}at {at}, {open} sandboxes are alive or queued, and many more would not fit in {}",
            may_use(taken + available)
        );
        Err(Error::input(message).help(remedy(counts.peak / 2)))
    }
}

fn may_use(bytes: u64) -> String {
    format!("the {} that this run may use", words::bytes(bytes as f64))
}

fn remedy(fit: u64) -> String {
    let unit = 10u64.pow(fit.max(10).ilog10() - 1);
    format!(
        "about {} at once would fit: add nodes, slow the arrivals, lower `count` or a pool's `size`, \
         or set `scheduler.queue_timeout`",
        words::count(fit / unit * unit)
    )
}
