//! Random numbers that depend only on the seed and on what they are for.
//!
//! Nothing shares a generator. A draw is addressed, as in "workload `w`, sandbox 7, step 3, think",
//! so no change elsewhere in a scenario can shift it.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};

/// The address of one draw, and of any number of further streams below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(u64);

/// A sequence of draws, for a caller that cannot say in advance how many it needs.
#[derive(Clone, Debug)]
pub struct Random {
    stream: Stream,
    drawn: u64,
}

impl Stream {
    /// The stream that `seed` gives to a purpose, such as `["arrivals", "rollouts"]`.
    pub fn named(seed: u64, purpose: &[&str]) -> Self {
        let mut key = [0; 32];
        let mut absorb = |block: &[u8]| {
            key.iter_mut().zip(block).for_each(|(key, byte)| *key ^= byte);
            ChaCha8Rng::from_seed(key).fill_bytes(&mut key);
        };
        absorb(&seed.to_le_bytes());
        for word in purpose {
            absorb(&(word.len() as u64).to_le_bytes());
            word.as_bytes().chunks(32).for_each(&mut absorb);
        }
        Self(ChaCha8Rng::from_seed(key).next_u64())
    }

    /// The `n`th output of SplitMix64 started here.
    #[inline]
    pub fn child(self, n: u64) -> Self {
        let z = self.0.wrapping_add(n.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        Self(z ^ (z >> 31))
    }

    pub fn bits(self) -> u64 {
        self.0
    }

    /// Returns a uniform draw strictly between 0 and 1.
    #[inline]
    pub fn share(self) -> f64 {
        ((self.0 >> 12) as i64 as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Returns a uniform draw from `0..bound`.
    #[inline]
    pub fn below(self, bound: usize) -> usize {
        ((u128::from(self.0) * bound as u128) >> 64) as usize
    }

    /// Returns where a random order of `0..count` puts `position`, without holding that order.
    ///
    /// A Feistel network orders the next power of four, and is followed until it lands below `count`.
    pub fn shuffled(self, mut position: u64, count: u64) -> u64 {
        let half = count.next_power_of_two().ilog2().div_ceil(2);
        let mask = (1 << half) - 1;
        loop {
            let round = |(left, right): (u64, u64), n: u64| {
                (right, left ^ self.child(right << 2 | n).0 & mask)
            };
            let (left, right) = (0..4).fold((position >> half, position & mask), round);
            position = left << half | right;
            if position < count {
                return position;
            }
        }
    }
}

impl Random {
    pub fn new(stream: Stream) -> Self {
        Self { stream, drawn: 0 }
    }

    #[inline]
    pub fn draw(&mut self) -> Stream {
        self.drawn += 1;
        self.stream.child(self.drawn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_takes_each_position_once_and_leaves_few_in_place() {
        for count in [1, 2, 3, 16, 17, 1_000] {
            let mut order: Vec<_> =
                (0..count).map(|at| Stream(count).shuffled(at, count)).collect();
            // A random order leaves one in place on average, and ten with a chance of 1e-7.
            assert!((0..).zip(&order).filter(|(at, to)| at == *to).count() < 10);
            order.sort_unstable();
            assert!(order.into_iter().eq(0..count));
        }
    }

    #[test]
    fn the_seed_and_every_word_of_the_purpose_matter() {
        let long = "x".repeat(64);
        let streams = [
            Stream::named(1, &["ab", "c"]),
            Stream::named(2, &["ab", "c"]),
            Stream::named(1, &["a", "bc"]),
            Stream::named(1, &["ab", "c", ""]),
            Stream::named(1, &[&format!("{long}a")]),
            Stream::named(1, &[&format!("{long}b")]),
        ];
        let distinct: std::collections::BTreeSet<_> = streams.iter().map(|s| s.bits()).collect();
        assert_eq!(distinct.len(), streams.len());
    }

    #[test]
    fn children_are_the_published_splitmix64_sequence() {
        assert_eq!(Stream(0).child(0).bits(), 0xe220_a839_7b1d_cdaf);
        assert_eq!(Stream(0).child(1).bits(), 0x6e78_9e6a_a1b9_65f4);
    }

    #[test]
    fn a_share_is_never_zero_or_one() {
        assert!(Stream(0).share() > 0.0);
        assert!(Stream(u64::MAX).share() < 1.0);
    }

    #[test]
    fn neighbouring_sandboxes_and_steps_are_uncorrelated() {
        let root = Stream::named(1, &["w"]);
        let centred = |sandbox: u64, step: u64| root.child(sandbox).child(step).share() - 0.5;
        let n = 100_000;
        for (sandboxes, steps) in [(1, 0), (0, 1), (1, 1)] {
            let sum: f64 = (0..n).map(|i| centred(i, 0) * centred(i + sandboxes, steps)).sum();
            // A uniform share has variance 1/12; the correlation's standard error is 1/√n.
            assert!((sum / n as f64 * 12.0).abs() < 4.0 / (n as f64).sqrt());
        }
    }
}
