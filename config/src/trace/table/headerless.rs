//! Tables with no header: formats that fix their columns, and files whose columns `--columns` numbers.

use super::header::Header;
use super::lines::Lines;
use super::record::{Record, Separator, Splitter, trim};
use super::rows::Form;
use super::search::Search;
use super::{Layout, Positions};
use crate::decimal::Decimal;
use crate::error::Error;
use crate::trace::Options;

/// The comma comes late, since it may be a decimal mark between the others.
const MARKS: [u8; 5] = [b'\t', b';', b'|', b',', Separator::BLANKS];
/// How many lines may lie above the first sound row, comments aside.
const MOST_TITLES: usize = 50;
const MOST_LINES: u64 = 10_000;

/// Returns the header that the rows imply, and whether only comments lie above them.
pub(super) fn find(search: &mut Search<'_>) -> Result<Option<(Header, bool)>, Error> {
    let mut lines = Lines::open(search.source)?;
    let mut splitters = MARKS.map(|mark| Splitter::new(mark, true));
    let (mut record, mut titles) = (Record::default(), 0);
    // For each mark, the first line that looks like a row, and the widest title above that.
    let (mut first_rows, mut widest) = ([None; MARKS.len()], [0; MARKS.len()]);
    while titles <= MOST_TITLES && lines.number < MOST_LINES && lines.advance()? {
        for (at, splitter) in splitters.iter_mut().enumerate() {
            let separator = splitter.separator;
            splitter.start(&lines, &mut record);
            if record.is_blank_or_comment() {
                continue;
            }
            let is_number = |cell: &&str| Decimal::parse(trim(cell)).is_some();
            if record.cells().filter(is_number).nth(2).is_some() {
                first_rows[at].get_or_insert(record.line);
            }
            // A faulty first row is a row all the same, and must not pass for a title.
            let form = Form::Text { separator, below: first_rows[at].unwrap_or(record.line) - 1 };
            if let Some(header) = header(search, &record, &form, widest[at]) {
                return Ok(Some((header, titles == 0)));
            }
            widest[at] =
                if first_rows[at].is_some() { widest[at] } else { record.len().max(widest[at]) };
        }
        // The last mark was the blanks, under which `;` begins a comment too.
        titles += usize::from(!record.is_blank_or_comment());
    }
    Ok(None)
}

/// Returns the header under which `record` is a valid row, if there is one.
fn header(
    search: &mut Search<'_>,
    record: &Record,
    form: &Form,
    title_width: usize,
) -> Option<Header> {
    let made_of = |titles: &[&str]| {
        let numbered: Vec<_> =
            (titles.len()..record.len()).map(|at| format!("#{}", at + 1)).collect();
        let mut header = Record::default();
        header.fill(record.line, titles.iter().copied().chain(numbered.iter().map(String::as_str)));
        header
    };
    let header = if let Some(numbers) = numbers(search.options) {
        let has_digit =
            |&number: &usize| record.cell(number - 1).contains(|c: char| c.is_ascii_digit());
        let fits =
            numbers.iter().all(|&number| number <= record.len()) && numbers.iter().any(has_digit);
        fits.then(|| search.consider(&made_of(&[]), form))?
    } else {
        let is_told = search.options.format.is_some();
        let fits = |layout: &Layout| {
            let Positions { titles, is_row, in_blanks } = layout.positions.as_ref()?;
            // Any table may have that many numbers, so one with a header of its own is not this.
            let is_plain = form.separator() == Separator::BLANKS && title_width < titles.len();
            let cells: Vec<_> = record.cells().map(trim).take(titles.len()).collect();
            (cells.len() == titles.len() && (is_told || !in_blanks || is_plain) && is_row(&cells))
                .then_some(*titles)
        };
        let (layout, titles) = search.layouts.iter().find_map(|&it| Some((it, fits(it)?)))?;
        Some(Header::new(layout, &made_of(titles), form, search.options))
    };
    header.map(|header| Header { is_written: false, ..header })
}

/// The columns that `--columns` gives as `#1`, `#2`, if it gives all in that way.
fn numbers(options: &Options) -> Option<Vec<usize>> {
    let number = |title: &str| title.strip_prefix('#')?.parse().ok().filter(|&number| number > 0);
    let numbers: Option<Vec<_>> =
        options.columns.iter().map(|(_, theirs)| number(theirs)).collect();
    numbers.filter(|numbers| !numbers.is_empty())
}
