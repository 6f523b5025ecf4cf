//! Times, sizes and shares of a CPU as integers, so that sums are exact on every platform.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);
        }
    };
}

/// Sums saturate: a value past its limit is then refused where limits are checked, never wrapped.
macro_rules! arithmetic {
    ($name:ident + $other:ident) => {
        impl Add<$other> for $name {
            type Output = Self;
            #[inline]
            fn add(self, other: $other) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }
        impl AddAssign<$other> for $name {
            #[inline]
            fn add_assign(&mut self, other: $other) {
                *self = *self + other;
            }
        }
    };
    ($name:ident) => {
        arithmetic!($name + $name);
        impl Sub for $name {
            type Output = Self;
            #[inline]
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }
        impl SubAssign for $name {
            #[inline]
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }
    };
}

unit! {
    /// An instant, in nanoseconds from the start of the run.
    Time
}
unit! {
    /// A length of time, or an amount of CPU work, in nanoseconds.
    Span
}
unit! {
    /// A size in bytes.
    Bytes
}
unit! {
    /// A CPU reservation in millionths of a core, so that ten of 0.1 are exactly one.
    Cores
}
arithmetic!(Time + Span);
arithmetic!(Span);
arithmetic!(Bytes);
arithmetic!(Cores);

impl Time {
    /// The last instant that a run may reach.
    pub const LIMIT: Self = Self(Span::LIMIT.0);
    /// Later than any instant of a run.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn seconds(self) -> f64 {
        Span(self.0).seconds()
    }
}

impl Sub for Time {
    type Output = Span;
    #[inline]
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Span {
    pub const MILLISECOND: Self = Self(1_000_000);
    pub const SECOND: Self = Self(1_000_000_000);
    /// One hundred years of 365.25 days.
    pub const LIMIT: Self = Self(36_525 * 86_400 * Self::SECOND.0);

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl Bytes {
    pub const MIB: Self = Self(1 << 20);
}

impl Cores {
    pub const ONE: Self = Self(1_000_000);

    pub fn count(self) -> f64 {
        self.0 as f64 / Self::ONE.0 as f64
    }

    /// How many threads a sandbox with this reservation can run at once.
    pub fn threads(self) -> u16 {
        self.0.div_ceil(Self::ONE.0).clamp(1, u16::MAX.into()) as u16
    }
}
