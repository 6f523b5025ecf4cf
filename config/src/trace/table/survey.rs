//! Finds what `1,234` or `03/04/2026` means from the file's other cells. The file is read again
//! from its start for this, so that the answer cannot depend on the order of rows.

use super::date::Stamp;
use super::field::Measure;
use super::header::Header;
use super::number::{self, Readings};
use super::record::trim;
use super::rows::{Form, Rows};
use crate::decimal::Decimal;
use crate::error::Error;
use crate::trace::DateOrder;
use crate::trace::source::Source;

/// For each convention, the first line with a cell that can be read in no other way.
#[derive(Clone, Copy, Default)]
pub(super) struct Survey {
    pub decimal_point: Option<u64>,
    pub decimal_comma: Option<u64>,
    pub day_first: Option<u64>,
    pub month_first: Option<u64>,
}

impl Survey {
    /// Reads on until what it has found `is_enough`.
    pub fn of(
        source: &Source,
        header: &Header,
        is_enough: fn(&Self) -> bool,
    ) -> Result<Self, Error> {
        let numeric = header.columns.iter().filter(|column| column.field.measure != Measure::Text);
        let decimal_point = match &header.form {
            Form::Json(keys) => keys.fraction,
            Form::Columnar(_) => Some(0),
            Form::Text { .. } => None,
        };
        let mut survey = Self { decimal_point, ..Self::default() };
        Rows::open(source, &header.form)?.visit(|record| {
            for index in numeric.clone().filter_map(|column| column.index) {
                survey.add_cell(trim(record.cell(index)), record.line);
            }
            !is_enough(&survey)
        })?;
        Ok(survey)
    }

    fn add_cell(&mut self, cell: &str, line: u64) {
        // Most cells can only show again what is known.
        if self.decimal_point.is_some() && Decimal::parse(cell).is_some() {
            return;
        }
        let (number, unit) = number::split(cell);
        let Readings { point, comma } = Readings::of(number);
        let shown = if unit.chars().all(char::is_alphabetic) && point.or(comma).is_some() {
            match (point, comma) {
                (Some(_), None) => &mut self.decimal_point,
                (None, Some(_)) => &mut self.decimal_comma,
                _ => return,
            }
        } else if let Some(stamp) = Stamp::parse(cell).filter(|stamp| stamp.needs_order) {
            match [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| stamp.instant(order)) {
                [Some(_), None] => &mut self.day_first,
                [None, Some(_)] => &mut self.month_first,
                _ => return,
            }
        } else {
            return;
        };
        shown.get_or_insert(line);
    }
}
