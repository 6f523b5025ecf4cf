//! Refuses a workload that would never end, would stop the clock, or is sure to pass a limit.
//! A run checks the limits too, so these checks only save the user from waiting for that.

use sandtable_model::distribution::Distribution;
use sandtable_model::limits;
use sandtable_model::scenario::{Arrivals, Backend, Cost, Workload};
use sandtable_model::units::Span;

use super::backlog::mean;
use super::declare::Key;
use crate::error::Error;

/// A run with fewer events than this finds the time limit by itself within about a second.
const MANY: f64 = 1e6;

pub fn check(
    workload: &Workload,
    backend: &Backend,
    duration: Option<Span>,
    key: &Key<'_>,
) -> Result<(), Error> {
    let error = |name: &str, problem: &str| key.at(name).error(problem);
    let Workload { arrivals, count, think, exec, .. } = workload;
    if *count == Some(0) {
        return Ok(());
    }
    let is_driven = workload.options.job.is_some() || workload.options.verifies.is_some();
    let unbounded = count.is_none() && !is_driven && !matches!(arrivals, Arrivals::Trace(_));
    if unbounded && (duration.is_none() || !key.has("arrivals")) {
        let problem = match key.has("arrivals") {
            true => "never ends: it needs a `count`, or the scenario a `duration`",
            false => "needs a `count`, or else `arrivals` and a `duration`",
        };
        return Err(key.error(problem));
    }
    // `dispatch` is not paid while a core is idle.
    let always_paid = Cost { dispatch: Distribution::default(), ..backend.exec.clone() };
    // A shell command takes time, and the simulator refuses one that it has no cost for.
    let is_uncosted = !workload.commands.texts.is_empty() && !workload.commands.are_costed;
    if workload.repeats_instant_steps() && always_paid.is_zero() && !is_uncosted {
        let problem =
            "repeats until the lifetime is over but takes no time, so time could never pass";
        return Err(
            error("exec", problem).help("give it `steps`, a `think`, or a command of some length")
        );
    }
    let at_once = match arrivals {
        _ if is_driven => 1,
        Arrivals::Every(every) | Arrivals::Bursts { every, .. } if every.is_zero() => u64::MAX,
        Arrivals::Recorded(trace) if trace.gap_after(trace.count() - 1) == Span::ZERO => u64::MAX,
        Arrivals::Bursts { size, per_second: None, .. } => size.smallest(),
        _ => 1,
    };
    if at_once.min(count.unwrap_or(u64::MAX)) > limits::SANDBOXES {
        let problem =
            "asks at one instant for more than the limit of 50 million sandboxes alive or queued";
        return Err(error(if unbounded { "arrivals" } else { "count" }, problem));
    }
    if duration.is_some() {
        return Ok(());
    }
    let too_long =
        |times: f64, each: f64| times > MANY && times * each > 1.05 * Span::LIMIT.0 as f64;
    let gap = match arrivals {
        Arrivals::Every(every) => mean(every),
        Arrivals::Poisson { per_second } => 1e9 / per_second,
        Arrivals::Bursts { every, size, .. } => mean(every) / size.largest().max(1) as f64,
        Arrivals::Recorded(trace) => trace.gap_after(trace.count() - 1).0 as f64,
        Arrivals::Closed { .. } | Arrivals::Trace(_) => 0.0,
    };
    let factors = workload.options.profile.iter().flat_map(|profile| profile.factors());
    let gap = gap / factors.copied().reduce(f64::max).unwrap_or(1.0);
    let cut_short = workload.ttl.is_some() || workload.idle_timeout.is_some();
    let steps = workload.steps.as_ref().filter(|_| !cut_short).map_or(0.0, mean);
    let problem = "takes the run past the limit of 100 years of simulated time";
    if too_long(count.unwrap_or(0) as f64, gap) {
        Err(error("count", problem))
    } else if too_long(steps, mean(think) + mean(&exec.wait)) {
        Err(error("steps", problem))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::scenario::Layers;

    #[test]
    fn a_profile_counts_towards_how_long_the_arrivals_take() {
        // Two million at one an hour take 228 years.
        let resolve = |factor: u32| {
            let arrivals = format!("{{ poisson = '1/h', profile = [{factor}] }}");
            let workload = format!("workloads.w = {{ count = 2e6, arrivals = {arrivals} }}");
            Layers::from_text(&format!("nodes.n.cores = 1\n{workload}"))?.resolve()
        };
        assert!(resolve(2).unwrap_err().to_string().contains("100 years"));
        assert!(resolve(3).is_ok());
    }
}
