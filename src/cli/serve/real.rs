//! `sim serve` on real hosts.

use std::fs;
use std::io::{ErrorKind::NotFound, Write};
use std::path::{Path, PathBuf};

use sandtable_config::scenario::ImageName;
use sandtable_real::coordinator::Fault;
use sandtable_real::launch::Route;
use sandtable_real::{Persistence, Runtime};
use sandtable_serve::cluster::{Cluster, Hosts, Recovered};
use sandtable_serve::egress::{Bound, Egress, Pattern};
use sandtable_serve::{Engine, token};

use super::{Harness, Server, images};
use crate::cli::produce::RESULTS;
use crate::cli::tell;
use crate::cli::world::{RealWorld, World};
use crate::error::{Error, ErrorKind};
use crate::folder::{self, Folder};
use crate::twin::hosting::Hosting;
use crate::twin::inventory::Inventory;
use crate::twin::reading;
use crate::{simulate, words};

/// The file in the result folder that holds an [`Identity`], until the server stops in order.
const IDENTITY: &str = ".sandtable-service";

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Where the sandboxes run: sim; container or firecracker on this machine; or a hosts file
    #[arg(long, value_name = "WORLD", default_value = "sim", value_parser = World::parse, conflicts_with = "proxy")]
    on: World,
    /// The same as --on FILE
    #[arg(long, value_name = "FILE", conflicts_with_all = ["on", "proxy", "slurm"])]
    hosts: Option<PathBuf>,
    /// Start each node of `--on container` or `--on firecracker` as a Slurm job
    #[arg(long, conflicts_with = "proxy")]
    slurm: bool,
    /// The kernel that `--on firecracker` boots: an ELF vmlinux, or a bzImage [default: the host's own]
    #[arg(long, value_name = "FILE", conflicts_with = "proxy")]
    kernel: Option<PathBuf>,
    /// That kernel's modules [default: lib/modules/VERSION, for boot/vmlinuz-VERSION]
    #[arg(long, value_name = "DIR", requires = "kernel")]
    modules: Option<PathBuf>,
    /// The OCI image of every template: a registry's name for it, an OCI layout or an archive
    #[arg(long, value_name = "REFERENCE", conflicts_with = "proxy")]
    image: Option<String>,
    /// A real sandbox's port has the host name PORT-ID.DOMAIN [default: localhost, with the port]
    #[arg(long, value_name = "DOMAIN", conflicts_with = "proxy")]
    domain: Option<String>,
    /// The most that real sandboxes may reach, through an HTTP proxy: `all` public addresses, or
    /// addresses, ranges and names such as 10.1.0.0/16,*.example.com [default: nothing]
    #[arg(long, value_name = "LIST", value_delimiter = ',', conflicts_with = "proxy")]
    allow_out: Vec<Pattern>,
}

/// What a server that starts after a crash needs of the one before: the name under which the nodes
/// keep its sandboxes, and the secret from which their tokens follow.
#[derive(serde::Serialize, serde::Deserialize)]
struct Identity {
    name: String,
    secret: String,
}

impl Arguments {
    /// Returns the hosts, or `None` for the simulator.
    pub fn inventory(&self) -> Result<Option<Inventory>, Error> {
        let world =
            self.hosts.clone().map_or(self.on.clone(), |path| World::Real(RealWorld::Hosts(path)));
        if self.kernel.is_some()
            && world != World::Real(RealWorld::ThisMachine(Runtime::Firecracker))
        {
            return Err(Error::input("`--kernel` needs `--on firecracker`")
                .help("a hosts file has the key `kernel`"));
        }
        let mut inventory = match (world, self.slurm) {
            (World::Real(RealWorld::ThisMachine(runtime)), _) => {
                let mut inventory = Inventory::this_machine(runtime);
                if self.slurm {
                    inventory.targets[0].host.route = Route::Srun { options: Vec::new() };
                }
                inventory
            }
            (World::Real(RealWorld::Hosts(path)), false) => Inventory::read(&path)?,
            (World::Real(RealWorld::Service), _) => {
                return Err(Error::input("`--on e2b` cannot be served")
                    .help("`--proxy URL` records a service"));
            }
            (_, true) => {
                let help = "in a hosts file, `srun = []` starts a host's nodes through Slurm";
                return Err(Error::input("`--slurm` needs `--on container` or `--on firecracker`")
                    .help(help));
            }
            (World::Sim, _) => {
                let flags = [
                    ("--image", self.image.is_some()),
                    ("--domain", self.domain.is_some()),
                    ("--allow-out", !self.allow_out.is_empty()),
                ];
                let given = flags.into_iter().find(|(_, is_given)| *is_given);
                let needs = |flag| {
                    Error::input(format!("`{flag}` needs real sandboxes"))
                        .help("add `--on container`")
                };
                return given.map_or(Ok(None), |(flag, _)| Err(needs(flag)));
            }
        };
        let absolute =
            |path: &Option<PathBuf>| path.as_ref().and_then(|it| std::path::absolute(it).ok());
        let runtime = inventory.targets[0].host.setup.runtime;
        for target in &mut inventory.targets {
            let (problem, help) = match target.host.setup.runtime {
                own @ (Runtime::Container | Runtime::Firecracker) if own != runtime => (
                    "a server's hosts must have one runtime, since snapshots pass between them"
                        .into(),
                    "serve containers and microVMs with a server for each",
                ),
                Runtime::Container => continue,
                Runtime::Firecracker => {
                    target.host.boot_linux(absolute(&self.kernel), absolute(&self.modules));
                    continue;
                }
                other => (
                    format!("the `{other}` runtime cannot serve users' commands"),
                    "use the `container` or the `firecracker` runtime",
                ),
            };
            return Err(target.point_at(Error::input(problem)).help(help));
        }
        Ok(Some(inventory))
    }
}

pub fn serve(
    arguments: &super::Arguments,
    path: &Path,
    inventory: &Inventory,
) -> Result<Option<Harness>, Error> {
    if arguments.speed.is_some() {
        return Err(Error::input(
            "`--speed` needs the simulator, since real commands take real time",
        ));
    }
    let bound = Bound::new(arguments.real.allow_out.clone())
        .map_err(|why| Error::input(format!("in `--allow-out`, {why}")))?;
    let egress = Egress::new(bound).map_err(|cause| {
        Error::new(ErrorKind::Environment, format!("cannot start the proxy: {cause}"))
    })?;
    if !egress.bound().is_empty() {
        egress.shield(inventory.targets.iter().flat_map(|it| it.host.route.addresses()));
    }
    let scratch =
        inventory.targets.iter().filter_map(|it| Some(it.host.setup.linux.as_ref()?.scratch)).min();
    let layers = arguments.changes.lay_over(path)?.serving()?.for_real_sandboxes(scratch.is_some());
    let plain = layers.clone().resolve()?;
    // The hosts are checked against the scenario's own load, which is synthetic.
    let mut background = plain.model.clone();
    for workload in background.workloads.iter_mut().filter(|it| it.options.is_served) {
        (workload.options.is_served, workload.commands.texts, workload.drawn_from) =
            Default::default();
    }
    let mut hosting = Hosting::for_serving(&background, inventory)?;
    let forced =
        arguments.real.image.clone().map(|text| ImageName { text, folder: PathBuf::new() });
    let (scenario, provisions) = images::provide(layers, &plain, forced.as_ref(), scratch)?;
    let mut server = Server::open(arguments, path, &scenario, Some(&inventory.name))?;
    if !scenario.serving.rules.is_empty() {
        tell("note", &["commands really run, so `serve.rules` do not apply".into()]);
    }

    let identity_file = server.out.join(IDENTITY);
    let identity = Identity::read(&identity_file)?;
    token::use_secret(&identity.secret);
    hosting.persistence =
        Some(Persistence { name: identity.name.clone(), linger: scenario.serving.linger });
    tell("note", &[hosting.notes(), hosting.waits()].concat());
    let nodes = hosting.start(|_| server.meter.check().is_ok())?.into_nodes();
    let names = [&RESULTS[..], &[folder::JOURNAL]].concat();
    let (mut folder, trace) =
        Folder::for_serving(&server.out, &names, &scenario.resolved(), &scenario.files)?;
    let journal = Box::new(folder.create(folder::JOURNAL)?);
    folder.commit()?;
    identity.write(&identity_file).map_err(|cause| folder.failed(IDENTITY, &cause))?;

    let (engine, handle) = Engine::new();
    let port = server.url.rsplit(':').next().unwrap_or_default();
    let domain = arguments.real.domain.clone().unwrap_or_else(|| format!("localhost:{port}"));
    let waker = handle.clone();
    let hosts =
        Hosts { nodes, provisions, journal, domain, egress, wake: Box::new(move || waker.wake()) };
    let mut cluster = Cluster::real(&scenario, server.options(trace), hosts).map_err(to_error)?;
    report(cluster.recover(&scenario));
    let mut served = server.run((engine, handle), cluster, &scenario, |_| true)?;
    std::mem::replace(&mut served.results, Ok(None)).map_err(|fault| {
        to_error(fault)
            .help("the sandboxes wait for a server with the same --out, for `serve.linger`")
    })?;
    let _ = fs::remove_file(identity_file);

    let journal = server.out.join(folder::JOURNAL);
    let reading = reading::read(&scenario, reading::open(&journal)?, (), |_| {})?;
    tell("note", &reading.details);
    server.write(&scenario, served, &reading.results, None, folder)?;
    Ok(server.harness)
}

pub fn to_error(fault: Fault) -> Error {
    match fault {
        Fault::Limit(limit) => simulate::refusal(limit),
        other => Error::new(ErrorKind::Environment, other.to_string()),
    }
}

fn report(Recovered { sandboxes, snapshots, lost }: Recovered) {
    if sandboxes + snapshots > 0 {
        let found = [words::several(sandboxes, "sandbox"), words::several(snapshots, "snapshot")];
        tell("note", &[format!("took over {} from the earlier server", found.join(" and "))]);
    }
    if lost > 0 {
        let why = "the scenario has no template or no room for them";
        tell(
            "warning",
            &[format!("destroyed {lost} of the earlier server's sandboxes and snapshots: {why}")],
        );
    }
}

impl Identity {
    /// Returns the identity of a server that was killed, or else a new one.
    fn read(path: &Path) -> Result<Self, Error> {
        match fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Err(cause) if cause.kind() == NotFound => Ok(Self {
                name: format!("{:.12}", token::new_secret()),
                secret: token::new_secret(),
            }),
            other => other.map_err(|cause| Error::unreadable(path, &cause)),
        }
    }

    /// Writes a file that only its owner may read.
    fn write(&self, path: &Path) -> std::io::Result<()> {
        let mut staged = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        staged.write_all(&serde_json::to_vec(self)?)?;
        Ok(staged.persist(path).map(drop)?)
    }
}
