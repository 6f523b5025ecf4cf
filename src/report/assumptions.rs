//! The scenario's settings with where each comes from, its notes, and what it left ideal.

use crate::error::printable;
use crate::report::page::{self, Capped};
use crate::scenario::{Scenario, Setting};
use crate::words;

#[derive(askama::Template)]
#[template(path = "assumptions.html", config = "src/report/askama.toml")]
pub struct Assumptions {
    /// How many settings have each source.
    provenance: String,
    sections: Vec<(String, Vec<Line>)>,
    left_out: Option<String>,
    notes: Capped<String>,
    ideal: Vec<String>,
}

struct Line {
    key: String,
    value: String,
    source: Option<&'static str>,
    /// The rest of the label.
    remark: String,
}

const SOURCES: [&str; 3] = ["published", "measured", "assumed"];
/// This many tables of each kind are shown, so that node groups cannot crowd out the workloads.
const MOST_OF_A_KIND: usize = 12;
/// This many bytes of each kind of table are shown. Escaping for HTML may make five times as many.
const BYTES_OF_A_KIND: usize = 10_000;

impl Assumptions {
    pub fn new(scenario: &Scenario, is_real: bool) -> Self {
        let (mut sections, mut hidden, mut counts) = (Vec::new(), 0, [0; 4]);
        let all = scenario.settings();
        let kind = |heading: &str| heading.split('.').next().map(str::to_owned);
        for tables in all.chunk_by(|a, b| kind(&a.heading) == kind(&b.heading)) {
            let mut bytes = 0;
            for (number, table) in tables.iter().enumerate() {
                let mut lines = Vec::new();
                for line in table.settings.iter().map(Line::new) {
                    counts[SOURCES.iter().position(|s| Some(*s) == line.source).unwrap_or(3)] += 1;
                    bytes += line.key.len() + line.value.len() + line.remark.len();
                    if number < MOST_OF_A_KIND && bytes <= BYTES_OF_A_KIND {
                        lines.push(line);
                    } else {
                        hidden += 1;
                    }
                }
                let heading = if table.heading.is_empty() { "run" } else { &table.heading };
                sections.extend((!lines.is_empty()).then(|| (page::name(heading), lines)));
            }
        }
        let notes = scenario.notes.iter().map(|note| printable(note, 500));
        Self {
            provenance: provenance(counts),
            sections,
            left_out: (hidden > 0).then(|| {
                let more = words::several(hidden, "more setting");
                format!("Not shown: {more}, which scenario.toml has.")
            }),
            notes: Capped::new(notes, 20, "note", ""),
            ideal: scenario
                .left_ideal(is_real)
                .iter()
                .map(|sentence| printable(sentence, 500))
                .collect(),
        }
    }
}

impl Line {
    fn new(setting: &Setting) -> Self {
        let label = setting.label.as_deref().unwrap_or_default();
        let begins = |source: &&str| {
            label.get(..source.len()).is_some_and(|start| start.eq_ignore_ascii_case(source))
        };
        let source = SOURCES.into_iter().find(begins);
        let remark = label[source.map_or(0, str::len)..].trim_start_matches([':', ',', ' ']);
        Self {
            key: page::name(&setting.key),
            value: printable(&setting.value, 300),
            source,
            remark: printable(remark, 200),
        }
    }
}

/// Says where the settings come from. `counts` has one for each of [`SOURCES`], and one for none.
fn provenance(counts: [u64; 4]) -> String {
    let whole = "The run’s scenario.toml has them in full.";
    if counts[..3] == [0; 3] {
        return format!("The scenario does not say where its settings come from. {whole}");
    }
    let named = counts.into_iter().zip(SOURCES.into_iter().chain(["unlabelled"]));
    let named: Vec<_> = (named.filter(|(count, _)| *count > 0))
        .map(|(count, source)| format!("{} {source}", words::count(count)))
        .collect();
    format!("The figures are only as good as these settings: {}. {whole}", named.join(", "))
}
