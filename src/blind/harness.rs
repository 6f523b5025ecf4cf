//! Plays rollouts against a server, as an agent's harness would, and watches the machine's memory.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use sandtable_e2b::Client;
use sandtable_e2b::client::Failure;
use sandtable_e2b::sandboxes::NewSandbox;
use sandtable_real::service::run_to_success;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

use super::conditions::{Condition, ROLLOUTS, WARM_UP};
use super::{Commands, Server, memory};
use crate::error::{Error, ErrorKind, printable};

const SAMPLING: Duration = Duration::from_millis(20);
/// A command that runs alone is soon over, and leaves a core to spare.
const SAMPLING_ALONE: Duration = Duration::from_millis(5);
/// After the warm-up, a pool has this long to boot.
const SETTLING: Duration = Duration::from_millis(500);
/// The warm-up ends with so many rollouts that run nothing, to show what a stop takes by itself.
pub const EMPTY_ROLLOUTS: u64 = 4;
const TIMEOUT_S: u32 = 3_600;

pub struct Harness {
    pub commands: Rc<Commands>,
    /// The rollouts take this many scripts in turn.
    pub scripts: u64,
}

/// What the harness saw of one run. Bytes count from what the machine held as the server started.
pub struct Observed {
    pub makespan: f64,
    /// The bytes just before the first rollout.
    pub at_rest: f64,
    /// These were taken at even intervals.
    pub memory: Vec<Reading>,
}

pub struct Reading {
    pub bytes: f64,
    /// What had begun last. With one worker, nothing else was going on.
    pub activity: Activity,
}

/// A turn and the command after it have one number, which counts through all rollouts from 0.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Activity {
    Turn(u64),
    Command(u64),
    #[default]
    CreateOrStop,
}

struct Player {
    client: Client,
    commands: Rc<Commands>,
    next: Cell<u64>,
    steps: Cell<u64>,
    activity: Cell<Activity>,
}

impl Harness {
    /// Plays the condition's rollouts. An error of `keep_going` ends them.
    pub fn play(
        &self,
        server: &Server,
        condition: &Condition,
        keep_going: &dyn Fn() -> Result<(), Error>,
    ) -> Result<Observed, Error> {
        let environment =
            |cause: std::io::Error| Error::new(ErrorKind::Environment, cause.to_string());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let baseline = memory::held().map_err(environment)?;
        let held = || memory::held().map(|bytes| bytes - baseline).map_err(environment);
        let sampling = if condition.workers == 1 { SAMPLING_ALONE } else { SAMPLING };
        let watch = async |player: &Player, mut workers: JoinSet<Result<(), Error>>| {
            let mut samples = Vec::new();
            loop {
                match tokio::time::timeout(sampling, workers.join_next()).await {
                    Ok(None) => return Ok::<_, Error>(samples),
                    Ok(Some(ended)) => ended.expect("a worker does not panic")?,
                    Err(_) => {
                        samples.push(Reading { bytes: held()?, activity: player.activity.get() })
                    }
                }
                keep_going()?;
            }
        };
        let (scripts, rollouts) = (self.scripts, condition.rollouts);
        LocalSet::new().block_on(&runtime.map_err(environment)?, async {
            let (client, commands) = (server.client()?, self.commands.clone());
            let (next, steps, activity) = Default::default();
            let player = Rc::new(Player { client, commands, next, steps, activity });
            if !condition.is_cold {
                let (mut warming, own) = (JoinSet::new(), player.clone());
                warming.spawn_local(async move { own.warm_up().await });
                watch(&player, warming).await?;
            }
            let (mut workers, at_rest, began) = (JoinSet::new(), held()?, Instant::now());
            for _ in 0..condition.workers {
                workers.spawn_local(player.clone().work(scripts, rollouts));
            }
            let memory = watch(&player, workers).await?;
            Ok(Observed { makespan: began.elapsed().as_secs_f64(), at_rest, memory })
        })
    }
}

impl Player {
    /// Brings the image to the node and to its disk, and shows that every command works.
    async fn warm_up(&self) -> Result<(), Error> {
        let commands = self.commands.0.iter().map(String::as_str);
        self.rollout(WARM_UP, commands.map(|command| (Duration::ZERO, command))).await?;
        for _ in 0..EMPTY_ROLLOUTS {
            self.rollout(WARM_UP, std::iter::empty()).await?;
        }
        self.steps.set(0);
        sleep(SETTLING).await;
        Ok(())
    }

    async fn work(self: Rc<Self>, scripts: u64, rollouts: u64) -> Result<(), Error> {
        while self.next.get() < rollouts {
            let number = self.next.replace(self.next.get() + 1);
            self.rollout(ROLLOUTS, self.commands.script(number % scripts)).await?;
        }
        Ok(())
    }

    async fn rollout(
        &self,
        template: &str,
        script: impl Iterator<Item = (Duration, &str)>,
    ) -> Result<(), Error> {
        let refused = |failure: Failure| Error::new(ErrorKind::Environment, failure.to_string());
        let new = NewSandbox {
            template_id: template.into(),
            timeout: Some(TIMEOUT_S),
            ..Default::default()
        };
        let sandbox = self.client.create(&new).await.map_err(refused)?;
        for (turn, command) in script {
            let step = self.steps.replace(self.steps.get() + 1);
            self.activity.set(Activity::Turn(step));
            sleep(turn).await;
            self.activity.set(Activity::Command(step));
            let ran = run_to_success(&self.client, &sandbox, command).await;
            ran.map_err(|failure| {
                let said = failure.to_string().replace(command, &printable(command, 60));
                Error::input(format!("a command failed: {said}"))
                    .help("give an --image that has its programs, or other --commands")
            })?;
        }
        self.activity.set(Activity::CreateOrStop);
        self.client.kill(&sandbox.sandbox_id).await.map_err(refused)
    }
}
