//! A goal on a figure, and the verdict that a run gets on it.

use serde::{Deserialize, Serialize};

use crate::figures::figure_in_words;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub figure: String,
    pub relation: Relation,
    /// The bound is in the figure's own unit.
    pub bound: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    #[serde(rename = "<")]
    Below,
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = "=")]
    Equal,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = ">")]
    Above,
}

/// How one goal came out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    #[serde(flatten)]
    pub goal: Goal,
    /// The value that was judged. It is null if the figure is null or infinite.
    pub value: Option<f64>,
    pub met: bool,
    /// How many sandboxes that never became ready were counted into `value`.
    pub never_ready: u64,
    /// The scenario did not state this goal: it follows from having any.
    pub implied: bool,
}

impl Goal {
    /// Writes what the goal asks for, such as `≤ 2 s`.
    pub fn asks(&self) -> String {
        format!("{} {}", self.relation.sign(), figure_in_words(&self.figure, self.bound))
    }
}

impl Relation {
    pub fn holds(self, value: f64, bound: f64) -> bool {
        match self {
            Self::Below => value < bound,
            Self::AtMost => value <= bound,
            Self::Equal => value == bound,
            Self::AtLeast => value >= bound,
            Self::Above => value > bound,
        }
    }

    /// Returns whether the relation sets an upper limit, rather than asking for enough.
    pub fn is_cap(self) -> bool {
        !matches!(self, Self::AtLeast | Self::Above)
    }

    pub fn sign(self) -> &'static str {
        ["<", "≤", "=", "≥", ">"][self as usize]
    }
}
