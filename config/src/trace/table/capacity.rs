//! Counts a table's rows without reading their cells, so that one too large for memory is refused
//! in a small part of the time that reading it would take.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::Table;
use super::lines::Lines;
use super::rows::Form;
use crate::error::Error;
use crate::trace::Format;
use crate::trace::budget::{self, Costs};
use crate::trace::json::Records;

/// So many rows show how long the names are.
const SAMPLED: u64 = 1_000;
/// A name that has not been seen is taken to be as long as a UUID.
const USUAL_NAME: usize = 36;

impl Table<'_> {
    pub(super) fn refuse_too_many_rows(&self, costs: Costs) -> Result<(), Error> {
        let header = &self.notation.header;
        let command = header.columns.iter().find(|it| it.field.name == "command");
        let (mut rows, mut name_bytes, mut command_bytes, hasher) = (0, 0, 0, RandomState::new());
        let (mut names, mut commands) = (HashSet::new(), HashSet::new());
        self.preview(|row| {
            let (name, command) = (row.text(header.columns[0]), command.map(|&it| row.text(it)));
            if commands.insert(hasher.hash_one(command)) {
                command_bytes += command.map_or(0, |text| costs.entry(text));
            }
            names.insert(hasher.hash_one(name));
            (rows, name_bytes) = (rows + 1, name_bytes + name.len());
            rows < SAMPLED
        })?;
        if rows < SAMPLED {
            return Ok(());
        }
        let length = name_bytes.div_ceil(rows as usize);
        let [least, likely] = match header.layout.format {
            Format::Operations | Format::Commands | Format::Served => {
                let shared =
                    costs.sandbox_of_operations(length) * names.len() as u64 + command_bytes;
                [costs.operation(), costs.operation() + shared / rows]
            }
            // The first column of this format is not a name.
            Format::AzureFunctions => [costs.sandbox(0); 2],
            // Most rows may be the steps of jobs, which take no memory.
            Format::Sacct => [costs.sandbox(length) / 4, costs.sandbox(length)],
            _ => [costs.sandbox(length); 2],
        };
        let at_header = |error| header.point_at(self.source(), error);
        if let Form::Json(keys) = &header.form {
            return refuse_above(costs, [least, likely], 0..keys.records).map_err(at_header);
        }
        // A row is a line with a digit that does not end within quotes.
        let (mut lines, mut in_quotes) = (Lines::open(self.source())?, false);
        let are_rows = std::iter::from_fn(|| {
            lines.advance().ok().filter(|&more| more)?;
            in_quotes ^= lines.text.bytes().filter(|&byte| byte == b'"').count() % 2 == 1;
            Some(!in_quotes && lines.text.bytes().any(|byte| byte.is_ascii_digit()))
        });
        refuse_above(costs, [least, likely], are_rows.filter(|&is_a_row| is_a_row))
            .map_err(at_header)
    }
}

/// Refuses a JSON file whose records could not fit even at the least that a row takes.
pub(super) fn refuse_too_many_records(mut records: Records<'_>, costs: Costs) -> Result<(), Error> {
    let least = costs.operation().min(costs.sandbox(0));
    let likely = costs.operation() + costs.sandbox_of_operations(USUAL_NAME);
    refuse_above(costs, [least, likely], std::iter::from_fn(|| records.skip().ok()?.then_some(())))
}

/// Refuses `rows` if they cannot fit at `least` bytes each, and says how many would at `likely` bytes.
/// The count stops at a fault, which the reading reports.
fn refuse_above(
    costs: Costs,
    [least, likely]: [u64; 2],
    mut rows: impl Iterator,
) -> Result<(), Error> {
    let left = costs.allowance();
    rows.nth((left / least) as usize)
        .map_or(Ok(()), |_| Err(budget::too_large(left, left / likely)))
}
