//! The columns that formats look for, the units they come in, and how a heading names them.

use sandtable_model::units::{Cores, Span};

/// Something that a format reads from a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Field {
    /// The name that messages and `--columns` use.
    pub(super) name: &'static str,
    /// The keys of the [`Heading`]s that name the field, without units. The preferred one comes
    /// first.
    spellings: &'static [&'static str],
    pub(super) measure: Measure,
}

/// What a field's cells hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Text,
    Count,
    /// An instant or a length of time.
    Time,
    /// CPU time. A bare `cpu` is a reservation instead, and `m` would read as either.
    Work,
    Size,
    /// A CPU reservation.
    Cpu,
}

/// A column's title, normalised so that `Duration (ms)`, `duration_ms` and `durationMs` are alike.
pub(super) struct Heading {
    pub key: String,
    /// Where in `key` each word starts.
    words: Vec<usize>,
}

impl Field {
    pub const fn new(
        name: &'static str,
        spellings: &'static [&'static str],
        measure: Measure,
    ) -> Self {
        Self { name, spellings, measure }
    }
}

impl Measure {
    /// How many nanoseconds, bytes or millionths of a core the unit `word` is.
    pub(super) fn unit(self, word: &str) -> Option<u64> {
        const SECOND: u64 = Span::SECOND.0;
        use Measure::{Cpu, Size, Time, Work};
        Some(match (self, word.to_lowercase().as_str()) {
            (Time | Work, "ns" | "nsec" | "nanos" | "nanosecond" | "nanoseconds") => 1,
            (
                Time | Work,
                "us" | "µs" | "μs" | "usec" | "micros" | "microsecond" | "microseconds",
            ) => 1_000,
            (Time | Work, "ms" | "msec" | "millis" | "millisecond" | "milliseconds") => 1_000_000,
            (Time | Work, "s" | "sec" | "secs" | "second" | "seconds") => SECOND,
            (Time, "m") | (Time | Work, "min" | "mins" | "minute" | "minutes") => 60 * SECOND,
            (Time | Work, "h" | "hr" | "hrs" | "hour" | "hours") => 3_600 * SECOND,
            (Time | Work, "d" | "day" | "days") => 86_400 * SECOND,
            (Size, "b" | "byte" | "bytes") => 1,
            (Size, "kb") => 1_000,
            (Size, "mb") => 1_000_000,
            (Size, "gb") => 1_000_000_000,
            (Size, "tb") => 1_000_000_000_000,
            (Size, "kib" | "ki") => 1 << 10,
            (Size, "mib" | "mi") => 1 << 20,
            (Size, "gib" | "gi") => 1 << 30,
            (Size, "tib" | "ti") => 1 << 40,
            (Cpu, "core" | "cores" | "vcpu" | "vcpus") => Cores::ONE.0,
            (Cpu, "m" | "milli" | "millicores") => Cores::ONE.0 / 1_000,
            _ => return None,
        })
    }
}

impl Heading {
    pub fn new(text: &str) -> Self {
        let (mut key, mut words) = (String::new(), Vec::new());
        // `%` and `/` are kept, so that `cpu %` and `cpu/s` are not taken for `cpu` and `cpu_s`.
        let kept = |c: char| c.is_alphanumeric() || matches!(c, '%' | '/');
        let mut before = ' ';
        for c in text.chars() {
            if kept(c) {
                if !kept(before) || (before.is_lowercase() && c.is_uppercase()) {
                    words.push(key.len());
                }
                key.extend(c.to_lowercase());
            }
            before = c;
        }
        Self { key, words }
    }

    /// If this heading names `field`, returns the position of the spelling and the unit that
    /// follows it.
    pub fn names(&self, field: Field) -> Option<(usize, Option<u64>)> {
        field.spellings.iter().enumerate().find_map(|(rank, spelling)| {
            let mut rest = self.key.strip_prefix(spelling)?;
            if field.measure != Measure::Text {
                for filler in ["in", "utc", "unix", "epoch"] {
                    rest = rest.strip_prefix(filler).unwrap_or(rest);
                }
            }
            // A letter is a unit only as a word of its own: `cpus` and `cpu_s` are two things.
            let ends_in_a_letter = self.words.last() == Some(&(self.key.len() - 1));
            if rest.is_empty() {
                let is_reservation = field.measure == Measure::Work && rank == 0;
                let is_work = field.measure == Measure::Cpu && ends_in_a_letter;
                return (!is_reservation && !is_work).then_some((rank, None));
            }
            let stands_out = rest.len() > 1 || ends_in_a_letter;
            field.measure.unit(rest).filter(|_| stands_out).map(|unit| (rank, Some(unit)))
        })
    }

    /// Whether one of its words begins with `start`.
    pub fn has_word(&self, start: &str) -> bool {
        self.words.iter().any(|&at| self.key[at..].starts_with(start))
    }

    /// The unit that ends a heading of any name. The longest wins, as `MiB` splits before its `B`.
    pub fn unit(&self, measure: Measure) -> Option<u64> {
        let last_words = &self.words[self.words.len().saturating_sub(2)..];
        last_words.iter().find_map(|&start| measure.unit(&self.key[start..]))
    }
}
