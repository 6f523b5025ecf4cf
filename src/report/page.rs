//! What every report's page has, and the caps that keep users' text from swelling it.

use crate::error::printable;
use crate::results::Figure;
use crate::words;

/// The version of the reports' format.
const FORMAT: u32 = 1;

/// The fields of `base.html`. A report's template extends that, and has this as its field `frame`.
pub struct Frame {
    /// The kind of report, above the title.
    pub kind: &'static str,
    pub title: String,
    pub subtitle: String,
    /// How far the figures can be trusted, and what identifies them.
    pub footer: String,
}

/// A table whose first column names the rows, and whose others hold figures.
#[derive(askama::Template)]
#[template(path = "table.html", config = "src/report/askama.toml")]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Capped<Vec<String>>,
}

/// The first items of a list, and a sentence on those left out, if any are.
pub struct Capped<T> {
    pub items: Vec<T>,
    pub left_out: Option<String>,
}

impl Frame {
    pub fn version(&self) -> &'static str {
        env!("CARGO_PKG_VERSION")
    }

    pub fn format(&self) -> u32 {
        FORMAT
    }
}

impl Table {
    /// Makes a table that shows at most a hundred rows, each of which is a `noun`.
    pub fn new(
        columns: &[&str],
        rows: impl ExactSizeIterator<Item = Vec<String>>,
        noun: &str,
    ) -> Self {
        Self { columns: heads(columns), rows: Capped::new(rows, 100, noun, "") }
    }
}

pub fn heads(columns: &[&str]) -> Vec<String> {
    columns.iter().map(|column| (*column).into()).collect()
}

impl<T> Capped<T> {
    /// Keeps the first `most` items. `rest` ends the sentence "Not shown: 3 more `noun`s".
    pub fn new(all: impl ExactSizeIterator<Item = T>, most: usize, noun: &str, rest: &str) -> Self {
        let more = all.len().saturating_sub(most) as u64;
        let left_out = (more > 0).then(|| {
            format!("Not shown: {}{rest}.", words::several(more, &format!("more {noun}")))
        });
        Self { items: all.take(most).collect(), left_out }
    }
}

/// Shortens a name that a user chose, so that it fits a sentence or a table.
pub fn name(name: &str) -> String {
    printable(name, 60)
}

/// Returns the label of a figure, which may hold a name that a user chose.
pub fn label(figure: &str) -> String {
    printable(&Figure::named(figure).label, 140)
}

/// Returns the first paragraph of the scenario's opening comment.
pub fn question(about: &str) -> String {
    let lines = about.lines().map(str::trim).skip_while(|line| line.is_empty());
    printable(&lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" "), 700)
}

/// Turns a message into HTML, and sets the text between backticks as code.
pub fn message(text: &str) -> String {
    let Ok(escaped) = askama::filters::escape(text, askama::filters::Html);
    let (escaped, mut html) = (escaped.to_string(), String::new());
    let mut rest = escaped.as_str();
    while let Some((before, after)) = rest.split_once('`')
        && let Some((code, after)) = after.split_once('`')
    {
        html.extend([before, "<code>", code, "</code>"]);
        rest = after;
    }
    html + rest
}

pub fn render(template: &impl askama::Template) -> String {
    template.render().expect("writing to a string cannot fail")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_message_sets_pairs_of_backticks_as_code_and_stays_text() {
        let html = super::message("`a` <i> `<b>` it`s");
        assert_eq!(html, "<code>a</code> &#60;i&#62; <code>&#60;b&#62;</code> it`s");
    }
}
