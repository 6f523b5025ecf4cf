//! How much of the cluster was in use, on average over the run.

use sandtable_model::node_group::NodeGroup;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::{Deserialize, Serialize};

use super::timeline::{Chronicle, Level};

/// Each is null where some node has no limit on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Utilisation {
    /// Of the nodes' cores. A real world does not tell of its cores.
    pub busy_cpu_share: Option<f64>,
    /// Of what may be reserved, overcommit included.
    pub reserved_cpu_share: Option<f64>,
    pub reserved_memory_share: Option<f64>,
}

/// The integrals of the three levels from time 0, in their units times seconds.
#[derive(Clone, Copy, Default)]
pub(super) struct Used([f64; 3]);

impl Used {
    /// No level may have changed since `time`.
    pub fn until(time: Time, chronicle: &Chronicle) -> Self {
        let levels = [Level::BusyCores, Level::ReservedCpu, Level::ReservedMemory];
        Self(levels.map(|level| chronicle.integral(level, time)))
    }

    /// What was used since `earlier`, over what the own nodes had for `own_s` and the cloud's for
    /// `rented_s` node-seconds.
    pub fn since(
        self,
        earlier: Self,
        scenario: &Scenario,
        own_s: f64,
        rented_s: f64,
    ) -> Utilisation {
        let share = |at: usize, of_one_node: fn(&NodeGroup) -> u64| {
            let had = scenario.nodes.iter().map(|group| {
                let seconds =
                    if group.is_rented { rented_s } else { own_s * f64::from(group.count) };
                Some(of_one_node(group)).filter(|it| *it < u64::MAX).map(|it| it as f64 * seconds)
            });
            let had = had.sum::<Option<f64>>().filter(|had| *had > 0.0)?;
            Some(((self.0[at] - earlier.0[at]) / had).clamp(0.0, 1.0))
        };
        Utilisation {
            busy_cpu_share: share(0, |group| group.cores.map_or(u64::MAX, u64::from)),
            reserved_cpu_share: share(1, |group| group.capacity.cpu.0),
            reserved_memory_share: share(2, |group| group.capacity.memory.0),
        }
    }
}
