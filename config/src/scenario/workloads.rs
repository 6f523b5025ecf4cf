//! Declares and reads `[workloads.NAME]`.

use sandtable_model::commands::Commands;
use sandtable_model::distribution::Distribution;
use sandtable_model::ids::BackendId;
use sandtable_model::lineage;
use sandtable_model::resources::{CpuLimit, Loading, ResourceProfile};
use sandtable_model::scenario::inference::{Fleet, Inference};
use sandtable_model::scenario::options::{Fork, PauseIdle, Retry, WorkloadOptions};
use sandtable_model::scenario::phases::{USUAL_DIFFICULTY, scaled};
use sandtable_model::scenario::supply::{Pool, Project};
use sandtable_model::scenario::{Arrivals, Backend, Workload};
use sandtable_model::units::{Bytes, Cores, Span, Time};
use sandtable_workload::Plan;

use super::arrivals::{self, ArrivalKeys};
use super::commands::ExecOrCommands;
use super::declare::Key;
use super::declare::values::*;
use super::images::Images;
use super::phases::{Difficulty, PhaseTables};
use super::traces::{TraceKeys, Traces};
use super::{backends, quantity};
use crate::error::Error;

crate::keys! {
    pub struct WorkloadKeys {
        /// Its sandboxes run on this backend.
        backend: Option<String> => "the only one",
        /// It asks for this many sandboxes. 0 drops it.
        count: Option<Whole<0, { u64::MAX - 1 }>> => "until `duration`",
        /// Arrivals count from this time.
        start: TimeSpan = 0,
        /// This says when sandboxes arrive.
        arrivals: Option<ArrivalKeys> => "at once",
        /// This trace is replayed, in place of `count`, `arrivals` and `lifetime`.
        trace: Option<OrTable<String, TraceKeys>> => "",
        /// A live program asks for its sandboxes by this name. `sim serve` sets it.
        template: Option<String> => "",
        /// Each sandbox is a random one of this trace.
        draw_from: Option<OrTable<String, TraceKeys>> => "",
        /// A sandbox reserves this much CPU.
        cpu: Drawn<CoreCount> = 1,
        /// Its commands are throttled beyond this much CPU.
        cpu_limit: OrFalse<CoreCount> = false,
        /// The limit holds for each period of this length.
        cpu_period: CpuPeriod = "100ms",
        /// It reserves this much memory.
        memory: Drawn<Size> = 0,
        /// A step is a think, then a command. By default `exec` runs once, or for the `lifetime`.
        steps: Option<DrawnCount<0, { Plan::ENDLESS as u64 - 1 }>> => "",
        /// It idles this long before each command.
        think: Drawn<TimeSpan> = 0,
        /// This fleet generates each step's turn.
        inference: OrFalse<String> = false,
        /// A turn has this many tokens, and `think` then adds to it.
        tokens: Option<DrawnCount<0, 1_000_000_000>> => "the `think` is the turn",
        /// This is its command, or a list of shell commands.
        exec: ExecOrCommands = {},
        /// It goes through these phases, in place of `steps`, `think`, `tokens` and `exec`.
        phases: OrFalse<OneOrMany<String>> = false,
        /// A group shares this factor on its `steps` and `lifetime`.
        difficulty: Option<Drawn<Difficulty>> => "1",
        /// When it completes, a sandbox of this workload follows.
        verifier: OrFalse<String> = false,
        /// Its client keeps it at least this long after it is ready.
        lifetime: Option<Drawn<TimeSpan>> => "",
        /// It expires this long after it is ready.
        ttl: Option<Drawn<TimeSpan>> => "",
        /// It expires after this long without a command.
        idle_timeout: Option<Drawn<TimeSpan>> => "",
        /// It fails if a command takes longer.
        exec_timeout: Option<PositiveSpan> => "",
        /// It fails if a shell command prints more.
        max_output: Size = "16MiB",
        /// This follows an exit status other than 0.
        on_error: ContinuesOnError = "fail",
        /// This is the top layer of its image.
        image: Option<String> => "",
        /// This is how the image reaches a node.
        loading: LoadingMode = "on-demand",
        /// A create starts to fetch this much of what will be read.
        prefetch: ShareOrFlag = 0,
        /// Its commands write this much to disk in all.
        writes: Drawn<DataSize> = 0,
        /// They read this much from disk, besides the image.
        reads: Drawn<DataSize> = 0,
        /// One disk operation of theirs has this size.
        io_size: IoSize = "128KiB",
        /// It uploads this layer before its stop.
        pack: Option<String> => "",
        /// It really touches this much memory.
        resident: Drawn<DataSize> = 0,
        /// It rewrites this much of a snapshot's shared memory. The default is measured, on one CPython guest.
        // Measured: the most that a CPython guest on Firecracker rewrote, after a full collection.
        rewrites: Share = "20%",
        /// Each command touches this much of its resident memory, and faults that back from swap.
        working_set: Share = "100%",
        /// Resident memory grows by this over its commands.
        growth: Drawn<DataSize> = 0,
        /// A command touches this much more, then frees it. This replaces what a trace says.
        scratch: Drawn<DataSize> = 0,
        /// It touches that evenly over this share of its CPU work, unless a node has `swap`.
        ramp: Share = 0,
        /// Its stop or reset takes this much more, to remove what its commands left.
        cleanup: CpuTime = 0,
        /// Best-effort work gets only the CPU that is left.
        class: IsBestEffort = "normal",
        /// This many in a row share an image and count as one.
        group: Option<Whole<1, 1_000_000>> => "",
        /// The client asks again if a sandbox is late, rejected or failed.
        retry: OrFalse<RetryKeys> = false,
        /// It forks, and each child also does the remaining steps.
        fork: OrFalse<ForkKeys> = false,
        /// It starts from a snapshot.
        restore: bool = false,
        /// It is paused while idle.
        pause_idle: OrFalse<PauseIdleKeys> = false,
        /// It uses this project's quota.
        project: OrFalse<String> = false,
        /// It borrows a member of this pool.
        pool: OrFalse<String> = false,
        /// This share may run in the cloud, or be hosted.
        cloud: Option<ShareOrFlag> => "0, or all with `[hosted]`",
    }

    pub struct RetryKeys {
        /// An attempt fails if it is not ready by then.
        timeout: Option<PositiveSpan> => "",
        /// A timeout also cancels the create.
        cancel: bool = false,
        /// This counts the first attempt too.
        attempts: Whole<1, { lineage::MOST + 1 }> = 3,
        /// The first wait is this long.
        backoff: Drawn<TimeSpan> = "1s",
        /// Each wait grows by this factor.
        factor: BackoffFactor = 2,
        /// No wait is longer.
        max_backoff: Option<TimeSpan> => "",
    }

    pub struct ForkKeys {
        /// The fork follows this step.
        after: Whole<0, 1_000_000_000>,
        /// It makes this many children.
        children: Whole<1, { lineage::MOST }>,
        /// With `full`, a child first writes its parent's memory to disk.
        copy: CopiesMemory = "reflink",
        /// Children start there.
        on: IsOnOtherNode = "same-node",
    }

    pub struct PauseIdleKeys {
        /// The pause follows this long without a command.
        after: PositiveSpan,
        /// Its memory is swapped to disk.
        swap: bool = false,
    }
}

crate::quantities! {
    /// The range is that of Linux's `cpu.max`.
    CpuPeriod(Span), "time": |text| {
        let is_within = |it: &Span| (Span::MILLISECOND..=Span::SECOND).contains(it);
        require(quantity::span(text)?, is_within, "must be from 1ms to 1s")
    };
    IoSize(Bytes), "size":
        |text| require(quantity::bytes(text)?, |it| it.0 >= 512, "must be at least 512B");
    BackoffFactor(f64), "number": |text| within(quantity::number(text)?, 1.0..=100.0);
}

crate::choices! {
    ContinuesOnError(bool), "choice": "fail" => false, "continue" => true;
    LoadingMode(Loading), "way":
        "on-demand" => Loading::OnDemand, "eager" => Loading::Eager, "cached" => Loading::Cached;
    IsBestEffort(bool), "class": "normal" => false, "best-effort" => true;
    CopiesMemory(bool), "way": "reflink" => false, "full" => true;
    IsOnOtherNode(bool), "place": "same-node" => false, "other-node" => true;
}

/// The tables that a workload may name.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub backends: &'a [Backend],
    pub images: &'a Images,
    pub projects: &'a [Project],
    pub pools: &'a [Pool],
    pub fleets: &'a [Fleet],
    pub phases: PhaseTables<'a>,
    pub has_swap: bool,
}

impl WorkloadKeys {
    pub fn is_dropped(&self) -> bool {
        self.count.is_some_and(|count| count.0 == 0)
    }

    /// Returns the workload, which has no job yet.
    pub fn workload(
        &self,
        name: &str,
        key: &Key<'_>,
        known: Known<'_>,
        traces: &mut Traces,
        notes: &mut Vec<String>,
    ) -> Result<Workload, Error> {
        let recording = traces.of_workload(name, self, key, notes)?;
        let (replayed, drawn_from) =
            if self.trace.is_some() { (recording, None) } else { (None, recording) };
        let (arrivals, profile) = arrivals::read(self.arrivals.as_ref(), key, drawn_from.as_ref())?;
        let shuffle = match &self.draw_from {
            Some(OrTable::Table(keys)) => keys.shuffle.map(|it| it.0),
            _ => None,
        };
        let (exec, texts) = self.exec.split(&key.at("exec"))?;
        let has_lifetime = self.lifetime.is_some() || replayed.is_some() || drawn_from.is_some();
        let has_step = key.has("exec") || self.tokens.is_some();
        let steps = match &self.steps {
            Some(steps) => Some(steps.get()),
            None if has_step && has_lifetime => None,
            None => Some(Distribution::Fixed(texts.len().max(has_step.into()) as u64)),
        };
        if !has_step && self.steps.is_none() && self.phases.get().is_none() {
            notes.extend(key.ignored(&["think"], " without `exec` or `steps`"));
        }
        let mut workload = Workload {
            name: name.into(),
            backend: self.backend(key, known.backends)?,
            count: self
                .count
                .map(|it| it.0)
                .or((self.template.is_some() && replayed.is_none()).then_some(0)),
            start: Time::ZERO + self.start.0,
            arrivals: replayed.map_or(arrivals, Arrivals::Trace),
            drawn_from,
            cpu: self.cpu.get(),
            memory: self.memory.get(),
            steps,
            think: self.think.get(),
            exec,
            commands: Commands {
                texts,
                are_costed: key.get("exec").is_some_and(|exec| exec.has("cpu") || exec.has("wait")),
                timeout: self.exec_timeout.map(|it| it.0),
                max_output: self.max_output.0,
                forgives_errors: self.on_error.0,
            },
            lifetime: self.lifetime.as_ref().map(Drawn::get),
            ttl: self.ttl.as_ref().map(Drawn::get),
            idle_timeout: self.idle_timeout.as_ref().map(Drawn::get),
            resources: self.resources(key, known.images, notes)?,
            options: WorkloadOptions { profile, shuffle, ..self.options(key, known)? },
        };
        let recorded = workload.recording().map(|it| it.outline.scratch);
        if let Some(most) = recorded.filter(|most| most.0 > 0 && !key.has("scratch")) {
            workload.resources.scratch = Distribution::Fixed(most);
            workload.resources.has_recorded_scratch = true;
        }
        // A command can wait for the swap only before it starts.
        let why = match workload.resources.scratch.is_zero() {
            true => Some(" without `scratch`"),
            false => known.has_swap.then_some(" while a node has `swap`"),
        };
        if let Some(why) = why.filter(|_| workload.resources.ramp > 0.0) {
            workload.resources.ramp = 0.0;
            notes.extend(key.ignored(&["ramp"], why));
        }
        if let Some(names) = self.phases.get() {
            known.phases.give(names.all(), &mut workload, key)?;
            let own = ["steps", "think", "tokens", "exec"];
            notes.extend(key.ignored(&own, ": the phases have their own"));
        } else if self.steps.is_none() && self.lifetime.is_none() {
            workload.options.difficulty = None;
            notes.extend(key.ignored(&["difficulty"], " without `steps`, `phases` or `lifetime`"));
        }
        if let Some(Fork { after, .. }) = workload.options.fork {
            let is_unreached = most_steps(&workload).is_some_and(|most| most < after);
            if is_unreached && workload.recording().is_none() {
                let problem = format!("comes after step {after}, which no sandbox takes");
                return Err(key.at("fork").error(problem));
            } else if workload.options.pool.is_some() {
                let problem = "cannot stand beside `pool`: a child would have no member";
                return Err(key.at("fork").error(problem));
            }
        }
        if workload.options.inference.is_some() && workload.has_live_client() {
            let problem = "cannot slow the trace of a live program, which did its own inference";
            let help = "`sim trace fit` turns that trace into a workload";
            return Err(key.at("inference").error(problem).help(help));
        }
        if let Some(pool) = workload.options.pool {
            notes.extend(borrow_members(&mut workload, &known.pools[pool].members, key));
        }
        Ok(workload)
    }

    fn backend(&self, key: &Key<'_>, backends: &[Backend]) -> Result<BackendId, Error> {
        match &self.backend {
            Some(name) => backends::id(name, &key.at("backend"), backends),
            None if backends.len() <= 1 || self.pool.get().is_some() => Ok(BackendId(0)),
            None => {
                let names: Vec<_> = backends.iter().map(|backend| backend.name.as_str()).collect();
                let error =
                    key.error(format!("needs a `backend`, one of `{}`", names.join("`, `")));
                Err(error.help(format!("for example: --set {}.backend={}", key.path, names[0])))
            }
        }
    }

    fn resources(
        &self,
        key: &Key<'_>,
        images: &Images,
        notes: &mut Vec<String>,
    ) -> Result<ResourceProfile, Error> {
        let image = self.image.as_ref().map(|name| images.stack(name, &key.at("image")));
        let pack = self.pack.as_ref().map(|name| images.layer(name, &key.at("pack")));
        let image = image.transpose()?.unwrap_or_default();
        if image.is_empty() {
            notes.extend(key.ignored(&["loading", "prefetch"], " without an `image`"));
        }
        let gives_steps = ["exec", "steps", "tokens", "phases", "trace", "draw_from"];
        if !gives_steps.iter().any(|name| key.has(name)) {
            notes.extend(key.ignored(
                &["writes", "reads", "growth", "scratch", "cpu_limit"],
                " without commands",
            ));
            let mut unpacks =
                image.iter().filter_map(|at| images.store.layers[*at as usize].unpack);
            let create_loads = key.has("prefetch") || unpacks.any(|unpack| unpack.per_sandbox);
            if self.loading.0 == Loading::OnDemand && !create_loads {
                notes.extend(key.ignored(&["image"], " on demand, with no command to read it"));
            }
        }
        Ok(ResourceProfile {
            image,
            loading: self.loading.0,
            prefetch: self.prefetch.share(),
            writes: self.writes.get(),
            reads: self.reads.get(),
            io_size: self.io_size.0,
            pack: pack.transpose()?,
            resident: self.resident.get(),
            growth: self.growth.get(),
            scratch: self.scratch.get(),
            has_recorded_scratch: false,
            ramp: self.ramp.0,
            cleanup: self.cleanup.0,
            rewrites: self.rewrites.0,
            cold_share: 1.0 - self.working_set.0,
            cpu_limit: self.cpu_limit(key)?,
            is_best_effort: self.class.0,
            moves_memory: false,
        })
    }

    fn cpu_limit(&self, key: &Key<'_>) -> Result<Option<CpuLimit>, Error> {
        let Some(CoreCount(cores)) = self.cpu_limit.get() else { return Ok(None) };
        let period = self.cpu_period.0;
        let quota = u128::from(period.0) * u128::from(cores.0) / u128::from(Cores::ONE.0);
        let quota = Span(u64::try_from(quota).unwrap_or(u64::MAX));
        if quota < Span::MILLISECOND {
            let problem =
                "leaves under 1ms of each `cpu_period`, which is the least that Linux allows";
            return Err(key.at("cpu_limit").error(problem).help("`false` is no limit"));
        }
        Ok(Some(CpuLimit { quota, period }))
    }

    fn inference(&self, key: &Key<'_>, fleets: &[Fleet]) -> Result<Option<Inference>, Error> {
        let Some(name) = self.inference.get() else {
            let problem = "needs `inference`, the fleet that generates them";
            return self.tokens.as_ref().map_or(Ok(None), |_| Err(key.at("tokens").error(problem)));
        };
        if self.template.is_some() {
            let problem = "cannot stand beside `template`: a live program does its own inference";
            return Err(key.at("inference").error(problem));
        }
        let fleet = key.at("inference").find("fleet", name, fleets, |it| &it.name)?;
        Ok(Some(Inference { fleet, tokens: self.tokens.as_ref().map(DrawnCount::get) }))
    }

    fn options(&self, key: &Key<'_>, known: Known<'_>) -> Result<WorkloadOptions, Error> {
        let project = self
            .project
            .get()
            .map(|name| key.at("project").find("project", name, known.projects, |it| &it.name));
        let pool = self.pool.get().map(|name| {
            let names: Vec<_> = known.pools.iter().map(|pool| &pool.name).collect();
            let help = "it needs a table [pools.NAME] whose `size` is above 0";
            key.at("pool").choose("pool", name, &names).map_err(|error| error.or_help(help.into()))
        });
        Ok(WorkloadOptions {
            is_served: self.template.is_some(),
            inference: self.inference(key, known.fleets)?,
            difficulty: self.difficulty.as_ref().map(Drawn::get),
            group: self.group.map(|it| it.0),
            retry: self.retry.get().map(|retry| Retry {
                timeout: retry.timeout.map(|it| it.0),
                cancels: retry.cancel,
                attempts: retry.attempts.0,
                backoff: retry.backoff.get(),
                factor: retry.factor.0,
                longest: retry.max_backoff.map_or(Span::LIMIT, |it| it.0),
            }),
            fork: self.fork.get().map(|fork| Fork {
                after: fork.after.0,
                children: fork.children.0,
                copies: fork.copy.0,
                is_apart: fork.on.0,
            }),
            restore: self.restore,
            pause_idle: self
                .pause_idle
                .get()
                .map(|it| PauseIdle { after: it.after.0, swap: it.swap }),
            project: project.transpose()?,
            pool: pool.transpose()?,
            cloud: self.cloud.map_or(0.0, |it| it.share()),
            ..WorkloadOptions::default()
        })
    }
}

/// The most steps that a sandbox takes, unless it repeats them for its lifetime.
fn most_steps(Workload { steps, options, .. }: &Workload) -> Option<u64> {
    let hardest = options.difficulty.as_ref().map_or(USUAL_DIFFICULTY, Distribution::largest);
    let of_phases = options.phases.iter().map(|phase| {
        scaled(phase.steps.largest(), if phase.is_scaled { hardest } else { USUAL_DIFFICULTY })
    });
    Some(of_phases.fold(scaled(steps.as_ref()?.largest(), hardest), u64::saturating_add))
}

/// Gives a workload the backend, size and image of its pool's members. Returns a note for each of
/// its own keys that this overrules.
fn borrow_members(workload: &mut Workload, members: &Workload, key: &Key<'_>) -> Vec<String> {
    workload.backend = members.backend;
    (workload.cpu, workload.memory) = (members.cpu.clone(), members.memory.clone());
    workload.resources.image.clone_from(&members.resources.image);
    (workload.resources.loading, workload.resources.prefetch) = (members.resources.loading, 0.0);
    (workload.options.restore, workload.options.cloud) = (false, 0.0);
    let names = ["backend", "cpu", "memory", "image", "loading", "prefetch", "restore", "cloud"];
    key.ignored(&names, ": the pool's members have their own")
}
