//! The sandbox's defaults, and how they complete a call's user, path and environment.

use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use crate::accounts::{Accounts, User};
use crate::files::Place;
use crate::identity::Identity;
use crate::messages::{Configuration, Location, Pairs, Result};
use crate::sys;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Defaults {
    identity: Identity,
    configuration: Mutex<Configuration>,
}

impl Defaults {
    pub fn new(identity: Identity) -> Self {
        Self { identity, configuration: Mutex::default() }
    }

    pub fn configure(&self, configuration: Configuration) -> Result<()> {
        for name in &configuration.accounts {
            let accounts = Accounts::read();
            if accounts.find(name).is_err() {
                let home = accounts.add(name)?.home;
                std::fs::create_dir_all("/home")?;
                let place =
                    self.locate(&Location { path: "~".into(), user: Some(name.clone()) })?;
                place.make_folders(&home)?;
            }
        }
        if let Some(name) = &configuration.hostname {
            sys::set_hostname(name)?;
        }
        // Container runtimes supply this file, so images leave it out or empty.
        if !Path::new("/etc/hosts").metadata().is_ok_and(|it| it.len() > 0) {
            std::fs::create_dir_all("/etc")?;
            let mut hosts = sys::open(Path::new("/etc/hosts"), sys::APPEND)?;
            hosts.write_all(b"127.0.0.1 localhost\n::1 localhost\n")?;
        }
        self.identity.adapt_image()?;
        let has_workdir = configuration.workdir.is_some();
        *self.configuration.lock().unwrap() = configuration;
        if has_workdir {
            let workdir = self.locate(&Location { path: String::new(), user: None })?;
            workdir.make_folders(&workdir.path)?;
        }
        Ok(())
    }

    pub fn locate(&self, location: &Location) -> Result<Place<'_>> {
        let Configuration { user, workdir, .. } = self.configuration.lock().unwrap().clone();
        let accounts = Accounts::read();
        let named = location.user.clone().into_iter().chain(user).find(|it| !it.is_empty());
        let user = accounts.find(named.as_deref().unwrap_or("root"))?;
        let workdir = workdir.filter(|_| location.path.is_empty());
        let named = Path::new(workdir.as_ref().unwrap_or(&location.path));
        let mut path = PathBuf::new();
        for part in user.home.join(named.strip_prefix("~").unwrap_or(named)).components() {
            match part {
                Component::ParentDir => drop(path.pop()),
                part => path.push(part),
            }
        }
        Ok(Place { path, user, accounts, identity: &self.identity })
    }

    /// Returns the variables that every command of `user` starts from.
    pub fn environment(&self, user: &User) -> Pairs {
        let home = user.home.to_string_lossy();
        let basic =
            [("PATH", PATH), ("HOME", &home), ("USER", &user.name), ("LOGNAME", &user.name)];
        let basic = basic.into_iter().map(|(name, value)| (name.into(), value.into()));
        basic.chain(self.configuration.lock().unwrap().env.clone()).collect()
    }
}
