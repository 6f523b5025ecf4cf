//! Finds the least generous value past which nothing improves, for a plan that has no answer.

use super::search::{Step, Verdict};
use super::trials::Trials;
use crate::error::Error;
use crate::study::standing::shortfall;
use crate::study::{LIGHT, Reliability};

/// The value that a plan with no answer reports on.
#[derive(Clone, Copy)]
pub struct Closest {
    pub notch: i64,
    /// Whether more generous values were tried, and did no better. Otherwise it is just the best.
    pub is_plateau: bool,
}

/// Figures that differ by less than this factor do equally well.
pub const ALIKE: f64 = 1.002;
/// If the most generous value is this many times worse than the best, generosity does harm.
const HARMFUL: f64 = 1.05;
/// A shortfall with no bound counts as this, so that sums of shortfalls can be compared.
const UNBOUNDED: f64 = 1e15;

/// Finds the value, and judges it with enough seeds to say how often its runs meet the goals.
pub fn closest(trials: &mut Trials<'_>) -> Result<Closest, Error> {
    let closest = find(trials)?;
    let step = Step { notch: closest.notch, thoroughly: true };
    let point = trials.judge(step, 0)?;
    // No other value does better, so only more seeds can remove a doubt here.
    if point.verdict != Verdict::Met && point.seeds_met().0 > 0 {
        let (tried, usual) = (point.runs.len(), Reliability::seeds_needed(trials.test.share, 0));
        let is_unsure = trials.judge(step, tried.max(usual))?.verdict == Verdict::Unsure;
        if is_unsure && trials.allow_all_seeds() {
            trials.judge(step, tried.max(usual))?;
        }
    }
    Ok(closest)
}

fn find(trials: &mut Trials<'_>) -> Result<Closest, Error> {
    let ran = trials.points.values().filter(|point| point.verdict != Verdict::Refused);
    let notches: Vec<_> = ran.map(|point| point.notch).collect();
    // Every value is measured with the same seeds: some that even the most generous value missed.
    let end = notches[notches.len() - 1];
    let mut seeds = trials.points[&end].missed();
    seeds.truncate(2);
    let levels = notches.iter().map(|notch| level(trials, *notch, &seeds));
    let levels = levels.collect::<Result<Vec<_>, _>>()?;
    let best =
        (0..levels.len()).fold(0, |best, at| if levels[at] < levels[best] { at } else { best });
    // The ups and downs beyond the best value are chance, as when other nodes are drawn.
    let ceiling = levels[best..].iter().copied().fold(0.0, f64::max);
    if ceiling > levels[best] * HARMFUL {
        return Ok(Closest { notch: notches[best], is_plateau: false });
    }
    let is_level = |level: f64| level <= ceiling * ALIKE;
    let first = levels.iter().position(|level| is_level(*level)).unwrap_or(best);
    if notches[first] == end {
        return Ok(Closest { notch: end, is_plateau: false });
    }
    let range = [notches[first.saturating_sub(1)], notches[first]];
    let rough = bisect(range, |notch| Ok(is_level(level(trials, notch, &seeds)?)))?;

    // Two seeds may happen not to feel a small shortage, so more are held against a roomy value.
    let count = (4 * LIGHT / trials.points[&end].effort().max(1)).clamp(4, 16) as usize;
    let seeds: Vec<_> = (0..count.min(trials.test.most_seeds)).collect();
    let roomy = trials.knob.scaled(rough, 2.0).min(end);
    let ceiling = level(trials, roomy, &seeds)?;
    let mut is_level = |notch| Ok(level(trials, notch, &seeds)? <= ceiling * ALIKE);
    let (mut worse, mut notch) = (rough, rough);
    while !is_level(notch)? {
        (worse, notch) = (notch, roomy.min(2 * notch - rough + 1));
    }
    let notch = bisect([worse, notch], is_level)?;
    Ok(Closest { notch, is_plateau: notch < end })
}

/// Returns the lowest notch above `worse` that does as well as the notch `level`.
fn bisect(
    [mut worse, mut level]: [i64; 2],
    mut is_level: impl FnMut(i64) -> Result<bool, Error>,
) -> Result<i64, Error> {
    while level - worse > 1 {
        let middle = i64::midpoint(worse, level);
        *if is_level(middle)? { &mut level } else { &mut worse } = middle;
    }
    Ok(level)
}

/// Measures how far these seeds are from their goals: 1 for each seed, plus the excess of each goal
/// that it misses. In a sum, a goal that no value meets cannot hide one that a better value would.
fn level(trials: &mut Trials<'_>, notch: i64, seeds: &[usize]) -> Result<f64, Error> {
    let mut level = seeds.len() as f64;
    for run in trials.runs(notch, seeds)? {
        let Ok(run) = run else { return Ok(f64::INFINITY) };
        let shortfalls = run.summary.goals.iter().map(|it| shortfall(&it.goal, it.value));
        level += shortfalls.map(|it| it.clamp(1.0, UNBOUNDED) - 1.0).sum::<f64>();
    }
    Ok(level)
}
