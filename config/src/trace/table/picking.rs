//! Tests a table's rows against the conditions of `--where`.

use super::header::{Column, Header};
use super::{Fault, Row};
use crate::error::{Error, printable};
use crate::trace::Options;
use crate::trace::selection::{Condition, Operand};

/// Each condition that is on a column of this table, with that column.
#[derive(Clone, Default)]
pub(super) struct Picks(Vec<(Condition, Column)>);

impl Picks {
    /// Refuses a condition on a column that the table lacks, unless a joined table may have it.
    pub fn new(header: &Header, options: &Options) -> Result<Self, Error> {
        let mut picks = Vec::new();
        for condition in &options.conditions {
            match header.titled(&condition.column) {
                Some(column) => picks.push((condition.clone(), column)),
                None if options.join.is_some() => {}
                None => {
                    let name = printable(&condition.column, 60);
                    let error =
                        Error::input(format!("--where names `{name}`, which is not a column"));
                    return Err(error.suggest(&condition.column, header.record.cells().take(50)));
                }
            }
        }
        Ok(Self(picks))
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter().map(|(condition, _)| condition)
    }

    #[inline]
    pub fn hold(&self, row: &Row<'_>) -> Result<bool, Fault> {
        for (condition, column) in &self.0 {
            if !holds(condition, *column, row)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn holds(condition: &Condition, column: Column, row: &Row<'_>) -> Result<bool, Fault> {
    let amount = |operand| {
        row.notation.without_findings(|| match operand {
            Operand::Number if !column.is_typed() => {
                row.notation.number(row.text(column)).ok()?.times(1_000_000_000)
            }
            Operand::Length => Some(row.span(column).ok()??.0.into()),
            // A timestamp or a duration is compared with a bare number in seconds.
            Operand::Number | Operand::Instant => row.instant(column).ok(),
        })
    };
    let (cell, is_missing) = (row.name(column), row.is_missing(column));
    // A cell such as `NA` may be a name, and so may equal one. In no order does it have a place.
    let holds = condition.holds(cell, amount).or(is_missing.then_some(false));
    holds.ok_or_else(|| row.wrong(column, &format!("cannot be tested for `{}`", condition.text)))
}
