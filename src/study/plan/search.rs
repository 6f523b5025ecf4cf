//! Chooses the value to try next. The choice depends only on the verdicts so far, so spare threads
//! can run ahead for either outcome without changing the result.

use std::collections::BTreeMap;

use serde::Serialize;

use super::knob::Knob;
use super::plateau::ALIKE;
use crate::study::LIGHT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Met,
    /// Too many seeds missed to show the share of runs, and too few to refute it. It counts as not met.
    Unsure,
    Missed,
    /// A run reached one of the simulator's limits.
    Refused,
}

/// What the search needs to know of a value that was tried.
#[derive(Clone, Copy, Debug)]
pub struct Finding {
    pub verdict: Verdict,
    /// Whether it had enough seeds for the stated confidence.
    pub is_settled: bool,
    /// The shortfall of the goal that stands worst, and which goal that is.
    pub shortfall: f64,
    pub worst_goal: usize,
    /// The sandboxes and commands in one run, which measure the cost of simulating it.
    pub effort: u64,
    /// The most sandboxes that were alive at once in any of its runs.
    pub peak_alive: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub notch: i64,
    pub thoroughly: bool,
}

pub type Findings = BTreeMap<i64, Finding>;

/// Ranges around the answer that must each hold a point, as a start, a value to try and an end. The
/// points draw the curve and reveal one that is not monotone. Only short runs use the later ranges.
const SURVEY: [[f64; 3]; 8] = [
    [0.85, 0.9, 0.97],
    [1.04, 1.1, 1.18],
    [0.65, 0.75, 0.85],
    [1.18, 1.25, 1.6],
    [0.4, 0.5, 0.65],
    [1.6, 2.0, 2.8],
    [0.15, 0.25, 0.4],
    [2.8, 4.0, 7.0],
];

impl Verdict {
    pub fn words(self) -> &'static str {
        ["met", "in doubt", "missed", "past a limit"][self as usize]
    }
}

/// Returns the lowest notch that meets the goals.
pub fn answer(findings: &Findings) -> Option<i64> {
    findings.iter().find(|(_, finding)| finding.verdict == Verdict::Met).map(|(notch, _)| *notch)
}

/// Returns the notch to try next, or `None` once the search is over.
pub fn next(knob: &Knob, findings: &Findings) -> Option<Step> {
    let look = |notch| Step { notch, thoroughly: false };
    let Some(start) = findings.get(&knob.start) else { return Some(look(knob.start)) };
    let search = Search { knob, findings, start };
    let Some(best) = answer(findings) else {
        return search
            .outward(true)
            .or_else(|| search.backward())
            .or_else(|| search.between())
            .map(look);
    };
    let nearer = match findings.range(..best).next_back() {
        Some((&below, _)) => (best - below > 1).then(|| i64::midpoint(below, best)),
        None => search.outward(false),
    };
    let confirm = (!findings[&best].is_settled).then_some(Step { notch: best, thoroughly: true });
    nearer.map(look).or(confirm).or_else(|| search.survey(best).map(look))
}

struct Search<'a> {
    knob: &'a Knob,
    findings: &'a Findings,
    start: &'a Finding,
}

impl Search<'_> {
    /// Returns a notch beyond all that were tried. Strides grow with the distance from the start.
    fn outward(&self, generous: bool) -> Option<i64> {
        let (&end, finding) = if generous {
            self.findings.last_key_value()
        } else {
            self.findings.first_key_value()
        }?;
        let ratio = self.knob.ratio(end, self.knob.start);
        // Where more of a whole number has changed nothing, a little more is not worth a run.
        let is_flat = |before: &&Finding| {
            (1.0 / ALIKE..=ALIKE).contains(&(before.shortfall / finding.shortfall))
        };
        let flat = self.findings.values().rev().skip(1).take_while(is_flat).count();
        let flat = if generous && self.knob.is_stepped() { flat } else { 0 };
        // With two nodes for each sandbox, and the figures level, more nodes would only stand empty.
        let counts_nodes = self.knob.path[0] == "nodes" && self.knob.key.ends_with(".count");
        if flat > 1
            && counts_nodes
            && self.knob.at(end).number > 2.0 * finding.peak_alive as f64
            && finding.peak_alive > 0
        {
            return None;
        }
        let stride = match ratio.max(1.0 / ratio) {
            // More of the work would make a run much longer, but more nodes do not.
            _ if flat > 1 && self.knob.path[0] == "nodes" => 32.0,
            _ if flat > 0 => 4.0,
            ..1.1 => 1.125,
            ..1.4 => 1.25,
            ..2.0 => 1.5,
            ..4.0 => 2.0,
            _ => 4.0,
        };
        // Where the key makes more work, and the goals never notice, the runs would grow without end.
        let is_vast =
            !self.knob.is_ranged && finding.effort > (8 * self.start.effort).max(2 * LIGHT);
        let notch = self.knob.scaled(end, if generous { stride } else { 1.0 / stride });
        (notch != end && !is_vast && finding.verdict != Verdict::Refused).then_some(notch)
    }

    /// Tries less generous values when more generous ones did not help, for as long as that does no
    /// harm.
    fn backward(&self) -> Option<i64> {
        let mut lowest = self.findings.iter();
        let ((&end, finding), next) = (lowest.next()?, lowest.next());
        let is_worse = next.is_some_and(|(_, next)| finding.shortfall > next.shortfall * 1.02);
        let goes_on =
            end == self.knob.start || !is_worse && self.knob.ratio(self.knob.start, end) < 50.0;
        goes_on.then(|| self.outward(false))?
    }

    /// Looks between a value that misses one goal and a value that misses another.
    fn between(&self) -> Option<i64> {
        let missed =
            || self.findings.iter().filter(|(_, finding)| finding.verdict == Verdict::Missed);
        let pairs =
            missed().zip(missed().skip(1)).filter(|((_, a), (_, b))| a.worst_goal != b.worst_goal);
        let wide = pairs.filter(|((low, _), (high, _))| self.knob.ratio(**high, **low) > 1.02);
        let mut middles = wide.map(|((low, _), (high, _))| i64::midpoint(*low, *high));
        middles
            .find(|middle| !self.findings.contains_key(middle))
            .filter(|_| self.findings.len() < 60)
    }

    fn survey(&self, best: i64) -> Option<i64> {
        let stretches = &SURVEY[..if self.findings[&best].effort < LIGHT { 8 } else { 4 }];
        let is_empty = |[from, _, to]: &&[f64; 3]| {
            !self.findings.keys().any(|notch| (*from..*to).contains(&self.knob.ratio(*notch, best)))
        };
        let mut notches =
            stretches.iter().filter(is_empty).map(|[_, at, _]| self.knob.scaled(best, *at));
        notches.find(|notch| !self.findings.contains_key(notch))
    }
}
