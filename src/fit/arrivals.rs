//! The forms of `arrivals` that could stand for a trace's, from the simplest on.

use sandtable_model::distribution::Distribution;
use sandtable_model::recording::Recording;
use sandtable_model::units::{Span, Time};
use serde::Serialize;

use super::Keys;
use super::sample::{Sample, distance};
use super::shape::{Unit, shape};

const DAY: u64 = 86_400 * Span::SECOND.0;
/// The cycles that a trace of twice their length is tried with, each with its number of factors.
const CYCLES: [(u64, u64); 3] = [(DAY, 24), (7 * DAY, 168), (DAY, 288)];
/// The numbers of factors that a profile of the whole trace is tried with.
const FACTORS: [u64; 3] = [8, 32, 128];
/// Fewer gaps than this cannot show that they are exponential.
const FEWEST_GAPS: usize = 100;

/// What a form of arrivals keeps of the trace.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "form", rename_all = "snake_case")]
pub enum Pattern {
    /// Gaps are independent, and exponential by the test of Kolmogorov and Smirnov.
    Poisson,
    /// Gaps are drawn one by one.
    Steady,
    Bursts,
    /// The rate follows a profile, and `per_second` is its mean over the period.
    Profile {
        per_second: f64,
    },
    /// The arrivals are the trace's own.
    Recorded,
    /// A trainer asks for each batch, at this rate or at once, when it has trained on the last.
    Job {
        batch: u64,
        per_second: Option<f64>,
    },
}

#[derive(Clone)]
pub(super) struct Form {
    pub start: Span,
    /// The key `arrivals`, unless all arrive at once; or else the keys of a job.
    pub keys: Keys,
    pub pattern: Pattern,
}

/// When the sandboxes of one workload arrive.
#[derive(Clone, Copy)]
pub(super) struct Times<'a> {
    recording: &'a Recording,
    pub start: Span,
}

/// Sandboxes that arrive with no long gap between them.
pub(super) struct Crowd {
    pub start: Time,
    pub last: Time,
    pub size: u64,
}

impl Form {
    pub fn at_once(start: Span) -> Self {
        Self { start, keys: Vec::new(), pattern: Pattern::Steady }
    }

    pub fn recorded(start: Span) -> Self {
        Self::new(start, "recorded = true".into(), Pattern::Recorded)
    }

    fn new(start: Span, keys: String, pattern: Pattern) -> Self {
        Self { start, keys: vec![("arrivals", format!("{{ {keys} }}"))], pattern }
    }
}

impl<'a> Times<'a> {
    pub fn new(recording: &'a Recording, start: Span) -> Self {
        Self { recording, start }
    }

    pub fn iter(self) -> impl Iterator<Item = Time> + 'a {
        self.recording.sandboxes().map(move |sandbox| Time::ZERO + self.start + sandbox.arrival)
    }

    fn span(self) -> Span {
        self.recording.sandbox(self.recording.count() - 1).arrival
    }

    /// The length after which the trace repeats, which is one mean gap after its last arrival.
    fn period(self) -> u64 {
        self.span().0 + self.span().0 / (self.recording.count() - 1).max(1)
    }
}

/// Returns the form with independent gaps, which exists for every trace.
pub(super) fn steady(times: Times<'_>) -> Form {
    let form = |(keys, pattern)| Form::new(times.start, keys, pattern);
    independent(times.iter()).map_or(Form::at_once(times.start), form)
}

/// Yields forms with bursts, then with a daily or a weekly cycle, and then with ever finer profiles
/// of the whole trace. Each is computed on demand.
pub(super) fn patterned(times: Times<'_>) -> impl Iterator<Item = Form> {
    let (pauses, form) =
        (pauses(times), move |keys, pattern| Form::new(times.start, keys, pattern));
    let plain = pauses.clone().into_iter();
    let plain =
        plain.filter_map(move |pause| Some(form(bursts(times, pause, None)?, Pattern::Bursts)));
    let cycles = CYCLES.into_iter().filter(move |(period, _)| times.period() >= 2 * period);
    let whole = FACTORS.into_iter().map(move |count| (times.period(), count));
    let shapes =
        cycles.chain(whole).filter(move |(_, count)| *count <= 16 * times.recording.count());
    plain.chain(shapes.filter_map(move |it| Some((it, Profile::of(times.iter(), it)?))).flat_map(
        move |(shape, profile)| {
            let pauses = pauses.clone();
            (0..3 + pauses.len()).filter_map(move |base| {
                let gaps = match base {
                    0 => format!("poisson = \"{}\"", rate(profile.per_second)),
                    1 => profile.even_gaps(),
                    2 => independent(profile.flatten(times.iter()))?.0,
                    _ => {
                        return Some(form(
                            bursts(times, pauses[base - 3], Some(shape))?,
                            Pattern::Bursts,
                        ));
                    }
                };
                Some(form(format!("{gaps}, {}", profile.keys()), profile.pattern()))
            })
        },
    ))
}

/// Returns the form in which each sandbox arrives in the same one of so many `parts` as in the trace.
pub(super) fn following(times: Times<'_>, parts: u64) -> Option<Form> {
    // The first and the last arrival may lie anywhere in their parts.
    let profile =
        Profile::of(times.iter(), (times.period() + times.period() / (parts - 1), parts))?;
    // From the middle of a gap, no rounding can push an arrival over the edge of its part.
    let (part, first) = (profile.part.0, times.start.0 / profile.part.0);
    let start = first * part + (0.5e9 / profile.per_second / profile.factor(first)) as u64;
    let keys = format!("{}, {}", profile.even_gaps(), profile.keys());
    Some(Form::new(Span(start), keys, profile.pattern()))
}

/// Formats a rate as a scenario writes it, to six digits.
pub fn rate(per_second: f64) -> String {
    let places = (5 - libm::floor(libm::log10(per_second)) as i32).max(0) as usize;
    format!("{per_second:.places$}/s")
}

/// Returns candidates for the longest gap within a burst: the gap below the greatest jump among the
/// longer gaps, the mean gap, and zero.
pub(super) fn pauses(times: Times<'_>) -> Vec<Span> {
    let gaps = gaps(times.iter());
    let ratio = |pair: &&[u64]| pair[1] as f64 / pair[0] as f64;
    let leaps = gaps.values[gaps.len() / 2..].windows(2).filter(|pair| pair[0] > 0);
    let leap = leaps.max_by(|a, b| ratio(a).total_cmp(&ratio(b))).filter(|it| ratio(it) >= 2.0);
    let pauses = leap.map(|pair| pair[0]).into_iter().chain([gaps.mean().unwrap_or(0.0) as u64, 0]);
    let mut pauses: Vec<_> = pauses.map(Span).collect();
    pauses.dedup_by_key(|pause| gaps.values.partition_point(|&gap| gap <= pause.0));
    pauses
}

/// Parts the arrivals at each gap that is longer than `pause`.
pub(super) fn crowds(times: Times<'_>, pause: Span) -> impl Iterator<Item = Crowd> {
    let mut times = times.iter().peekable();
    std::iter::from_fn(move || {
        let mut crowd = times.next().map(|start| Crowd { start, last: start, size: 1 })?;
        while let Some(next) = times.next_if(|&next| next - crowd.last <= pause) {
            (crowd.last, crowd.size) = (next, crowd.size + 1);
        }
        Some(crowd)
    })
}

/// How many arrive each second within those crowds, unless each comes at once.
pub(super) fn pace(times: Times<'_>, pause: Span) -> Option<f64> {
    let add = |(followers, busy), it: Crowd| (followers + it.size - 1, busy + (it.last - it.start));
    let (followers, busy) = crowds(times, pause).fold((0, Span::ZERO), add);
    (busy > Span::ZERO).then(|| (followers as f64 / busy.seconds()).min(1e9))
}

fn gaps(times: impl Iterator<Item = Time>) -> Sample {
    let pairs = times.scan(None, |before, time| Some((before.replace(time), time)));
    Sample::new(pairs.filter_map(|(before, time)| Some((time - before?).0)))
}

/// The key for gaps that are drawn one by one. `None` if all arrive at once.
fn independent(times: impl Iterator<Item = Time>) -> Option<(String, Pattern)> {
    let gaps = gaps(times);
    let mean = gaps.mean().filter(|&mean| mean > 0.0)?;
    // The Kolmogorov-Smirnov test at 5%, with Lilliefors's bound for a mean taken from the sample.
    let noise = (1.06 / (gaps.len() as f64).sqrt()).max(0.01);
    let is_exponential = || {
        let exponential = Sample::of(&Distribution::Exponential { mean: mean as u64 }, 10_000);
        distance(&gaps, &exponential) <= noise
    };
    Some(match gaps.len() >= FEWEST_GAPS && mean >= 1.0 && is_exponential() {
        true => (format!("poisson = \"{}\"", rate(1e9 / mean)), Pattern::Poisson),
        false => (format!("every = {}", shape(&gaps, Unit::Time)?), Pattern::Steady),
    })
}

/// The keys for bursts that hold no gap longer than `pause`, perhaps with a profile of this period
/// and number of factors. `None` if there is only one burst, or hardly any.
fn bursts(times: Times<'_>, pause: Span, profile: Option<(u64, u64)>) -> Option<String> {
    let (sizes, count) =
        (Sample::new(crowds(times, pause).map(|it| it.size)), times.recording.count());
    if sizes.count < 2 || count - sizes.count < count.div_ceil(10) {
        return None;
    }
    let starts = || crowds(times, pause).map(|crowd| crowd.start);
    let (every, profile) = match profile {
        Some(shape) => {
            let profile = Profile::of(starts(), shape)?;
            (gaps(profile.flatten(starts())), format!(", {}", profile.keys()))
        }
        None => (gaps(starts()), String::new()),
    };
    let (every, size) = (shape(&every, Unit::Time)?, shape(&sizes, Unit::Count)?);
    let pace =
        pace(times, pause).map(|it| format!(", rate = \"{}\"", rate(it))).unwrap_or_default();
    Some(format!("bursts = {{ every = {every}, size = {size}{pace} }}{profile}"))
}

/// The rate in each equal part of a period, relative to the mean rate. As in a scenario, periods count
/// from time 0.
struct Profile {
    factors: Vec<f64>,
    part: Span,
    per_second: f64,
}

impl Profile {
    /// Counts `times` in the `count` parts of a `period`. Returns `None` if the parts would be shorter
    /// than a scenario allows.
    fn of(times: impl Iterator<Item = Time>, (period, count): (u64, u64)) -> Option<Self> {
        let part = Span(period.div_ceil(count).next_multiple_of(1_000));
        if part < Span::MILLISECOND {
            return None;
        }
        let (mut arrivals, mut parts) = (vec![0u64; count as usize], None);
        for number in times.map(|time| time.0 / part.0) {
            arrivals[(number % count) as usize] += 1;
            parts = Some((parts.map_or(number, |(first, _)| first), number));
        }
        // A trace of two and a half days has seen some hours three times, and the others twice.
        let (first, last) = parts?;
        let seen =
            |at: u64| ((last + count - at) / count - (first + count - 1 - at) / count).max(1);
        let is_cycle = last - first > count;
        let each = arrivals
            .iter()
            .zip(0..)
            .map(|(&n, at)| n as f64 / if is_cycle { seen(at) as f64 } else { 1.0 });
        let mean = each.clone().sum::<f64>() / count as f64;
        Some(Self {
            factors: each.map(|it| it / mean).collect(),
            part,
            per_second: mean / part.seconds(),
        })
    }

    /// The factor of the part with this number, counted from time 0.
    fn factor(&self, number: u64) -> f64 {
        self.factors[number as usize % self.factors.len()]
    }

    fn pattern(&self) -> Pattern {
        Pattern::Profile { per_second: self.per_second }
    }

    fn even_gaps(&self) -> String {
        format!("every = {}", Unit::Time.write(((1e9 / self.per_second).round() as u64).max(1)))
    }

    fn keys(&self) -> String {
        let factors: Vec<_> =
            self.factors.iter().map(|it| ((it * 1e6).round() / 1e6).to_string()).collect();
        let period = Unit::Time.write(self.part.0 * factors.len() as u64);
        format!("profile = [{}], period = {period}", factors.join(", "))
    }

    /// The times on a clock that runs at the pace of the factors, on which the rate is level.
    fn flatten(&self, times: impl Iterator<Item = Time>) -> impl Iterator<Item = Time> {
        let (part, mut passed) = (self.part.0, None);
        times.map(move |time| {
            let (number, before) = passed.get_or_insert((time.0 / part, 0.0));
            while *number < time.0 / part {
                (*before, *number) = (*before + self.factor(*number) * part as f64, *number + 1);
            }
            Time((*before + self.factor(*number) * (time.0 % part) as f64) as u64)
        })
    }
}
