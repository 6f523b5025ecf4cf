//! The small charts of the last minutes.

use sandtable_metrics::{Spread, words};

use crate::cluster::overview::{SAMPLES, Sample};

pub struct Chart {
    pub title: &'static str,
    /// The value at the top of the chart. That at the bottom is 0.
    pub top: String,
    pub lines: Vec<Line>,
}

pub struct Line {
    /// Its name and its last value.
    pub label: String,
    /// The commands of an SVG path, in a box of 100 by 100.
    pub path: String,
}

type Series<'a> = (&'a str, &'a dyn Fn(&Sample) -> Option<f64>);

impl Chart {
    pub fn all(samples: &[Sample]) -> [Self; 6] {
        let level = |title, value| Self::of(samples, title, words::number, &[("", value)]);
        let latency = |title, spread: fn(&Sample) -> Spread| {
            let series: [Series; 2] =
                [("p50", &|it| spread(it).p50), ("p99", &|it| spread(it).p99)];
            Self::of(samples, title, words::seconds, &series)
        };
        let creates: [Series; 2] =
            [("ready", &|it| Some(it.ready_per_second)), ("lost", &|it| Some(it.lost_per_second))];
        [
            Self::of(samples, "Creates a second", words::number, &creates),
            level("Queue", &|it| Some(it.queued as f64)),
            level("Sandboxes alive", &|it| Some(it.alive as f64)),
            latency("Time to ready", |it| it.time_to_ready),
            latency("Command time", |it| it.commands),
            Self::of(samples, "Speed", |it| words::number(it) + "×", &[("", &|it| Some(it.speed))]),
        ]
    }

    fn of(
        samples: &[Sample],
        title: &'static str,
        in_words: fn(f64) -> String,
        series: &[Series],
    ) -> Self {
        let values = series.iter().flat_map(|(_, value)| samples.iter().filter_map(value));
        let top = values.fold(0.0, f64::max);
        let line = |(name, value): &Series| {
            let (mut path, mut is_joined) = (String::new(), false);
            for (age, value) in samples.iter().rev().map(value).enumerate() {
                if let Some(value) = value {
                    let x = 100.0 - 100.0 * age as f64 / (SAMPLES - 1) as f64;
                    let y = 100.0 - 100.0 * value / top.max(f64::MIN_POSITIVE);
                    // A stroke of no length shows a value that has no neighbour as a dot.
                    let (to, dot) = if is_joined { ("L", "") } else { ("M", "h0") };
                    path += &format!("{to}{x:.1} {y:.1}{dot}");
                }
                is_joined = value.is_some();
            }
            let last = samples.iter().rev().find_map(value).map_or("–".into(), in_words);
            Line { label: format!("{name} {last}"), path }
        };
        let lines = series.iter().map(line).collect();
        Self { title, top: if top > 0.0 { in_words(top) } else { String::new() }, lines }
    }
}
