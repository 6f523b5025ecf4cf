//! The hosts that `--on` names: which nodes each takes, how it is reached, and its errors.

use std::path::Path;
use std::sync::OnceLock;

use sandtable_model::ids::NodeId;
use sandtable_model::scenario::Scenario;
use sandtable_oci::{Image, PullOptions, Reference, Store};
use sandtable_real::Runtime;
use sandtable_real::coordinator::{Agent, Coordinator, Fault};
use sandtable_real::doctor::{self, Finding};
use sandtable_real::launch::{Program, Route};
use sandtable_real::service::Service;

use crate::error::{Error, ErrorKind, printable};
use crate::twin::hosts_file::{self, Host};
use crate::{simulate, words};

#[derive(Clone)]
pub struct Inventory {
    /// A runtime's name, or the stem of the hosts file.
    pub name: String,
    pub targets: Vec<Target>,
    /// The service that the one target stands for, if the world is one.
    pub service: Option<Service>,
}

/// A host of the inventory, with its agent's program once that has been copied there.
#[derive(Clone)]
pub struct Target {
    pub host: Host,
    program: OnceLock<Program>,
    max_cores: OnceLock<Option<u32>>,
    image: OnceLock<Image>,
}

impl Inventory {
    pub fn this_machine(runtime: Runtime) -> Self {
        Self::of(runtime.to_string(), vec![Host::this_machine(runtime)])
    }

    pub fn of_service(service: Service) -> Self {
        Self { service: Some(service), ..Self::this_machine(Runtime::E2b) }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        Ok(Self::of(stem.into(), hosts_file::read(path)?))
    }

    /// Returns the position of each node's host. A host may list nodes that the scenario lacks.
    pub fn place(&self, scenario: &Scenario) -> Result<Vec<usize>, Error> {
        let hosts = || self.targets.iter().map(|target| &target.host);
        let listed = hosts().enumerate().flat_map(|(at, host)| {
            host.nodes.iter().flatten().map(move |node| (node.as_str(), at))
        });
        let listed: std::collections::BTreeMap<_, _> = listed.collect();
        let rest = hosts().position(|host| host.nodes.is_none());
        let place = |node: String| {
            listed.get(node.as_str()).copied().or(rest).ok_or_else(|| {
                let error = Error::input(format!("no host lists the scenario's node `{node}`"));
                self.targets[0].point_at(error).help(
                    "add it to a host's `nodes`; or leave that key out of one host, which then \
                     takes all the rest",
                )
            })
        };
        let placed = scenario.node_names().map(place).collect::<Result<Vec<_>, _>>()?;
        // If one host takes the rest, a typo in another's list would silently move a node.
        let is_of_a_group = |node: &str| {
            let (group, number) = node.rsplit_once('-').unwrap_or_default();
            number.parse::<u32>().is_ok() && scenario.nodes.iter().any(|it| it.name == group)
        };
        match listed.iter().find(|(node, _)| rest.is_some() && !is_of_a_group(node)) {
            None => Ok(placed),
            Some((node, at)) => Err(self.targets[*at]
                .point_at(Error::input(format!("the scenario has no node like `{node}`")))
                .suggest(node, scenario.node_names().take(10))),
        }
    }

    /// Returns an inventory with only the host at this position, which takes every node.
    pub fn only(&self, at: usize) -> Self {
        let mut target = self.targets[at].clone();
        target.host.nodes = None;
        Self { name: self.name.clone(), targets: vec![target], service: self.service.clone() }
    }

    /// Returns this inventory with another OCI image for the sandboxes of each host.
    pub fn with_image(&self, name: &str) -> Result<Self, Error> {
        let wrong = |why: String| Error::input(format!("`--image {}` {why}", printable(name, 200)));
        let reference: Reference =
            name.parse().map_err(|why| wrong(format!("is no image: {why}")))?;
        let mut inventory = self.clone();
        for target in &mut inventory.targets {
            if !target.host.setup.has_oci_images() {
                return Err(wrong("needs containers, or Linux guests with a `kernel`".into()));
            }
            (target.host.image, target.image) = (Some(reference.clone()), OnceLock::new());
        }
        Ok(inventory)
    }

    fn of(name: String, hosts: Vec<Host>) -> Self {
        let target = |host| Target {
            host,
            program: OnceLock::new(),
            max_cores: OnceLock::new(),
            image: OnceLock::new(),
        };
        Self { name, targets: hosts.into_iter().map(target).collect(), service: None }
    }
}

impl Target {
    pub fn name(&self) -> Option<&str> {
        self.host.name.as_ref().map(|(name, _)| name.as_str())
    }

    /// Returns how messages name the host.
    pub fn title(&self) -> String {
        let unnamed = if self.is_service() { "the service" } else { "this machine" };
        self.name().map_or(unnamed.into(), |name| format!("the host `{name}`"))
    }

    pub fn is_service(&self) -> bool {
        self.host.setup.runtime == Runtime::E2b
    }

    /// Returns the image of a scenario's sandboxes, if they start from an OCI image. The first call may pull it.
    pub fn image(&self) -> Result<Option<&Image>, Error> {
        if self.host.setup.has_oci_images() && self.image.get().is_none() {
            let store = Store::default_folder().and_then(|folder| Store::open(&folder));
            let image = store.and_then(|store| match &self.host.image {
                Some(reference) => store.pull(reference, &PullOptions::default(), |_| ()),
                None => store.minimal(),
            });
            let _ = self.image.set(image.map_err(|cause| {
                let message = format!("cannot get the image of {}: {cause}", self.title());
                self.point_at(Error::new(ErrorKind::Environment, message))
            })?);
        }
        Ok(self.image.get())
    }

    /// Under Slurm every node is a job of its own, and may land on any machine.
    pub fn is_slurm(&self) -> bool {
        matches!(self.host.route, Route::Srun { .. })
    }

    /// Refuses a node that Slurm would keep in its queue for ever.
    pub fn require_a_node_of(&self, cores: Option<u32>) -> Result<(), Error> {
        let most = || *self.max_cores.get_or_init(|| self.host.route.max_cores());
        match cores.and_then(|cores| Some((cores, most()?))) {
            Some((cores, most)) if cores > most => {
                let title = self.title();
                let message =
                    format!("a node has {cores} cores, but Slurm's largest on {title} has {most}");
                Err(self.point_at(Error::input(message)).help("ask for fewer cores"))
            }
            _ => Ok(()),
        }
    }

    /// Returns a note for the user if `nodes`, the largest with `cores`, must queue for this host.
    pub fn wait(&self, nodes: usize, cores: Option<u32>) -> Option<String> {
        (self.queues() && nodes > 0).then(|| {
            let (jobs, title) = (words::several(nodes as u64, "job"), self.title());
            let up_to = if nodes > 1 { "up to " } else { "" };
            let size = cores.map(|it| format!(" of {up_to}{}", words::several(it.into(), "core")));
            let size = size.unwrap_or_default();
            format!("waiting for Slurm to start {jobs}{size} for {title}; `squeue` says why one is pending")
        })
    }

    /// Returns how to start the agent of a node with `cores`. The first call may copy the program.
    pub fn agent(&self, cores: Option<u32>) -> Result<Agent, Error> {
        let Host { route, program, lost_after, .. } = &self.host;
        let program = match (self.program.get(), program) {
            (Some(program), _) => program,
            (None, Some(path)) => &Program::At(path.clone()),
            (None, None) => {
                let brought = route.bring_this_program().map_err(|cause| {
                    self.unreachable(format!("cannot bring `sim` to {}: {cause}", self.title()))
                })?;
                self.program.get_or_init(|| brought)
            }
        };
        let command = route.command(program, cores);
        Ok(Agent {
            command: command.into(),
            heartbeat_timeout: *lost_after,
            queues: self.queues(),
            logs_in: matches!(route, Route::Ssh { .. }),
            tmpdir: self.host.setup.tmpdir.clone(),
        })
    }

    /// Returns what the host has for a node with `cores`.
    pub fn survey(
        &self,
        cores: Option<u32>,
        keep_going: &dyn Fn() -> bool,
    ) -> Result<doctor::Host, Error> {
        self.visit(cores, keep_going, false).map(|(host, _)| host)
    }

    /// Returns what the host has, and the doctor's findings there.
    pub fn examine(
        &self,
        keep_going: &dyn Fn() -> bool,
    ) -> Result<(doctor::Host, Vec<Finding>), Error> {
        self.visit(None, keep_going, true)
    }

    /// Turns a fault into an error, which points at this host if that is the cause.
    pub fn to_error(&self, fault: Fault) -> Error {
        let lead = self.name().map(|_| format!("on {}, ", self.title())).unwrap_or_default();
        match fault {
            Fault::Limit(limit) => simulate::refusal(limit),
            Fault::Interrupted => Error::new(ErrorKind::Interrupted, fault.to_string()),
            Fault::Refused { message, help, .. } if self.is_service() => {
                Error::new(ErrorKind::Environment, message).help(help)
            }
            Fault::Refused { message, help, .. } => self
                .point_at(Error::new(ErrorKind::Environment, lead + &message))
                .help(format!("{help}; `sim doctor` checks the whole host")),
            Fault::NotReady { .. } => self.unreachable(format!("{lead}{fault}")),
            other => Error::new(ErrorKind::Environment, other.to_string()),
        }
    }

    pub fn point_at(&self, error: Error) -> Error {
        self.host.name.iter().fold(error, |error, (_, place)| error.at(place.clone()))
    }

    /// Returns whether agents wait in Slurm's queue. A step of an allocation never does.
    fn queues(&self) -> bool {
        self.is_slurm() && !self.host.route.is_a_step()
    }

    fn visit(
        &self,
        cores: Option<u32>,
        keep_going: &dyn Fn() -> bool,
        examines: bool,
    ) -> Result<(doctor::Host, Vec<Finding>), Error> {
        let (node, agent) = (NodeId(0), self.agent(cores)?);
        let visit = || {
            let mut coordinator = Coordinator::new(|_| keep_going())?;
            let host = coordinator.connect([(node, agent)].into())?[&node].clone();
            let findings = examines.then(|| coordinator.examine(node, self.host.setup.clone()));
            Ok((host, findings.transpose()?.unwrap_or_default()))
        };
        visit().map_err(|fault| self.to_error(fault))
    }

    fn unreachable(&self, message: String) -> Error {
        let error = self.point_at(Error::new(ErrorKind::Environment, message));
        match &self.host.route {
            Route::Local => error,
            Route::Ssh { .. } => error.help(
                "`ssh` must log in there without a question; if `sim` cannot be copied or does not \
                 run there, install the same version, and give its path as `program`",
            ),
            route if route.is_a_step() => error.help(
                "the allocation must have free CPUs for the `cores` of every node, and its machines \
                 must see `sim` at the same path as here",
            ),
            Route::Srun { .. } => error.help(
                "Slurm's nodes must see `sim` at the same path as here; if not, add \
                 \"--bcast=/tmp/sim\" to `srun`, or give its path there as `program`",
            ),
        }
    }
}
