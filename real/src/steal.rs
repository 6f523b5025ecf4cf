//! CPU time that a virtual machine's hypervisor gave to others. It lengthens every latency, and no
//! scenario accounts for it.

use serde::{Deserialize, Serialize};

/// Stolen and used CPU time in hundredths of a second, summed over CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Steal {
    pub stolen: u64,
    pub used: u64,
}

impl Steal {
    /// With fewer ticks than this, a share would be mostly rounding error.
    const LEAST: f64 = 100.0;

    pub fn add(&mut self, other: Self) {
        self.stolen = self.stolen.saturating_add(other.stolen);
        self.used = self.used.saturating_add(other.used);
    }

    pub fn used_seconds(self) -> f64 {
        self.used as f64 / 100.0
    }

    /// Returns the stolen share of the time for which the CPUs had work.
    pub fn share(self) -> Option<f64> {
        let wanted = self.stolen as f64 + self.used as f64;
        (wanted >= Self::LEAST).then(|| self.stolen as f64 / wanted)
    }
}
