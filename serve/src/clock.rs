//! Ties virtual time to the wall clock.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use sandtable_model::units::{Span, Time};

/// A simulation that is later than this no longer tries to catch up, since that would hurry what
/// its clients wait for.
const MOST_LAG: Duration = Duration::from_millis(250);

pub struct Clock {
    speed: f64,
    /// One moment on each of the three clocks.
    anchor: (Time, Instant, Timestamp),
    /// How late the simulation was when that was last looked at.
    pub lag: Duration,
    /// For how much wall time virtual time has stood still in all, because the simulation was late.
    pub lost: Duration,
}

impl Clock {
    /// Starts a clock that shows `now`, and goes `speed` times as fast as the wall clock.
    pub fn start(now: Time, speed: f64) -> Self {
        let anchor = (now, Instant::now(), Timestamp::now());
        Self { speed, anchor, lag: Duration::ZERO, lost: Duration::ZERO }
    }

    pub fn speed(&self) -> f64 {
        self.speed
    }

    /// Returns the virtual time that is due at a moment.
    pub fn due(&self, at: Instant) -> Time {
        self.anchor.0 + Span(((at - self.anchor.1).as_nanos() as f64 * self.speed) as u64)
    }

    /// Returns how long it takes on the wall clock from one virtual time to another.
    pub fn between(&self, from: Time, to: Time) -> Duration {
        Duration::from_nanos(((to - from).0 as f64 / self.speed) as u64)
    }

    /// Returns the date of a virtual time, to the millisecond, which every SDK keeps.
    pub fn timestamp(&self, time: Time) -> Timestamp {
        let since = (time.0 as f64 - self.anchor.0.0 as f64) / self.speed;
        let date = self.anchor.2.checked_add(SignedDuration::from_nanos(since as i64));
        date.and_then(|it| Timestamp::from_millisecond(it.as_millisecond()))
            .unwrap_or(Timestamp::MAX)
    }

    /// Notes that the simulation has `reached` a time at this moment. If it is far behind, the clock
    /// is put back to that time.
    pub fn follow(&mut self, reached: Time, at: Instant) {
        self.lag = self.between(reached, self.due(at));
        if self.lag > MOST_LAG {
            self.lost += self.lag;
            self.anchor = (reached, at, Timestamp::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_lag_is_made_up_and_a_large_one_is_lost() {
        let (mut clock, ms) = (Clock::start(Time::ZERO, 10.0), Duration::from_millis);
        let (began, virtual_s) = (clock.anchor.1, |seconds| Time(seconds * Span::SECOND.0));
        clock.follow(virtual_s(9), began + ms(1000));
        assert_eq!(
            (clock.lag, clock.lost, clock.due(began + ms(2000))),
            (ms(100), ms(0), virtual_s(20))
        );
        clock.follow(virtual_s(12), began + ms(2000));
        assert_eq!((clock.lost, clock.due(began + ms(3000))), (ms(800), virtual_s(22)));
    }
}
