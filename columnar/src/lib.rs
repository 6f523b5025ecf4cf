//! Parquet and Arrow files as rows of cells.
//!
//! A cell is text, as in CSV, so that one reader gives every format its meaning. What a column's type
//! adds to that, such as the unit of a timestamp, is in its [`Column`].

mod batches;
mod cells;
mod columns;
mod file;
mod guard;
mod writing;

use std::io;

use self::batches::Batches;
use self::cells::Cells;
pub use self::columns::{Column, Kind};
pub use self::file::SharedFile;
pub use self::writing::{Type, write_parquet};

/// How a file holds its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Parquet,
    /// Arrow's file format, which is also called Feather.
    ArrowFile,
    ArrowStream,
}

/// The rows of one file, of which one batch is in memory at a time.
pub struct Rows {
    batches: Batches,
    /// The titles of all columns, with `None` for one that is not wanted.
    titles: Vec<Option<String>>,
    batch: Vec<Option<Cells>>,
    rows: std::ops::Range<usize>,
}

impl Container {
    /// Tells the container by a file's first bytes.
    pub fn of(start: &[u8]) -> Option<Self> {
        let is_binary = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        match start {
            // A header such as `PARENT,...` has nothing but text after these letters.
            [b'P', b'A', b'R', b'1' | b'E', rest @ ..] if rest.iter().take(8).any(is_binary) => {
                Some(Self::Parquet)
            }
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => Some(Self::ArrowFile),
            [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::ArrowStream),
            _ => None,
        }
    }

    /// Lists a file's columns. The fields of a struct are columns too, as in `times.start`.
    pub fn columns(self, file: SharedFile) -> io::Result<Vec<Column>> {
        guard::guarded(|| Ok(columns::of(batches::schema(self, file)?.as_ref())))
    }

    /// Opens a file's rows. The cells of a column that is not `wanted` are empty, and cost nothing.
    pub fn rows(self, file: SharedFile, columns: &[Column], wanted: &[bool]) -> io::Result<Rows> {
        let titles = columns.iter().zip(wanted);
        let titles: Vec<_> = titles.map(|(it, wanted)| wanted.then(|| it.title.clone())).collect();
        let is_wanted = |title: &str| titles.iter().flatten().any(|it| it == title);
        let batches = guard::guarded(|| Batches::open(self, file, is_wanted))?;
        Ok(Rows { batches, titles, batch: Vec::new(), rows: 0..0 })
    }
}

impl Rows {
    /// Appends the next row's cells to `text`, each with a comma after it, and the position of
    /// each such comma to `ends`. Returns whether there was a row.
    pub fn next(&mut self, text: &mut String, ends: &mut Vec<usize>) -> io::Result<bool> {
        loop {
            if let Some(row) = self.rows.next() {
                for cells in &self.batch {
                    cells.iter().for_each(|cells| cells.write(row, text));
                    ends.push(text.len());
                    text.push(',');
                }
                return Ok(true);
            }
            let next = guard::guarded(|| {
                let batch = self.batches.next()?;
                Ok(batch.map(|batch| (0..batch.num_rows(), cells::of(&batch, &self.titles))))
            });
            let Some(next) = next? else { return Ok(false) };
            (self.rows, self.batch) = next;
        }
    }
}
