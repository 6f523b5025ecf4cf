//! A table that is one JSON object, laid out as data frames write it. It is taken apart into rows on
//! disk, so it may have any size.
//!
//! | pandas's `orient` | layout |
//! |---|---|
//! | `columns`, the default | `{"start": {"0": 1, "1": 2}}`, or with lists in place of the inner objects |
//! | `split` | `{"columns": ["start"], "data": [[1], [2]]}` |
//! | `index` | `{"0": {"start": 1}, "1": {"start": 2}}` |

use super::Fault;
use crate::error::{Error, ErrorKind};
use crate::trace::json::{Json, Records};
use crate::trace::spill::{Column, ColumnWriter, Sorter, decode};

/// An object with more members than this has them by row.
const MOST_COLUMNS: usize = 10_000;

/// Returns the rows of a file's one object, each as an object, if it is laid out `by_row` or else
/// in one of the other ways.
pub(super) fn rows(mut records: Records<'_>, by_row: bool) -> Result<Option<Column<Json>>, Error> {
    let mut rows = ColumnWriter::default();
    let read = if by_row { read_by_row } else { read_by_column };
    match read(&mut records, &mut rows).and_then(|()| records.expect_the_end()) {
        Ok(()) => rows.finish(1).map(Some),
        Err(Fault::File(error)) if error.kind() == ErrorKind::Environment => Err(error),
        // What is wrong with the JSON is said when it is read as one record.
        Err(_) => Ok(None),
    }
}

fn read_by_row(records: &mut Records<'_>, rows: &mut ColumnWriter<Json>) -> Result<(), Fault> {
    let mut whole = records.enter()?;
    while records.next_key(&mut whole)?.is_some() {
        let row = records.member()?;
        row.line().ok_or(Fault::Unusable)?;
        rows.push(&row).map_err(Fault::File)?;
    }
    Ok(())
}

fn read_by_column(records: &mut Records<'_>, rows: &mut ColumnWriter<Json>) -> Result<(), Fault> {
    let (mut whole, mut titles, mut cells) = (records.enter()?, Vec::new(), Sorter::default());
    let (line, mut listed) = (whole.line, Vec::new());
    while let Some(title) = records.next_key(&mut whole)? {
        let (mut column, mut position) = (records.enter()?, 0);
        while let Some(label) = records.next_key(&mut column)? {
            let cell = records.member()?;
            if title == "columns" && column.is_a_list() && listed.len() < MOST_COLUMNS {
                listed.push(short(cell.text().unwrap_or_default()));
            }
            cells.push(position, &(titles.len(), label, cell)).map_err(Fault::File)?;
            position += 1;
        }
        titles.push(short(&title));
        if titles.len() > MOST_COLUMNS {
            return Err(Fault::Unusable);
        }
    }
    let is_split = !listed.is_empty() && titles.iter().any(|title| title == "data");
    let (mut sorted, mut row, mut current) =
        (cells.finish().map_err(Fault::File)?, Vec::new(), None);
    loop {
        let next = sorted.next().map_err(Fault::File)?;
        let next = next
            .map(|(position, mut bytes)| (position, decode::<(usize, String, Json)>(&mut bytes)));
        if !row.is_empty()
            && next.as_ref().map(|it| it.0) != current.as_ref().map(|it: &(u64, String)| it.0)
        {
            rows.push(&Json::Object(line, std::mem::take(&mut row))).map_err(Fault::File)?;
        }
        let Some((position, (column, label, cell))) = next else { return Ok(()) };
        match cell {
            Json::List(cells)
                if is_split && titles[column] == "data" && cells.len() == listed.len() =>
            {
                row.extend(listed.iter().cloned().zip(cells));
            }
            _ if is_split && titles[column] != "data" => continue,
            // Each column has its rows in the same order.
            _ if is_split
                || !row.is_empty() && current.as_ref().is_some_and(|it| it.1 != label) =>
            {
                return Err(Fault::Unusable);
            }
            cell => row.push((titles[column].clone(), cell)),
        }
        current = Some((position, label));
    }
}

/// Shortens a title, since each cell holds a copy. No title that is read is this long.
fn short(title: &str) -> String {
    title.chars().take(64).collect()
}
