//! Which part of a trace is wanted: the rows that meet some conditions, and a window of time.

use std::ops::Range;

use super::DateOrder;
use super::table::Stamp;
use crate::decimal::Decimal;
use crate::error::{Error, printable};
use crate::quantity;
use sandtable_metrics::Relation;

const BILLION: u64 = 1_000_000_000;

/// A test of one column, such as `project=search`, `state!=failed` or `duration>10s`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// The condition as it was written.
    pub text: String,
    pub column: String,
    relation: Relation,
    is_negated: bool,
    /// The values, of which any one may match.
    values: Vec<(String, Option<(Operand, i128)>)>,
}

/// What a condition's value is, if it is more than text. Each is counted in billionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Number,
    Instant,
    Length,
}

/// A stretch of time. The sandboxes that arrive in it are kept whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// The window as it was written.
    pub text: String,
    edges: [Option<(Operand, i128)>; 2],
}

impl Condition {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let wrong = |how: &str| {
            Error::input(format!("the condition `{}` {how}", printable(text, 100))).help(
                "write one such as project=search, project=search|code, state!=failed or duration>=10s",
            )
        };
        let signs = [
            ("!=", Relation::Equal),
            ("<>", Relation::Equal),
            ("<=", Relation::AtMost),
            (">=", Relation::AtLeast),
            ("==", Relation::Equal),
            ("=", Relation::Equal),
            ("<", Relation::Below),
            (">", Relation::Above),
        ];
        let (column, rest) = text.split_at(text.find(['!', '<', '>', '=']).unwrap_or(0));
        let sign = signs.into_iter().find(|(sign, _)| rest.starts_with(sign));
        let (sign, relation) =
            sign.filter(|_| !column.trim().is_empty()).ok_or_else(|| wrong("compares nothing"))?;
        let rest = rest[sign.len()..].trim();
        let value = |text: &str| (text.to_owned(), operand(text));
        let values: Vec<_> = match unquoted(rest) {
            Some(text) => vec![value(text)],
            None if rest.contains(['<', '>', '=']) => {
                return Err(wrong("compares twice: repeat --where, or put the value in quotes"));
            }
            None => {
                rest.split('|').map(str::trim).map(|it| value(unquoted(it).unwrap_or(it))).collect()
            }
        };
        if relation != Relation::Equal && !matches!(values[..], [(_, Some(_))]) {
            return Err(wrong("needs a number, a length of time or a date such as 2026-03-01"));
        }
        let column = unquoted(column.trim()).unwrap_or(column.trim()).into();
        Ok(Self {
            text: text.into(),
            column,
            relation,
            is_negated: ["!=", "<>"].contains(&sign),
            values,
        })
    }

    /// Tests a cell, whose `amount` is read as the condition's value is. Returns `None` if the two
    /// cannot be put in order. An empty cell is neither above nor below anything.
    pub(super) fn holds(
        &self,
        cell: &str,
        amount: impl Fn(Operand) -> Option<i128>,
    ) -> Option<bool> {
        let order = |(kind, value): &(Operand, i128)| Some(amount(*kind)?.cmp(value));
        if self.relation == Relation::Equal {
            let is_flag = ["true", "false"].iter().any(|it| cell.eq_ignore_ascii_case(it));
            let equals = |(text, value): &(String, Option<_>)| {
                text == cell
                    || is_flag && text.eq_ignore_ascii_case(cell)
                    || value.as_ref().and_then(order).is_some_and(|it| it.is_eq())
            };
            return Some(self.values.iter().any(equals) != self.is_negated);
        } else if cell.is_empty() {
            return Some(false);
        }
        Some(self.relation.holds(f64::from(order(self.values[0].1.as_ref()?)? as i8), 0.0))
    }

    /// Tests a value that has no column to give it a unit.
    pub(super) fn holds_for(&self, text: &str) -> bool {
        self.holds(text, |kind| operand(text).filter(|it| it.0 == kind).map(|it| it.1))
            == Some(true)
    }
}

impl Window {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let wrong = |how: &str| {
            Error::input(format!("the window `{}` {how}", printable(text, 100))).help(
                "write FROM..TO, as in 2h..3h after the first arrival or 2026-03-01T10:00..2026-03-02; either may be left out",
            )
        };
        let (from, to) = text.split_once("..").ok_or_else(|| wrong("has no `..`"))?;
        let edge = |text: &str| match operand(text.trim()) {
            _ if text.trim().is_empty() => Ok(None),
            Some((Operand::Number, 0)) => Ok(Some((Operand::Length, 0))),
            Some((Operand::Number, _)) => Err(wrong("has a number with no unit")),
            Some(edge) => Ok(Some(edge)),
            None => Err(wrong("has an edge that is neither a length of time nor a date")),
        };
        match [edge(from)?, edge(to)?] {
            [Some(from), Some(to)] if from.0 == to.0 && from.1 >= to.1 => Err(wrong("is empty")),
            edges => Ok(Self { text: text.into(), edges }),
        }
    }

    /// Whether an edge counts from the first arrival.
    pub(super) fn is_relative(&self) -> bool {
        self.edges.iter().flatten().any(|(kind, _)| *kind == Operand::Length)
    }

    /// The window on the file's clock, on which the `first` sandbox arrives then.
    pub(super) fn on_clock(&self, first: i128) -> Range<i128> {
        let time = |(kind, time)| if kind == Operand::Length { first + time } else { time };
        self.edges[0].map_or(i128::MIN, time)..self.edges[1].map_or(i128::MAX, time)
    }
}

fn operand(text: &str) -> Option<(Operand, i128)> {
    let number = || Some((Operand::Number, Decimal::parse(text)?.times(BILLION)?));
    let instant = || {
        let stamp = Stamp::parse(text).filter(|stamp| !stamp.needs_order)?;
        Some((Operand::Instant, stamp.instant(DateOrder::DayFirst)?))
    };
    let length = || Some((Operand::Length, quantity::span(text).ok()?.0.into()));
    number().or_else(instant).or_else(length)
}

fn unquoted(text: &str) -> Option<&str> {
    let within = |mark| text.strip_prefix(mark)?.strip_suffix(mark).filter(|it| !it.contains(mark));
    within('"').or_else(|| within('\''))
}
