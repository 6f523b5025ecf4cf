//! Measures the simulator's error with a calibration, on workloads that the costs did not come from.

use super::{Bench, Calibration, Pace};
use crate::error::Error;
use crate::results::Summary;
use crate::scenario::ModelError;
use crate::simulate::Simulate;
use crate::twin::fragment::fragment;
use crate::twin::inference::median;

/// The steady workload keeps about this share of the cores busy.
const LOAD: f64 = 0.7;

impl Bench<'_> {
    /// Returns the most by which the median real run was slower than the median prediction.
    pub(super) fn error_of(
        &self,
        calibration: &Calibration,
        pace: Pace,
        keep_going: &mut dyn FnMut() -> Result<(), Error>,
    ) -> Result<ModelError, Error> {
        let (repeats, seconds) = if self.subject.quick { (1, 0.5) } else { (3, 2.0) };
        let rate = LOAD / (1.5 * pace.in_a_burst + 0.03 / f64::from(self.cores));
        let count = ((rate * seconds) as u64).clamp(4, pace.largest_burst);
        let workloads = [
            format!(
                "count = {count}\narrivals.poisson = '{rate}/s'\nsteps = 3\nthink.exp = '30ms'\nexec.cpu.exp = '10ms'"
            ),
            format!(
                "count = {}\nthink = '50ms'\nexec.cpu.uniform = ['10ms', '30ms']",
                (16 * u64::from(self.cores)).min(pace.largest_burst)
            ),
        ];
        let (costs, mut error) =
            (fragment(std::slice::from_ref(calibration), &["measured"]), ModelError::default());
        for workload in workloads {
            let (mut predicted, mut real) = (Vec::new(), Vec::new());
            for seed in 0..repeats {
                let text = self.scenario(seed, self.subject.memory, &workload);
                let layers = crate::presets::layers_from_text(&text)?.with_text(&costs)?;
                predicted.push(layers.resolve()?.simulate()?);
                real.push(self.run_scenario(&text, &mut *keep_going)?.1);
            }
            let shortfall = |figures: &[&str]| {
                let typical = |runs: &[Summary], figure| {
                    median(&Vec::from_iter(runs.iter().filter_map(|run| run.figure(figure))))
                };
                let each =
                    figures.iter().map(|it| typical(&real, it) / typical(&predicted, it) - 1.0);
                each.filter(|share| share.is_finite()).fold(0.0, f64::max)
            };
            error = error.max(ModelError {
                ready: shortfall(&["time_to_ready_s.p50", "time_to_ready_s.p99"]),
                exec: shortfall(&["exec_s.p50", "exec_s.p99"]),
                makespan: shortfall(&["makespan_s"]),
            });
        }
        Ok(error)
    }
}
