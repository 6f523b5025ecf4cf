//! The limits of a cluster, how a model is freed of each, and what a user can do about it.

use sandtable_model::lifecycle::{Reason, State};
use sandtable_model::node_group::{NodeGroup, Presence};
use sandtable_model::resources::{CpuInterference, Loading};
use sandtable_model::scenario::{Backend, Cost, Scenario};
use sandtable_model::units::{Span, Time};
use sandtable_model::usage::Usage;
use strum::VariantArray;

use crate::answer::{FULL, Shortage};
use crate::results::Results;

#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum Limit {
    ReservedCpu,
    ReservedMemory,
    MaxSandboxes,
    Cores,
    Throttling,
    ResidentMemory,
    StartSlots,
    PoolSize,
    Refills,
    Projects,
    StaleViews,
    Decisions,
    Lock,
    Store,
    Network,
    Disk,
    Iops,
    Cache,
    Images,
    Cloud,
    Scaling,
    Creates,
    Operations,
    Events,
}

/// Room for reservations is multiplied by this. With no limit at all every node would look empty, and
/// a policy could not spread the sandboxes.
const ROOMY: u64 = 1 << 20;

/// A disk's bandwidth or operations are multiplied by this.
const FASTER: f64 = 1000.0;

impl Limit {
    /// Names the limit, as the subject of a sentence.
    pub fn name(self) -> &'static str {
        match self {
            Self::ReservedCpu => "the limit on reserved CPU",
            Self::ReservedMemory => "the limit on reserved memory",
            Self::MaxSandboxes => "the limit on sandboxes for each node",
            Self::Cores => "competition for cores",
            Self::Throttling => "the sandboxes’ CPU limit",
            Self::Refills => "the pace of a pool’s refills",
            Self::Decisions => "the scheduler’s throughput",
            Self::Scaling => "the delay before nodes join",
            Self::ResidentMemory => "the nodes’ physical memory",
            Self::StartSlots => "the limit on start slots",
            Self::PoolSize => "the limit on a pool’s size",
            Self::Projects => "the projects’ quotas and rate limits",
            Self::StaleViews => "the scheduler’s stale views",
            Self::Lock => "the nodes’ lock and launcher",
            Self::Store => "the limits of the store",
            Self::Network => "the limit on network bandwidth",
            Self::Disk => "the limit on disk bandwidth",
            Self::Iops => "the limit on disk operations",
            Self::Cache => "the limit on cached layers",
            Self::Images => "the loading of images",
            Self::Cloud => "the cloud’s start-up and losses",
            Self::Creates => "the cost of a create",
            Self::Operations => "the backend’s costs after the create",
            Self::Events => "the scenario’s events",
        }
    }

    /// Says what would ease the limit, to follow "That points to".
    pub fn advice(self) -> &'static str {
        match self {
            Self::ReservedCpu => "more nodes, a higher `cpu_overcommit` or smaller reservations",
            Self::ReservedMemory => {
                "more nodes, a higher `memory_overcommit` or smaller reservations"
            }
            Self::MaxSandboxes => "more nodes or a higher `max_sandboxes`",
            Self::Cores => "more cores or a more even placement",
            Self::Throttling => "a higher `cpu_limit`, or none",
            Self::Refills => "a higher `refill_rate`, a shorter `refill_delay` or more `uses`",
            Self::Decisions => "more `replicas`, a higher `scheduler.rate` or fewer requests",
            Self::Scaling => {
                "nodes that come up sooner, or a higher `min` or lower `target` of `autoscale`"
            }
            Self::ResidentMemory => "more memory or a lower `memory_overcommit`",
            Self::StartSlots => "more `start_slots` or more nodes",
            Self::PoolSize => "a larger pool or a quicker reset",
            Self::Projects => "a higher quota or rate",
            Self::StaleViews => "a shorter `probe_interval` and `pull_interval`",
            Self::Lock => "a shorter lock or more nodes",
            Self::Store => "a faster store or `store.peers`",
            Self::Network => "a faster network or more nodes",
            Self::Disk => "faster disks or more nodes",
            Self::Iops => "disks with more `iops`, a larger `io_size` or more nodes",
            Self::Cache => "a larger `cache` or the policy `image-affinity`",
            Self::Images => "images that are loaded on demand or ahead of time",
            Self::Cloud => "a lower `cloud.above` or more nodes of your own",
            Self::Creates => "a quicker create, a snapshot or a warm pool",
            Self::Operations => "a backend with quicker commands, pauses, resets and stops",
            Self::Events => "spare nodes, retries or shorter outages",
        }
    }

    /// Says why the limit binds in `run`, if there is more to say than its name.
    pub fn note(self, model: &Scenario, run: &Results) -> Option<String> {
        if self == Self::MaxSandboxes {
            let (provider, hosted) = (model.hosted()?.0, run.summary.activity.hosted.as_ref()?);
            (hosted.peak_sandboxes == provider.capacity.sandboxes)
                .then(|| "The hosted sandboxes reached their cap, `hosted.max_sandboxes`.".into())
        } else if !matches!(self, Self::ReservedCpu | Self::ReservedMemory) {
            None
        } else if run.summary.all.reasons.contains_key(&Reason::TooLarge) {
            Some("Some sandboxes are too large for any node, so the nodes must be larger.".into())
        } else {
            Shortage::of_pausing(model, run, self == Self::ReservedMemory)
        }
    }

    /// Whether it is a limit on reservations that no node group came near. More room may then just
    /// make up for another limit, such as stale views that hide the room that there is.
    pub fn had_room(self, run: &Results) -> bool {
        run.peak.groups.iter().all(|peak| match self {
            Self::ReservedCpu => peak.cpu < FULL,
            Self::ReservedMemory => peak.memory < FULL,
            Self::MaxSandboxes => peak.sandboxes < FULL,
            _ => false,
        })
    }

    /// Removes the limit from `model`, and returns whether the model had it. `run` is a run of that
    /// model.
    pub fn lift(self, model: &mut Scenario, run: &Results) -> bool {
        let widen = |room: &mut u64| std::mem::replace(room, room.saturating_mul(ROOMY)) < u64::MAX;
        let mut nodes = |lift: &dyn Fn(&mut NodeGroup) -> bool| any(&mut model.nodes, lift);
        match self {
            Self::ReservedCpu => nodes(&|group| widen(&mut group.capacity.cpu.0)),
            Self::ReservedMemory => nodes(&|group| widen(&mut group.capacity.memory.0)),
            Self::MaxSandboxes => nodes(&|group| widen(&mut group.capacity.sandboxes)),
            Self::Cores => nodes(&|group| {
                group.interference = CpuInterference::default();
                group.cores.take().is_some()
            }),
            Self::ResidentMemory => nodes(&|group| group.memory.take().is_some()),
            Self::StartSlots => nodes(&|group| group.start_slots.take().is_some()),
            Self::Network => nodes(&|group| group.storage.network.take().is_some()),
            // The limit on operations is counted in bandwidth, so a node that has one keeps a disk.
            Self::Disk => nodes(&|group| match (&mut group.storage.disk, group.storage.iops) {
                (Some(bandwidth), Some(_)) => {
                    *bandwidth *= FASTER;
                    true
                }
                (disk, _) => disk.take().is_some(),
            }),
            // The next four are eased and not removed, so that a goal still finds their figures.
            Self::Iops => {
                nodes(&|group| group.storage.iops.as_mut().map(|it| *it *= FASTER).is_some())
            }
            Self::Decisions => {
                any(&mut model.scheduler.decision, |it| std::mem::replace(it, Span(1)) > Span(1))
            }
            Self::Throttling => any(&mut model.workloads, |workload| {
                any(&mut workload.resources.cpu_limit, |limit| widen(&mut limit.quota.0))
            }),
            Self::Scaling => nodes(&|group| match &mut group.presence {
                Presence::Always => false,
                Presence::From(at) => std::mem::replace(at, Time(1)) > Time(1),
                Presence::Scaled(rules) => {
                    std::mem::replace(&mut rules.min, group.count) < group.count
                }
            }),
            Self::Refills => any(&mut model.pools, |pool| {
                std::mem::take(&mut pool.refill_delay) + std::mem::take(&mut pool.refill_gap)
                    > Span::ZERO
            }),
            Self::Cache => nodes(&|group| group.storage.cache.take().is_some()),
            Self::PoolSize => {
                // Every member boots, so a pool grows only by what the run may have lacked.
                let queued = run.timeline.rows.iter().map(|row| row.sandboxes(State::Queued));
                let turned_away = [Reason::NoCapacity, Reason::QueueTimeout]
                    .map(|reason| run.summary.all.reasons.get(&reason).copied().unwrap_or(0));
                let lacked =
                    2 * queued.fold(0.0, f64::max).ceil() as u64 + turned_away.iter().sum::<u64>();
                any(&mut model.pools, |pool| {
                    pool.size = pool.size.saturating_mul(2).saturating_add(lacked);
                    true
                })
            }
            Self::Projects => any(&mut model.projects, |project| {
                let quota = std::mem::replace(&mut project.quota, Usage::UNLIMITED);
                project.rate.take().is_some() || quota != Usage::UNLIMITED
            }),
            Self::StaleViews => {
                let scheduler = &mut model.scheduler;
                scheduler.probe_interval.take().is_some() | scheduler.pull_interval.take().is_some()
            }
            Self::Lock => {
                let unlock = |cost: &mut Cost| {
                    let turns = [&mut cost.lock, &mut cost.launch].map(std::mem::take);
                    turns.iter().any(|turn| !turn.is_zero())
                };
                creates(model, unlock)
                    | operations(model, unlock)
                    | backends(model, |it| std::mem::take(&mut it.crowding[0]) > Span::ZERO)
            }
            Self::Store => {
                let store = &mut model.store;
                store.bandwidth.take().is_some()
                    | store.max_requests.take().is_some()
                    | (std::mem::take(&mut store.latency) > Span::ZERO)
            }
            Self::Images => {
                model.store.layers.iter_mut().for_each(|layer| layer.unpack = None);
                backends(model, |it| {
                    (it.read, it.copy, it.mount) = Default::default();
                    true
                });
                let members = model.pools.iter_mut().map(|pool| &mut pool.members);
                any(model.workloads.iter_mut().chain(members), |workload| {
                    workload.resources.loading = Loading::Cached;
                    !workload.resources.image.is_empty()
                })
            }
            Self::Cloud => any(&mut model.cloud, |cloud| {
                cloud.mean_life.take().is_some() | !std::mem::take(&mut cloud.start_up).is_zero()
            }),
            Self::Creates => {
                creates(model, waive)
                    | backends(model, |it| std::mem::take(&mut it.crowding[1]) > Span::ZERO)
            }
            Self::Operations => {
                operations(model, waive)
                    | backends(model, |it| it.touch.take().or(it.free.take()).is_some())
            }
            // A goal on the figures of an event cannot be judged without that event.
            Self::Events => {
                let is_needed = |figure: &str| {
                    figure.starts_with("events.") || figure == "placement.unanswered"
                };
                !run.summary.goals.iter().any(|verdict| is_needed(&verdict.goal.figure))
                    && !std::mem::take(&mut model.incidents).is_empty()
            }
        }
    }
}

/// Applies `lift` to every item, and says whether any had the limit.
fn any<T>(items: impl IntoIterator<Item = T>, lift: impl Fn(T) -> bool) -> bool {
    items.into_iter().map(lift).filter(|had| *had).count() > 0
}

/// Drops the parts of a cost that are not [`Limit::Lock`].
fn waive(cost: &mut Cost) -> bool {
    let parts = [&mut cost.dispatch, &mut cost.cpu, &mut cost.wait].map(std::mem::take);
    parts.iter().any(|part| !part.is_zero())
}

/// Lifts a limit of every backend, on every kind of host.
fn backends(model: &mut Scenario, lift: impl Fn(&mut Backend) -> bool) -> bool {
    any(&mut model.backends, |it| lift(it) | any(&mut it.hosts, |(_, host)| lift(host)))
}

/// Lifts one of the costs of getting a sandbox ready.
fn creates(model: &mut Scenario, lift: fn(&mut Cost) -> bool) -> bool {
    let of_a_backend = |it: &mut Backend| {
        any([&mut it.create].into_iter().chain(&mut it.restore).chain(&mut it.child), lift)
    };
    backends(model, of_a_backend) | any(&mut model.pools, |pool| lift(&mut pool.lease))
}

/// Lifts one of the costs of everything that is done with a sandbox once it is ready.
fn operations(model: &mut Scenario, lift: fn(&mut Cost) -> bool) -> bool {
    let of_a_backend = |it: &mut Backend| {
        any([&mut it.exec, &mut it.stop, &mut it.fork, &mut it.pause, &mut it.resume], lift)
    };
    backends(model, of_a_backend) | any(&mut model.pools, |pool| lift(&mut pool.reset))
}
