//! The forms of `arrivals` that could stand for a trace's, from the simplest on.

use sandtable_model::distribution::Distribution;
use sandtable_model::units::{Span, Time};

use super::sample::{Sample, distance};
use super::shape::{Unit, shape};

/// The numbers of factors that a profile is tried with.
const FACTORS: [u64; 6] = [8, 32, 128, 512, 2_048, 8_192];

/// What a form of arrivals keeps beyond the distribution of gaps.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Steady,
    Bursts,
    /// The rate follows a profile, and `per_second` is its mean over the period.
    Profile {
        per_second: f64,
    },
}

pub(super) struct Form {
    /// The value of `arrivals`. `None` if all arrive at once.
    pub text: Option<String>,
    pub pattern: Pattern,
}

/// Returns the form with independent gaps, which exists for every trace.
pub(super) fn steady(times: &[Time]) -> Form {
    Form { text: independent(times).map(|keys| format!("{{ {keys} }}")), pattern: Pattern::Steady }
}

/// Yields forms with bursts, and then with ever finer profiles of the rate. Each is computed on
/// demand.
pub(super) fn patterned(times: &[Time]) -> impl Iterator<Item = Form> {
    let pauses = pauses(times);
    let plain = pauses.clone().into_iter().filter_map(move |pause| {
        let text = Some(format!("{{ {} }}", bursts(times, pause, None)?));
        Some(Form { text, pattern: Pattern::Bursts })
    });
    let counts = FACTORS.into_iter().filter(move |&count| count <= 16 * times.len() as u64);
    let profiles = counts.filter_map(move |count| Profile::of(times, count));
    plain.chain(profiles.flat_map(move |profile| {
        let (count, pauses) = (profile.counts.len() as u64, pauses.clone());
        let per_second = times.len() as f64 / profile.period().seconds();
        // The finest profiles follow the trace so closely that the gaps beneath them hardly matter.
        let bases = if count > 512 { 2 } else { 3 + pauses.len() };
        (0..bases).filter_map(move |base| {
            let gaps = match base {
                0 => format!("poisson = \"{}\"", rate(per_second)),
                1 => format!("every = {}", Unit::Time.write(profile.period().0 / profile.total)),
                2 => independent(&profile.flatten(times))?,
                _ => {
                    let text = format!("{{ {} }}", bursts(times, pauses[base - 3], Some(count))?);
                    return Some(Form { text: Some(text), pattern: Pattern::Bursts });
                }
            };
            let text = Some(format!("{{ {gaps}, {} }}", profile.keys()));
            Some(Form { text, pattern: Pattern::Profile { per_second } })
        })
    }))
}

/// Formats a rate as a scenario writes it, to six digits.
pub fn rate(per_second: f64) -> String {
    let places = (5 - libm::floor(libm::log10(per_second)) as i32).max(0) as usize;
    format!("{per_second:.places$}/s")
}

pub(super) fn gaps(times: &[Time]) -> impl Iterator<Item = u64> {
    times.windows(2).map(|pair| (pair[1] - pair[0]).0)
}

/// The key for gaps that are drawn one by one. `None` if all arrive at once.
fn independent(times: &[Time]) -> Option<String> {
    let gaps = Sample::new(gaps(times));
    let mean = gaps.mean().filter(|&mean| mean > 0.0)?;
    // The Kolmogorov-Smirnov test at 5%, with Lilliefors's bound for a mean taken from the sample.
    let noise = (1.06 / (gaps.len() as f64).sqrt()).max(0.01);
    let is_exponential = || {
        let exponential = Sample::of(&Distribution::Exponential { mean: mean as u64 }, 10_000);
        distance(&gaps, &exponential) <= noise
    };
    Some(match gaps.len() >= 30 && mean >= 1.0 && is_exponential() {
        true => format!("poisson = \"{}\"", rate(1e9 / mean)),
        false => format!("every = {}", shape(&gaps, Unit::Time)?),
    })
}

/// Returns candidates for the longest gap within a burst: the gap below the greatest jump among the
/// longer gaps, the mean gap, and zero.
fn pauses(times: &[Time]) -> Vec<Span> {
    let gaps = Sample::new(gaps(times));
    let ratio = |pair: &&[u64]| pair[1] as f64 / pair[0] as f64;
    let leaps = gaps.values[gaps.len() / 2..].windows(2).filter(|pair| pair[0] > 0);
    let leap = leaps.max_by(|a, b| ratio(a).total_cmp(&ratio(b))).filter(|it| ratio(it) >= 2.0);
    let pauses = leap.map(|pair| pair[0]).into_iter().chain([gaps.mean().unwrap_or(0.0) as u64, 0]);
    let mut pauses: Vec<_> = pauses.map(Span).collect();
    pauses.dedup_by_key(|pause| gaps.values.partition_point(|&gap| gap <= pause.0));
    pauses
}

/// The keys for bursts that hold no gap longer than `pause`, perhaps with a profile of so many
/// `factors`. `None` if there is only one burst, or hardly any.
fn bursts(times: &[Time], pause: Span, factors: Option<u64>) -> Option<String> {
    let (mut starts, mut sizes, mut busy) = (Vec::new(), Vec::new(), Span::ZERO);
    for burst in times.chunk_by(|&a, &b| b - a <= pause) {
        starts.push(burst[0]);
        sizes.push(burst.len() as u64);
        busy += burst[burst.len() - 1] - burst[0];
    }
    let followers = times.len() - starts.len();
    if starts.len() < 2 || followers < times.len().div_ceil(10) {
        return None;
    }
    let mut profile = String::new();
    if let Some(count) = factors {
        let of_starts = Profile::of(&starts, count)?;
        (starts, profile) = (of_starts.flatten(&starts), format!(", {}", of_starts.keys()));
    }
    let every = shape(&Sample::new(gaps(&starts)), Unit::Time)?;
    let size = shape(&Sample::new(sizes), Unit::Count)?;
    let pace = match busy {
        Span::ZERO => String::new(),
        busy => format!(", rate = \"{}\"", rate(followers as f64 / busy.seconds())),
    };
    Some(format!("bursts = {{ every = {every}, size = {size}{pace} }}{profile}"))
}

/// How many arrivals fall in each equal part of a period. As in a scenario, periods count from time 0.
struct Profile {
    counts: Vec<u64>,
    part: Span,
    total: u64,
}

impl Profile {
    /// Counts `times` in `count` parts. Returns `None` if the parts would be shorter than a
    /// scenario allows.
    fn of(times: &[Time], count: u64) -> Option<Self> {
        let span = *times.last()? - times[0];
        // The trace repeats one mean gap after its last arrival.
        let period = span.0 + span.0 / (times.len() as u64 - 1).max(1);
        let part = Span(period.div_ceil(count).next_multiple_of(1_000));
        if part < Span::MILLISECOND {
            return None;
        }
        let mut counts = vec![0; count as usize];
        times.iter().for_each(|time| counts[(time.0 / part.0 % count) as usize] += 1);
        Some(Self { counts, part, total: times.len() as u64 })
    }

    fn period(&self) -> Span {
        Span(self.part.0 * self.counts.len() as u64)
    }

    /// Returns each part's rate relative to the mean rate.
    fn factors(&self) -> impl Iterator<Item = f64> {
        self.counts.iter().map(|&count| count as f64 * self.counts.len() as f64 / self.total as f64)
    }

    fn keys(&self) -> String {
        let factors: Vec<_> =
            self.factors().map(|it| ((it * 1e4).round() / 1e4).to_string()).collect();
        format!(
            "profile = [{}], period = {}",
            factors.join(", "),
            Unit::Time.write(self.period().0)
        )
    }

    /// The times on a clock that runs at the pace of the factors, on which the rate is level.
    fn flatten(&self, times: &[Time]) -> Vec<Time> {
        let factors: Vec<_> = self.factors().collect();
        let (mut index, mut before) = (times[0].0 / self.part.0, 0.0);
        let factor = |index: u64| factors[index as usize % factors.len()];
        let flat = |time: &Time| {
            while index < time.0 / self.part.0 {
                (before, index) = (before + factor(index) * self.part.0 as f64, index + 1);
            }
            Time((before + factor(index) * (time.0 % self.part.0) as f64) as u64)
        };
        times.iter().map(flat).collect()
    }
}
