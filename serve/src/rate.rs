//! Limits a rate of requests without a lock, by the generic cell rate algorithm.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

const SECOND: u64 = 1_000_000_000;

/// Admits so many requests a second, and one second's worth at once.
#[derive(Debug)]
pub struct RateLimit {
    pub per_second: NonZeroU32,
    /// When the admitted requests would all have come, at an even pace, in nanoseconds.
    due: AtomicU64,
}

impl RateLimit {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { per_second, due: AtomicU64::new(0) }
    }

    /// Counts a request that comes `now`, unless it is over the limit. One that is would be
    /// admitted within a second.
    pub fn admits(&self, now: Duration) -> bool {
        let (now, gap) = (now.as_nanos() as u64, SECOND / u64::from(self.per_second.get()));
        let next = |due: u64| Some(due.max(now) + gap).filter(|due| *due <= now + SECOND);
        self.due.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_one_second_of_requests_and_refusals_cost_nothing() {
        let limit = RateLimit::new(NonZeroU32::new(100).expect("it is not 0"));
        let admitted = |ms| (0..500).filter(|_| limit.admits(Duration::from_millis(ms))).count();
        assert_eq!([0, 0, 250, 1250, 60_000].map(admitted), [100, 0, 25, 100, 100]);
    }
}
