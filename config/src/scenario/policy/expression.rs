//! The arithmetic of a score, which `exmex` parses and evaluates.
//!
//! No operator is reordered, and none calls the platform's mathematics. So a score has the same
//! bits as the same sum in another language, on any machine.

use std::num::ParseFloatError;
use std::str::FromStr;

use exmex::prelude::*;
use exmex::{BinOp, MakeOperators, MatchLiteral, Operator, literal_matcher_from_pattern};

const LONGEST: usize = 1000;
/// Stands for a comma, which is then an operator that makes a pair. With its own commas, `exmex`
/// cannot read a function within another's second argument.
const PAIR: &str = ";";

pub struct Expression(FlatEx<Operand, Operators, Decimals>);

#[derive(Clone, Copy, Debug, Default)]
pub enum Operand {
    Number(f64),
    Pair(f64, f64),
    /// A function was given too few or too many numbers.
    #[default]
    Misused,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Operators;

literal_matcher_from_pattern!(Decimals, r"^([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?");

impl Expression {
    /// An error completes a sentence that begins with the key.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("is over the limit of {LONGEST} characters"));
        }
        let text = text.replace(char::is_whitespace, " ").replace(',', PAIR);
        let parsed = FlatEx::parse_wo_compile(&text).map(Self);
        let parsed = parsed.map_err(|why| format!("is no expression: {}", why.msg()))?;
        match parsed.0.eval(&vec![Operand::Number(0.0); parsed.variables().len()]) {
            Ok(Operand::Number(_)) => Ok(parsed),
            _ => Err(
                "has a comma out of place, or lacks one: `min`, `max` and `pow` take two numbers"
                    .into(),
            ),
        }
    }

    pub fn variables(&self) -> &[String] {
        self.0.var_names()
    }

    /// `numbers` holds one for each of the variables.
    pub fn value(&self, numbers: &[Operand]) -> f64 {
        match self.0.eval(numbers) {
            Ok(Operand::Number(value)) => value,
            _ => unreachable!("`parse` has tried it"),
        }
    }
}

impl Operand {
    fn map(self, function: fn(f64) -> f64) -> Self {
        if let Self::Number(it) = self { Self::Number(function(it)) } else { Self::Misused }
    }

    fn pair(self, other: Self) -> Self {
        if let (Self::Number(a), Self::Number(b)) = (self, other) {
            Self::Pair(a, b)
        } else {
            Self::Misused
        }
    }

    fn join(self, function: fn(f64, f64) -> f64) -> Self {
        if let Self::Pair(a, b) = self { Self::Number(function(a, b)) } else { Self::Misused }
    }
}

impl FromStr for Operand {
    type Err = ParseFloatError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self::Number)
    }
}

impl MakeOperators<Operand> for Operators {
    fn make<'a>() -> Vec<Operator<'a, Operand>> {
        let infix = |prio, apply| BinOp::<Operand> { apply, prio, is_commutative: false };
        vec![
            Operator::make_bin(PAIR, infix(0, Operand::pair)),
            Operator::make_bin("<=", infix(1, |a, b| a.pair(b).join(|a, b| f64::from(a <= b)))),
            Operator::make_bin(">=", infix(1, |a, b| a.pair(b).join(|a, b| f64::from(a >= b)))),
            Operator::make_bin("==", infix(1, |a, b| a.pair(b).join(|a, b| f64::from(a == b)))),
            Operator::make_bin("<", infix(1, |a, b| a.pair(b).join(|a, b| f64::from(a < b)))),
            Operator::make_bin(">", infix(1, |a, b| a.pair(b).join(|a, b| f64::from(a > b)))),
            Operator::make_bin_unary("+", infix(2, |a, b| a.pair(b).join(|a, b| a + b)), |a| a),
            Operator::make_bin_unary("-", infix(2, |a, b| a.pair(b).join(|a, b| a - b)), |a| {
                a.map(|a| -a)
            }),
            Operator::make_bin("*", infix(3, |a, b| a.pair(b).join(|a, b| a * b))),
            Operator::make_bin("/", infix(3, |a, b| a.pair(b).join(|a, b| a / b))),
            Operator::make_unary("min", |pair| pair.join(f64::min)),
            Operator::make_unary("max", |pair| pair.join(f64::max)),
            Operator::make_unary("pow", |pair| pair.join(libm::pow)),
            Operator::make_unary("abs", |a| a.map(f64::abs)),
            Operator::make_unary("sqrt", |a| a.map(f64::sqrt)),
            Operator::make_unary("exp", |a| a.map(libm::exp)),
            Operator::make_unary("ln", |a| a.map(libm::log)),
        ]
    }
}
