//! The value of `--on`.

use std::path::{Path, PathBuf};

use sandtable_real::Runtime;
use sandtable_real::service::Service;

use super::service::Location;
use crate::error::Error;
use crate::twin::inventory::Inventory;

#[derive(Clone, PartialEq, Eq)]
pub enum World {
    Sim,
    Real(RealWorld),
}

#[derive(Clone, PartialEq, Eq)]
pub enum RealWorld {
    ThisMachine(Runtime),
    Hosts(PathBuf),
    Service,
}

/// The flags that go with `--on e2b`.
#[derive(clap::Args)]
pub struct ServiceFlags {
    #[command(flatten)]
    location: Location,
    /// The template of every sandbox [default: the one with its workload's name, or else base]
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
}

impl ServiceFlags {
    pub fn require_none(&self) -> Result<(), Error> {
        let Self { location: Location { url, sandbox_url }, template } = self;
        let flags = [("--url", url), ("--sandbox-url", sandbox_url), ("--template", template)];
        let given = flags.into_iter().find(|(_, value)| value.is_some());
        given.map_or(Ok(()), |(flag, _)| Err(Error::input(format!("`{flag}` needs `--on e2b`"))))
    }
}

impl World {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "sim" => Ok(Self::Sim),
            _ => RealWorld::parse(text).map(Self::Real).map_err(|_| expected("sim, ")),
        }
    }

    /// Returns the hosts of a real world, or `None` for the simulator.
    pub fn inventory(&self, flags: &ServiceFlags) -> Result<Option<Inventory>, Error> {
        match self {
            Self::Sim => flags.require_none().map(|()| None),
            Self::Real(world) => world.inventory(flags).map(Some),
        }
    }
}

impl RealWorld {
    pub fn parse(text: &str) -> Result<Self, String> {
        let path = Path::new(text);
        match text {
            "firecracker" => Ok(Self::ThisMachine(Runtime::Firecracker)),
            "container" => Ok(Self::ThisMachine(Runtime::Container)),
            "process" => Ok(Self::ThisMachine(Runtime::Process)),
            "e2b" => Ok(Self::Service),
            _ if path.extension().is_some() || path.exists() && !path.is_dir() && text != "sim" => {
                Ok(Self::Hosts(path.into()))
            }
            _ => Err(expected("")),
        }
    }

    pub fn inventory(&self, flags: &ServiceFlags) -> Result<Inventory, Error> {
        match self {
            Self::ThisMachine(runtime) => {
                flags.require_none().map(|()| Inventory::this_machine(*runtime))
            }
            Self::Hosts(path) => flags.require_none().and_then(|()| Inventory::read(path)),
            Self::Service => {
                let ((addresses, key), template) =
                    (flags.location.resolve()?, flags.template.clone());
                Ok(Inventory::of_service(Service { addresses, key, template }))
            }
        }
    }
}

fn expected(also: &str) -> String {
    format!(
        "expected {also}firecracker, container, process, e2b, or a hosts file such as hosts.toml"
    )
}
