//! The types that keys have. Each gives a key its unit and its range.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use sandtable_model::units::{Bytes, Cores, Span};
use schemars::JsonSchema;
use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer};

pub use super::distribution::{Drawn, DrawnCount};
use crate::scenario::quantity;

/// Tables under names of the user's choice, as in `[nodes.NAME]`, in the order of their names.
pub type Named<T> = BTreeMap<String, T>;

/// A value that is written as one number or one text.
pub trait Quantity {
    type Value;

    /// An error completes a sentence that begins with the key.
    fn parse(text: &str) -> Result<Self::Value, String>;
}

/// Declares newtypes that implement [`Quantity`], each with the manual's word for it and its parser.
#[macro_export]
macro_rules! quantities {
    ($($(#[$about:meta])* $name:ident $(<$(const $limit:ident $(= $default:tt)?),+>)? ($type:ty), $unit:literal: $parse:expr;)*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, schemars::JsonSchema)]
        #[schemars(inline, extend("type" = ["number", "string"], "x-unit" = $unit))]
        pub struct $name $(<$(const $limit: u64 $(= $default)?),+>)? (
            #[schemars(with = "String")] pub $type,
        );

        const _: () = {
            use $crate::scenario::declare::values::{Literal, Quantity};

            impl $(<$(const $limit: u64),+>)? Quantity for $name $(<$($limit),+>)? {
                type Value = $type;

                fn parse(text: &str) -> Result<$type, String> {
                    let parse: fn(&str) -> Result<$type, String> = $parse;
                    parse(text)
                }
            }

            impl<'de $($(, const $limit: u64)+)?> serde::Deserialize<'de> for $name $(<$($limit),+>)? {
                fn deserialize<D: serde::Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
                    let text = Literal::deserialize(value)?.0;
                    Self::parse(&text).map(Self).map_err(serde::de::Error::custom)
                }
            }
        };
    )*};
}

quantities! {
    Whole<const LEAST, const MOST = { u64::MAX }>(u64), "int":
        |text| within(quantity::whole(text)?, LEAST..=MOST);
    Number(f64), "number": quantity::number;
    TimeSpan(Span), "time": quantity::span;
    PositiveSpan(Span), "time": |text| positive(quantity::span(text)?);
    CpuTime(Span), "CPU time": quantity::work;
    CoreCount(Cores), "cores": quantity::cores;
    Size(Bytes), "size": quantity::bytes;
    /// A size that is small enough for those of a whole cluster to add up without overflow.
    DataSize(Bytes), "size":
        |text| require(quantity::bytes(text)?, |size| size.0 <= 1 << 50, "is over the limit of 1 PiB");
    /// Bytes a second.
    Bandwidth(f64), "bandwidth": quantity::bandwidth;
    Share(f64), "share": quantity::share;
    /// A share that may be above 100%.
    Ratio(f64), "share": quantity::tolerance;
    /// The mean time between occurrences. It is written as a rate, of at most `MOST` a second.
    MeanGap<const MOST>(Span), "rate": |text| match positive(quantity::rate(text)?)? {
        rate if rate > MOST as f64 => Err(format!("is over the limit of {MOST} a second")),
        rate => Ok(Span((1e9 / rate).round() as u64)),
    };
}

/// A number or a text as it was written, before its unit is known.
#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["number", "string"], "x-unit" = "value"))]
pub struct Literal(pub String);

/// A table whose keys are not declared, and are read through its [`Key`](super::Key).
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct OpenTable(#[schemars(with = "Named<serde_json::Value>")] pub Named<IgnoredAny>);

/// A key that a layer can take back by setting it to `false`.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline, untagged)]
pub enum OrFalse<T> {
    Other(T),
    #[schemars(extend("enum" = [false]))]
    False(bool),
}

/// A key that has a short form `S`, and a long form `T` that is a table.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline, untagged)]
pub enum OrTable<S, T> {
    Other(S),
    Table(T),
}

/// A list, for which a single item may stand.
#[derive(Deserialize, JsonSchema)]
#[schemars(inline, untagged)]
pub enum OneOrMany<T> {
    Other(T),
    List(Vec<T>),
}

/// A share, where `true` is all and `false` is none.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[schemars(inline, untagged)]
pub enum ShareOrFlag {
    Other(Share),
    Flag(bool),
}

impl<T> OrFalse<T> {
    pub fn get(&self) -> Option<&T> {
        if let Self::Other(value) = self { Some(value) } else { None }
    }
}

impl<T> OneOrMany<T> {
    pub fn all(&self) -> &[T] {
        match self {
            Self::Other(item) => std::slice::from_ref(item),
            Self::List(items) => items,
        }
    }
}

impl ShareOrFlag {
    pub fn share(&self) -> f64 {
        match self {
            Self::Other(share) => share.0,
            Self::Flag(flag) => f64::from(*flag),
        }
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Literal;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a number or a text")
            }

            fn visit_str<E>(self, text: &str) -> Result<Literal, E> {
                Ok(Literal(text.into()))
            }
        }
        value.deserialize_any(Visitor)
    }
}

/// Returns `value` if it passes `check`, and `problem` otherwise.
pub fn require<T>(value: T, check: impl Fn(&T) -> bool, problem: &str) -> Result<T, String> {
    if check(&value) { Ok(value) } else { Err(problem.into()) }
}

pub fn positive<T: Default + PartialOrd>(value: T) -> Result<T, String> {
    require(value, |value| *value > T::default(), "must be more than 0")
}

pub fn within<T: PartialOrd + Display>(value: T, range: RangeInclusive<T>) -> Result<T, String> {
    match range.into_inner() {
        (least, _) if value < least => Err(format!("must be at least {least}")),
        (_, most) if value > most => Err(format!("is over the limit of {most}")),
        _ => Ok(value),
    }
}
