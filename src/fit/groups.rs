//! Finds groups: sandboxes that come in a row and live about equally long, as the rollouts of one
//! task do.

use sandtable_workload::Script;

use super::comparison::life;

const LARGEST_GROUP: usize = 64;
const FEWEST_GROUPS: usize = 8;
/// So many of the first sandboxes are looked at.
const SAMPLED: u64 = 20_000;
/// The evidence that a size needs. Among 63 sizes, chance gives this once in 100,000 traces.
const LEAST_EVIDENCE: f64 = 15.0;

/// Returns the size of the groups of the `count` sandboxes that `script` replays, or 1 for none.
pub(super) fn size(script: &Script, count: u64) -> u64 {
    let mut steps = Vec::new();
    let length = |index| libm::log(life(script, index, &mut steps).seconds() + 1e-3);
    size_of_runs(&Vec::from_iter((0..count.min(SAMPLED)).map(length))) as u64
}

fn size_of_runs(values: &[f64]) -> usize {
    // Lives that only drift over time are as alike across a border as within a group, and a few long
    // runs of like lives would favour some size by chance. So each half must show the size anew.
    let is_found = |&(size, found): &(usize, f64)| {
        let (first, second) = values.split_at(values.len() / 2 / size * size);
        found > LEAST_EVIDENCE
            && evidence(&values[size / 2..], size) < 0.7 * found
            && [first, second]
                .iter()
                .all(|half| likeliest(half, values.len()).is_some_and(|it| it.0 == size))
    };
    likeliest(values, values.len()).filter(is_found).map_or(1, |(size, _)| size)
}

/// The size with the most evidence, and that evidence, in a part of a trace of `count` sandboxes.
fn likeliest(values: &[f64], count: usize) -> Option<(usize, f64)> {
    let sizes =
        (2..=LARGEST_GROUP.min(count / FEWEST_GROUPS)).map(|size| (size, evidence(values, size)));
    sizes.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The log of the ratio of likelihoods, for values that share a part in runs of this `size` against
/// values that share none. It comes from the analysis of variance.
fn evidence(values: &[f64], size: usize) -> f64 {
    let values = &values[..values.len() / size * size];
    let squares = |values: &[f64]| {
        let mean = values.iter().sum::<f64>() / values.len() as f64;
        values.iter().map(|value| (value - mean) * (value - mean)).sum::<f64>()
    };
    let (count, total) = (values.len() as f64, squares(values));
    let within = values.chunks(size).map(squares).sum::<f64>().max(1e-9 * total) / total;
    let (runs, rest) = (count / size as f64, count - count / size as f64);
    let [between, within] = [(1.0 - within) * count / runs, within * count / rest];
    match total > 1e-9 && between > within {
        true => -0.5 * (runs * libm::log(between) + rest * libm::log(within)),
        false => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use sandtable_model::random::Stream;

    use super::*;

    #[test]
    fn groups_are_found_at_their_own_size_and_not_in_noise_or_in_a_trend() {
        let draw = |purpose, n: usize| Stream::named(1, &[purpose]).child(n as u64).share();
        let found =
            |value: &dyn Fn(usize) -> f64| size_of_runs(&Vec::from_iter((0..1_920).map(value)));
        for size in [2, 5, 8, 16] {
            assert_eq!(found(&|n| draw("group", n / size) + draw("own", n)), size);
        }
        assert_eq!(found(&|n| draw("group", n / 8)), 8);
        assert_eq!(found(&|n| draw("own", n)), 1);
        assert_eq!(found(&|n| n as f64 / 500.0 + draw("own", n)), 1);
        assert_eq!(found(&|_| 3.0), 1);
    }
}
