//! Ends the sandbox when no host has kept it for a stated time.

use std::io;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::connection::Connection;
use crate::messages::{Reply, Result};

/// How long a new sandbox waits for its first host.
const FIRST_WAIT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Keepers {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    open: usize,
    ever: u64,
    linger: Option<Duration>,
}

impl Keepers {
    /// Returns when the host hangs up.
    pub fn keep(&self, connection: &Connection, linger: Duration) -> Result<()> {
        self.change(|it| {
            *it = State { open: it.open + 1, ever: it.ever + 1, linger: Some(linger) }
        });
        let _ = connection.send(Reply::Done);
        let _ = io::copy(&mut connection.socket(), &mut io::sink());
        self.change(|it| it.open -= 1);
        Ok(())
    }

    pub fn exit_when_abandoned(&self) {
        let mut state = self.state.lock().unwrap();
        loop {
            state = self.changed.wait_while(state, |it| it.open > 0).unwrap();
            let (ever, linger) = (state.ever, state.linger.unwrap_or(FIRST_WAIT));
            state = self.changed.wait_timeout_while(state, linger, |it| it.ever == ever).unwrap().0;
            if state.ever == ever {
                std::process::exit(0);
            }
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().unwrap());
        self.changed.notify_one();
    }
}
