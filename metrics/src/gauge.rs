//! Counts that rise and fall during a run: one keeps its peak, and one its integral over time.

use sandtable_model::units::Time;

/// A count and its peak. The peak is read at the end of each instant, so the order of simultaneous
/// changes does not matter.
#[derive(Clone, Copy, Default)]
pub struct Gauge {
    count: u64,
    since: Time,
    pub peak: u64,
}

impl Gauge {
    #[inline]
    pub fn change(&mut self, now: Time, by: i64) {
        if now > self.since {
            self.close_instant();
        }
        (self.count, self.since) = (self.count.wrapping_add_signed(by), now);
    }

    /// Forgets the peak so far.
    pub fn restart(&mut self, now: Time) {
        (self.peak, self.since) = (0, now);
    }

    pub fn close_instant(&mut self) {
        self.peak = self.peak.max(self.count);
    }
}

/// A count and its integral over time, in seconds.
#[derive(Clone, Copy)]
pub struct TimeIntegral {
    pub count: i64,
    since: Time,
    seconds: f64,
}

impl TimeIntegral {
    pub fn new(since: Time) -> Self {
        Self { count: 0, since, seconds: 0.0 }
    }

    pub fn change(&mut self, now: Time, by: i64) {
        *self =
            Self { count: self.count + by, since: self.since.max(now), seconds: self.seconds(now) };
    }

    pub fn seconds(&self, end: Time) -> f64 {
        self.seconds + self.count as f64 * (end - self.since).seconds()
    }
}
