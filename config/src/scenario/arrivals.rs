//! Declares and reads the `arrivals` of a workload or a job.

use std::sync::Arc;

use sandtable_model::distribution::Distribution;
use sandtable_model::limits::SANDBOXES;
use sandtable_model::recording::Recording;
use sandtable_model::scenario::Arrivals;
use sandtable_model::scenario::options::Profile;
use sandtable_model::units::Span;

use super::declare::Key;
use super::declare::values::*;
use super::quantity;
use crate::error::Error;

/// The ways to write `arrivals`. A table holds the keys of just one.
pub const FORMS: [&[&str]; 5] =
    [&["every"], &["poisson"], &["bursts"], &["recorded"], &["closed", "retry"]];

crate::keys! {
    /// # Arrivals
    /// Give one of the first five keys.
    pub struct ArrivalKeys {
        /// Arrivals are this far apart, from `start` on.
        every: Option<Drawn<TimeSpan>> => "",
        /// Gaps are exponential, at this rate.
        poisson: Option<Rate> => "",
        /// Arrivals come in bursts, from `start` on.
        bursts: Option<BurstKeys> => "",
        /// With `true`, arrivals are those of the trace in `draw_from`, round after round.
        recorded: Option<bool> => "",
        /// This many clients each ask again when their sandbox ends.
        closed: Option<Whole<1, SANDBOXES>> => "",
        /// A `closed` client waits this long after a rejection.
        retry: Drawn<TimeSpan> = "1s",
        /// Each factor scales the rate for an equal part of `period`.
        profile: OrFalse<OneOrMany<RateFactor>> = false,
        /// The profile repeats this often.
        period: PositiveSpan = "1d",
    }

    pub struct BurstKeys {
        /// Bursts begin this far apart.
        every: Drawn<TimeSpan>,
        /// A burst has this many arrivals.
        size: DrawnCount<1, { u64::MAX }>,
        /// They come at this rate.
        rate: Option<Rate> => "at once",
    }
}

crate::quantities! {
    /// Arrivals a second.
    Rate(f64), "rate": |text| {
        let rate = positive(quantity::rate(text)?)?;
        require(rate, |rate| *rate <= 1e9, "is over the limit of one a nanosecond")
    };
    RateFactor(f64), "number": |text| within(quantity::number(text)?, 0.0..=1e6);
}

/// Reads the `arrivals` of the table `owner`. Without any, everything arrives at once.
pub fn read(
    keys: Option<&ArrivalKeys>,
    owner: &Key<'_>,
    drawn_from: Option<&Arc<Recording>>,
) -> Result<(Arrivals, Option<Profile>), Error> {
    let Some(keys) = keys else { return Ok((Arrivals::Every(Distribution::default()), None)) };
    let key = owner.at("arrivals");
    key.check_form(&FORMS)?;
    let arrivals = if let Some(every) = &keys.every {
        Arrivals::Every(every.get())
    } else if let Some(Rate(per_second)) = keys.poisson {
        Arrivals::Poisson { per_second }
    } else if let Some(BurstKeys { every, size, rate }) = &keys.bursts {
        Arrivals::Bursts { every: every.get(), size: size.get(), per_second: rate.map(|it| it.0) }
    } else if let Some(is_on) = keys.recorded {
        let error = || key.at("recorded").error("must be `true`, in a workload with `draw_from`");
        Arrivals::Recorded(drawn_from.filter(|_| is_on).ok_or_else(error)?.clone())
    } else {
        let clients = keys.closed.ok_or_else(|| key.error("needs `closed`"))?.0;
        Arrivals::Closed { clients, retry: keys.retry.get() }
    };
    let Some(factors) = keys.profile.get() else {
        let stray = key.get("period").filter(|_| !key.has("profile"));
        return stray.map_or(Ok((arrivals, None)), |period| Err(period.error("needs a `profile`")));
    };
    let factors: Vec<_> = factors.all().iter().map(|factor| factor.0).collect();
    let stretch = Span(keys.period.0.0 / factors.len().max(1) as u64);
    let problem = if keys.closed.is_some() {
        "cannot stand beside `closed`, which has no rate"
    } else if !factors.iter().any(|factor| *factor > 0.0) {
        "needs a factor above 0"
    } else if stretch < Span::MILLISECOND {
        "leaves under 1ms of its `period` for each factor"
    } else {
        return Ok((arrivals, Some(Profile::new(factors, stretch))));
    };
    Err(key.at("profile").error(problem))
}
