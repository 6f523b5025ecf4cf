//! The program that `sim serve ... -- COMMAND` runs against its own server.

use std::ffi::OsString;
use std::io;
use std::process::{Child, Command, ExitStatus};

use crate::cli::keys::ADMIN_KEY;
use crate::error::{Error, ErrorKind};

/// Dropping this value kills a program that still runs.
pub struct Harness {
    name: String,
    child: io::Result<Child>,
}

impl Harness {
    /// Starts the program, if `words` name one. One that cannot start counts as having ended.
    pub fn start(words: &[OsString], variables: &[(&str, &str)]) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).envs(variables.iter().copied()).env_remove(ADMIN_KEY);
        Some(Self { name: program.to_string_lossy().into(), child: command.spawn() })
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_ok_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    /// Fails unless the program has succeeded.
    pub fn verdict(mut self) -> Result<(), Error> {
        let (outlasts, name) = (self.is_running(), self.name.clone());
        let cannot_run = |cause| Error::input(format!("cannot run `{name}`: {cause}"));
        let problem = match self.end().map_err(cannot_run)? {
            status if status.success() => return Ok(()),
            _ if outlasts => format!("the server stopped before `{name}`, which was killed"),
            status => format!("`{name}` failed ({status})"),
        };
        Err(Error::new(ErrorKind::Gate, problem))
    }

    fn end(&mut self) -> Result<ExitStatus, String> {
        let child = self.child.as_mut().map_err(|cause| cause.to_string())?;
        child.kill().and_then(|()| child.wait()).map_err(|cause| cause.to_string())
    }
}

impl Drop for Harness {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
