//! Infers how a host's kernel and hardware behave under load, each from a probe of its own.

use super::inference::{Sample, Samples, mean, median, sorted};
use super::sharing;

/// What the probes saw. Each list has an entry for each time that its probe ran.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    /// Commands that always had this many threads on each core beside them, themselves included.
    pub crowded: Vec<(f64, Vec<Sample>)>,
    /// Best-effort commands, one at a time, beside this many normal threads for each core.
    pub idle: Vec<(f64, Sample)>,
    /// How many sandboxes were idle, and creates without them and beside them.
    pub populated: Vec<(u64, [Vec<Sample>; 2])>,
    /// Creates without rest for so many seconds, in the order of their ends.
    pub sustained: Vec<(f64, Vec<Sample>)>,
    /// Short commands that come and go among longer rivals.
    pub mixed: Vec<Samples>,
    /// One program alone and in a crowd of its like. It prints the bytes that it holds on average.
    pub cached: Vec<Samples>,
}

/// Times are in seconds. A mechanism that was not seen is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mechanisms {
    pub slice: f64,
    /// The CPU time that each command takes on crowded cores, and that no sandbox is charged for.
    pub uncharged: f64,
    pub lag: f64,
    pub background: f64,
    /// The share that each doubling of a core's threads adds, and the bytes of the program.
    pub refill: [f64; 2],
    pub idle_weight: f64,
    /// What a thousand sandboxes add to a create's launch and to its CPU time.
    pub crowding: [f64; 2],
    /// How far the speed of CPU costs wanders, as a share, and how long it stays.
    pub drift: [f64; 2],
}

/// A sustained run is cut into this many stretches.
const STRETCHES: usize = 4;
/// The runs are too short and too few to show that the speed stays for longer than this.
const LONGEST_DRIFT: f64 = 10.0;

impl Probes {
    pub fn infer(&self, cores: f64) -> Mechanisms {
        // Even sharing would give a command just its CPU time in service.
        let lags = self.crowded.iter().map(|(threads, commands)| {
            Vec::from_iter(commands.iter().map(|it| it.wall / threads - it.cpu))
        });
        let of_lags = |of: fn(&[f64]) -> f64| Vec::from_iter(lags.clone().map(|it| of(&it)));
        // A change in the host's speed only ever spreads the lags, so a calm round is the truer.
        let variances = sorted(&of_lags(variance));
        let calm = variances.get(variances.len() / 4).unwrap_or(&0.0);
        let weights = self.idle.iter().map(|(threads, it)| (threads * it.cpu / it.wall).min(1.0));
        let [lag, background] = sharing::lag_and_background(&self.mixed, cores);
        Mechanisms {
            slice: (6.0 * calm).sqrt().min(1.0),
            lag,
            background,
            refill: sharing::refill(&self.cached),
            uncharged: median(&of_lags(mean)).max(0.0),
            idle_weight: median(&Vec::from_iter(weights)),
            crowding: [self.crowding(|it| it.launch), self.crowding(|it| it.cpu)],
            drift: self.drift(),
        }
    }

    fn crowding(&self, part: fn(&Sample) -> f64) -> f64 {
        let slopes = self.populated.iter().map(|(idle, creates)| {
            let [without, beside] =
                creates.each_ref().map(|it| median(&Vec::from_iter(it.iter().map(part))));
            (beside - without) * 1000.0 / *idle as f64
        });
        median(&Vec::from_iter(slopes)).max(0.0)
    }

    /// A speed that is drawn evenly anew after each period has a variance of a third of its reach
    /// squared. Two stretches in a row differ only if a period ends between them.
    fn drift(&self) -> [f64; 2] {
        let runs = self.sustained.iter().filter(|(_, creates)| creates.len() >= STRETCHES);
        let levels = |(_, creates): &(f64, Vec<Sample>)| {
            let stretches = creates.chunks_exact(creates.len() / STRETCHES).take(STRETCHES);
            Vec::from_iter(stretches.map(|it| median(&Vec::from_iter(it.iter().map(|it| it.cpu)))))
        };
        let apart =
            mean(&Vec::from_iter(runs.clone().map(|(seconds, _)| seconds / STRETCHES as f64)));
        let levels: Vec<_> = runs.map(levels).collect();
        let steps = levels.iter().flat_map(|run| run.windows(2).map(|it| (it[1] - it[0]).powi(2)));
        let (all, half_step) = (levels.concat(), mean(&Vec::from_iter(steps)) / 2.0);
        match variance(&all) {
            0.0 => [0.0; 2],
            variance => [
                ((3.0 * variance).sqrt() / mean(&all)).min(1.0),
                (apart * (variance / half_step).max(1.0)).min(LONGEST_DRIFT),
            ],
        }
    }
}

fn variance(values: &[f64]) -> f64 {
    let centre = mean(values);
    mean(&Vec::from_iter(values.iter().map(|value| (value - centre).powi(2))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(wall: f64, cpu: f64) -> Sample {
        Sample { wall, cpu, launch: cpu / 2.0, end: 0.0 }
    }

    #[test]
    fn probes_that_did_not_run_show_no_mechanism() {
        assert_eq!(Probes::default().infer(1.0), Mechanisms::default());
    }

    #[test]
    fn the_spread_of_lags_gives_the_slice_and_their_mean_the_uncharged_work() {
        // With four threads on a core, these commands of 1 s lag by 0.125 s and by 0.375 s.
        let crowded = vec![(4.0, vec![sample(4.5, 1.0), sample(5.5, 1.0)])];
        let found = Probes { crowded, ..Probes::default() }.infer(1.0);
        assert_eq!((found.slice, found.uncharged), ((6.0_f64 / 64.0).sqrt(), 0.25));
    }

    #[test]
    fn disturbed_rounds_do_not_lengthen_the_slice() {
        let round = |by: f64| (1.0, vec![sample(2.0 - by, 1.0), sample(2.0 + by, 1.0)]);
        let crowded = [0.25, 0.125, 0.375, 0.25, 0.125].map(round).into();
        assert_eq!(
            Probes { crowded, ..Probes::default() }.infer(1.0).slice,
            (6.0_f64 / 64.0).sqrt()
        );
    }

    #[test]
    fn a_thread_that_runs_a_fortieth_of_the_time_beside_two_weighs_a_twentieth() {
        let idle = vec![(2.0, sample(40.0, 1.0))];
        assert_eq!(Probes { idle, ..Probes::default() }.infer(1.0).idle_weight, 0.05);
    }

    #[test]
    fn crowding_is_the_slope_for_a_thousand_sandboxes() {
        let populated = vec![(500, [vec![sample(0.0, 4.0)], vec![sample(0.0, 7.0)]])];
        assert_eq!(Probes { populated, ..Probes::default() }.infer(1.0).crowding, [3.0, 6.0]);
    }

    #[test]
    fn a_speed_that_changes_once_in_three_steps_stays_for_longer_than_a_step() {
        // The variance is 1 around 10, and half of the mean squared step is 2/3.
        let sustained = vec![(4.0, [9.0, 9.0, 11.0, 11.0].map(|cpu| sample(0.0, cpu)).into())];
        let [by, every] = Probes { sustained, ..Probes::default() }.infer(1.0).drift;
        assert!((by - 3.0_f64.sqrt() / 10.0).abs() < 1e-12 && (every - 1.5).abs() < 1e-12);
    }
}
