//! A check as Markdown for a pull request, and as JUnit XML.

use super::Check;
use super::paired::{Change, Verdict};
use crate::error::printable;
use crate::study::Standing;
use crate::words;

/// How each kind of file begins.
pub const MARKDOWN_SIGNATURE: &str = "### Sandtable: ";
pub const JUNIT_SIGNATURE: &str = "<testsuites name=\"Sandtable\"";

impl Check {
    /// Says what failed, in a phrase.
    pub fn failures(&self) -> String {
        let missed = self
            .goals
            .iter()
            .filter(|goal| !goal.met)
            .map(|goal| format!("the goal on {} is missed", goal.goal.figure));
        let moved = [Verdict::Regressed, Verdict::Changed].into_iter().filter_map(|verdict| {
            let changes = self.changes.iter().filter(|change| change.verdict == verdict);
            let figures: Vec<_> = changes.map(|change| change.figure.as_str()).collect();
            (!figures.is_empty()).then(|| format!("{} {}", figures.join(", "), verdict.words()))
        });
        missed.chain(moved).collect::<Vec<_>>().join("; ")
    }

    pub fn to_markdown(&self, name: &str) -> String {
        let seeds = words::several(self.seeds as u64, "seed");
        let mut parts = vec![format!(
            "{MARKDOWN_SIGNATURE}{} {}",
            code(name),
            if self.passed { "passed" } else { "**failed**" }
        )];
        if !self.goals.is_empty() {
            let row = |goal: &Standing| {
                let (value, figure) = (goal.value, &goal.goal.figure);
                let interval = value.low.zip(value.high).map(|ends| {
                    <[f64; 2]>::from(ends)
                        .map(|end| crate::results::figure_in_words(figure, end))
                        .join(" to ")
                });
                let verdict = if goal.met { "met" } else { "**missed**" };
                let alone = format!("{} of {}", goal.seeds_met, value.seeds);
                [
                    verdict.into(),
                    code(figure),
                    goal.goal.asks(),
                    goal.mean(),
                    interval.unwrap_or_default(),
                    alone,
                ]
            };
            let seeds = words::several(self.goals[0].value.seeds as u64, "seed");
            let share = words::percent(self.share_of_runs);
            parts.push(format!("Goals, which {share} of single runs must meet, over {seeds}:"));
            parts.push(table(
                ["", "figure", "goal", "mean", "95% interval", "seeds that meet it"],
                self.goals.iter().map(row),
            ));
        }
        if let Some(against) = &self.against {
            let row = |change: &Change| {
                let [before, after, by, interval] = change.cells();
                let verdict = change.verdict.words();
                let verdict =
                    if change.verdict.fails() { format!("**{verdict}**") } else { verdict.into() };
                [verdict, code(&change.figure), before, after, by, interval]
            };
            let tolerance = words::percent(self.tolerance);
            parts.push(format!(
                "Against {}, paired over {seeds}. A regression is \
                 significant and over {tolerance}:",
                code(against)
            ));
            let present =
                self.changes.iter().filter(|change| change.before.or(change.after).is_some());
            parts.push(table(
                ["", "figure", "before", "now", "change", "95% interval"],
                present.map(row),
            ));
        }
        parts.extend(self.warnings.iter().map(|warning| format!("> {}", prose(warning))));
        parts.join("\n\n") + "\n"
    }

    /// Writes JUnit XML, with a test case for each goal and each figure.
    pub fn to_junit(&self, name: &str) -> String {
        let goals = self.goals.iter().map(|goal| {
            let (met, seeds, asks) = (goal.seeds_met, goal.value.seeds, goal.goal.asks());
            let said = format!("{met} of {seeds} seeds meet {asks}; the mean is {}", goal.mean());
            ("goals", &goal.goal.figure, (!goal.met).then_some("failure"), said)
        });
        let changes = self.changes.iter().map(|change| {
            let [before, after, by, _] = change.cells();
            let element = match change.verdict {
                verdict if verdict.fails() => Some("failure"),
                Verdict::Absent => Some("skipped"),
                _ => None,
            };
            (
                "regressions",
                &change.figure,
                element,
                format!("{}: from {before} to {after} ({by})", change.verdict.words()),
            )
        });
        let cases: Vec<_> = goals.chain(changes).collect();
        let count = |element| cases.iter().filter(|case| case.2 == Some(element)).count();
        let (name, counts) =
            (xml(name), format!("tests=\"{}\" failures=\"{}\"", cases.len(), count("failure")));
        let mut out = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{JUNIT_SIGNATURE} {counts}>\n  <testsuite name=\"{name}\" {counts} errors=\"0\" skipped=\"{}\">\n    \
             <properties><property name=\"format\" value=\"{}\"/><property name=\"seeds\" value=\"{}\"/></properties>\n",
            count("skipped"),
            self.format,
            self.seeds
        );
        for (class, figure, element, said) in &cases {
            let body = match element {
                Some(element) => format!("<{element} message=\"{}\"/>", xml(said)),
                None => format!("<system-out>{}</system-out>", xml(said)),
            };
            out += &format!(
                "    <testcase classname=\"{name}.{class}\" name=\"{}\">{body}</testcase>\n",
                xml(figure)
            );
        }
        let warnings: Vec<_> = self.warnings.iter().map(|warning| xml(warning)).collect();
        out + &format!(
            "    <system-err>{}</system-err>\n  </testsuite>\n</testsuites>\n",
            warnings.join("\n")
        )
    }
}

impl Change {
    /// Returns the cells for the old value, the new value, the change and its interval.
    fn cells(&self) -> [String; 4] {
        let value = |value: Option<f64>| {
            value
                .map_or("none".into(), |value| crate::results::figure_in_words(&self.figure, value))
        };
        let signed = |share: f64| match share * 100.0 {
            percent if percent.abs() < 0.05 => "0.0%".into(),
            percent => format!("{percent:+.1}%"),
        };
        let by = self
            .change
            .map_or(if self.before == Some(0.0) { "from 0" } else { "–" }.into(), signed);
        let interval = self
            .low
            .zip(self.high)
            .filter(|(low, high)| low < high)
            .map(|(low, high)| format!("{} to {}", signed(low), signed(high)));
        [value(self.before), value(self.after), by, interval.unwrap_or_default()]
    }
}

impl Verdict {
    fn words(self) -> &'static str {
        ["ok", "better", "not comparable", "too noisy", "regressed", "changed", "absent"]
            [self as usize]
    }
}

/// Writes a Markdown table, padded so that it reads in a terminal too. Figures align right.
fn table(head: [&str; 6], rows: impl Iterator<Item = [String; 6]>) -> String {
    let rows: Vec<_> = [head.map(String::from)].into_iter().chain(rows).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let line = |cell: &dyn Fn(usize, usize) -> String| {
        format!(
            "| {} |",
            (0..6).map(|column| cell(column, width(column))).collect::<Vec<_>>().join(" | ")
        )
    };
    let mut lines: Vec<_> = (rows.iter())
        .map(|row| {
            line(&|column, width| {
                if column < 2 {
                    format!("{:width$}", row[column])
                } else {
                    format!("{:>width$}", row[column])
                }
            })
        })
        .collect();
    lines.insert(
        1,
        line(&|column, width| "-".repeat(width - 1) + if column < 2 { "-" } else { ":" }),
    );
    lines.join("\n")
}

/// Writes a code span, which nothing in `text` can end, and which cannot split a table's cell.
fn code(text: &str) -> String {
    format!("`{}`", printable(text, 200).replace('`', "'").replace('|', "¦"))
}

/// Writes text that Markdown leaves alone. An underscore within a word needs no escape.
fn prose(text: &str) -> String {
    let words = printable(text, 1000);
    let is_plain = |word: &str| {
        let core = word.trim_matches(['(', ')', ',', '.', ':', ';']);
        !core.starts_with(['_', '-'])
            && !core.ends_with('_')
            && !core.starts_with("www.")
            && core.chars().all(|c| c.is_alphanumeric() || "._,%/’=-".contains(c))
    };
    words
        .split(' ')
        .map(|word| if is_plain(word) { word.into() } else { code(word) })
        .collect::<Vec<_>>()
        .join(" ")
}

fn xml(text: &str) -> String {
    let text = printable(text, 1000).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
