//! Amounts of what a node can run out of: CPU, memory and room for sandboxes.

use serde::{Deserialize, Serialize};

use crate::units::{Bytes, Cores};

/// The three things that a node can run out of: what one sandbox reserves, or a node holds, or
/// has room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Cores,
    pub memory: Bytes,
    pub sandboxes: u64,
}

impl Usage {
    pub const UNLIMITED: Self =
        Self { cpu: Cores(u64::MAX), memory: Bytes(u64::MAX), sandboxes: u64::MAX };

    /// What one sandbox reserves.
    pub fn of(cpu: Cores, memory: Bytes) -> Self {
        Self { cpu, memory, sandboxes: 1 }
    }

    #[inline]
    pub fn amounts(self) -> [u64; 3] {
        [self.cpu.0, self.memory.0, self.sandboxes]
    }

    #[inline]
    pub fn within(self, capacity: Self) -> bool {
        (self.cpu <= capacity.cpu)
            & (self.memory <= capacity.memory)
            & (self.sandboxes <= capacity.sandboxes)
    }

    /// How many sandboxes that each reserve this much fit in `capacity`.
    pub fn times_within(self, capacity: Self) -> u64 {
        let amounts = capacity.amounts().into_iter().zip(self.amounts());
        amounts.filter_map(|(capacity, each)| capacity.checked_div(each)).min().unwrap_or(0)
    }

    /// The share of `capacity` taken, for CPU, memory and sandboxes. What has no limit is 0.
    #[inline]
    pub fn shares(self, capacity: Self) -> [f64; 3] {
        let share = |used: u64, most: u64| match most {
            0 | u64::MAX => 0.0,
            _ => used as f64 / most as f64,
        };
        [
            share(self.cpu.0, capacity.cpu.0),
            share(self.memory.0, capacity.memory.0),
            share(self.sandboxes, capacity.sandboxes),
        ]
    }

    /// The largest of the three shares.
    #[inline]
    pub fn load(self, capacity: Self) -> f64 {
        let [cpu, memory, sandboxes] = self.shares(capacity);
        cpu.max(memory).max(sandboxes)
    }

    /// Combines two usages by applying `join` to CPU, memory and sandboxes in turn.
    #[inline]
    pub fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: Cores(join(self.cpu.0, other.cpu.0)),
            memory: Bytes(join(self.memory.0, other.memory.0)),
            sandboxes: join(self.sandboxes, other.sandboxes),
        }
    }
}

impl std::ops::Add for Usage {
    type Output = Self;
    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl std::ops::Sub for Usage {
    type Output = Self;
    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}
