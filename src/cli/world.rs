//! The value of `--on`.

use std::path::{Path, PathBuf};

use sandtable_real::Runtime;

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
}

impl World {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "sim" => Ok(Self::Sim),
            _ => RealWorld::parse(text).map(Self::Real).map_err(|_| expected("sim, ")),
        }
    }

    /// Returns the hosts of a real world, or `None` for the simulator.
    pub fn inventory(&self) -> Result<Option<Inventory>, Error> {
        match self {
            Self::Sim => Ok(None),
            Self::Real(world) => world.inventory().map(Some),
        }
    }
}

impl RealWorld {
    pub fn parse(text: &str) -> Result<Self, String> {
        let path = Path::new(text);
        match text {
            "firecracker" => Ok(Self::ThisMachine(Runtime::Firecracker)),
            "process" => Ok(Self::ThisMachine(Runtime::Process)),
            _ if path.extension().is_some() || path.exists() && !path.is_dir() && text != "sim" => {
                Ok(Self::Hosts(path.into()))
            }
            _ => Err(expected("")),
        }
    }

    pub fn inventory(&self) -> Result<Inventory, Error> {
        match self {
            Self::ThisMachine(runtime) => Ok(Inventory::this_machine(*runtime)),
            Self::Hosts(path) => Inventory::read(path),
        }
    }
}

fn expected(also: &str) -> String {
    format!("expected {also}firecracker, process, or a hosts file such as hosts.toml")
}
