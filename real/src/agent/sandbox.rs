//! One sandbox's life, as one task: the orders that it takes, and the one answer to each.

use std::collections::VecDeque;
use std::pin::pin;
use std::rc::Rc;

use sandtable_model::units::{Bytes, Span};
use tokio::sync::mpsc::UnboundedReceiver;

use super::body::{Body, Source, State};
use super::clock::Meter;
use super::firecracker::Size;
use super::guest::{Failure, Job};
use super::node::{Op, Shared, failed};
use super::ration::Ration;
use super::work::ROUND_BITS;
use crate::protocol::{self, Intake, Outcome, Reason, Report};

pub enum Order {
    Exec(Op, Command),
    Upkeep(Op, Upkeep),
    Stop(Op),
    Cancel(u64),
}

pub enum Command {
    Work { cpu: Span, wait: Span, threads: u16, intake: Intake },
    Shell { text: String, max_output: Bytes },
}

pub enum Upkeep {
    Snapshot,
    Pause { swap: bool },
    Resume,
    Reset { template: Option<usize> },
}

/// All that a create needs, checked.
pub type Birth = (Source, Size, Ration);

/// Runs until the sandbox is gone. It ends, too, when `orders` closes.
pub async fn live(
    node: Rc<Shared>,
    id: u64,
    orders: UnboundedReceiver<Order>,
    create: Op,
    (source, size, ration): Birth,
) {
    let meter = Meter::default();
    let life = async {
        let mut sandbox = Sandbox {
            node: &node,
            id,
            orders,
            deferred: VecDeque::new(),
            body: Body::new(&node, size, ration),
            command: None,
            meter: &meter,
            charged: Span::ZERO,
        };
        let mut going = sandbox.attend(create, async |body| body.start(source).await).await;
        let end = loop {
            match going {
                Ok(()) => going = sandbox.step().await,
                Err(end) => break end,
            }
        };
        sandbox.end(end).await;
    };
    meter.run(life).await;
}

struct Sandbox<'a> {
    node: &'a Shared,
    id: u64,
    orders: UnboundedReceiver<Order>,
    /// Those that came during a create or upkeep, and wait for its end.
    deferred: VecDeque<Order>,
    body: Body<'a>,
    /// The command under way, and the CPU time that it used before any pause.
    command: Option<(Op, Span)>,
    meter: &'a Meter,
    /// The CPU time that has been put down to operations so far.
    charged: Span,
}

enum End {
    /// By a stop, or by the agent's own end.
    Stopped(Option<Op>),
    /// With the create or upkeep that failed, if it was one.
    Failed(Option<Op>, Failure),
}

impl<'a> Sandbox<'a> {
    /// Takes the next order, or the end of the command or of the process.
    async fn step(&mut self) -> Result<(), End> {
        let order = match self.deferred.pop_front() {
            Some(order) => Some(order),
            None => tokio::select! {
                biased;
                order = self.orders.recv() => order,
                result = self.body.run(self.command.is_some()) => {
                    result.map_err(|failure| End::Failed(None, failure))?;
                    self.end_the_command(Outcome::Ok);
                    return Ok(());
                }
            },
        };
        match order {
            Some(order @ Order::Exec(..)) if self.body.state == State::Destroyed => {
                self.node.turn_down(order);
            }
            Some(Order::Exec(op, command)) => match self.job(command) {
                Ok(job) => {
                    self.body.guest.begin(&self.body.child, job);
                    self.command = Some((op, Span::ZERO));
                }
                Err(why) => self.node.done(op, failed(Reason::BadRequest, &why)),
            },
            Some(Order::Upkeep(op, upkeep)) => return self.keep_up(op, upkeep).await,
            Some(Order::Cancel(id)) if self.command.as_ref().is_some_and(|(op, _)| op.id == id) => {
                self.cut_short(None);
                // The stop or the reset is charged for the teardown, as any is.
                self.body.destroy().await;
            }
            Some(Order::Cancel(_)) => {}
            Some(Order::Stop(op)) => return Err(self.stop(None, Some(op))),
            None => return Err(self.stop(None, None)),
        }
        Ok(())
    }

    async fn keep_up(&mut self, op: Op, upkeep: Upkeep) -> Result<(), End> {
        self.command = self.command.take().map(|(op, used)| (op, used + self.charge()));
        let (node, id, is_idle) = (self.node, self.id, self.command.is_none());
        let why = match upkeep {
            Upkeep::Pause { swap } if !swap || node.snapshots().is_ok_and(|it| it.swaps) => {
                return self.attend(op, async |body| body.pause(swap).await).await;
            }
            Upkeep::Pause { .. } => "the node was not prepared for swapping".into(),
            Upkeep::Resume => return self.attend(op, async |body| body.resume().await).await,
            Upkeep::Snapshot => match node.snapshots() {
                Ok(_) if is_idle && self.body.state == State::Running => {
                    return self.attend(op, async |body| body.snapshot(id).await).await;
                }
                Ok(_) => "only a sandbox that runs and has no command takes a snapshot".into(),
                Err(why) => why,
            },
            Upkeep::Reset { template } => {
                match node.birth(template, self.body.size, self.body.ration.provision.clone()) {
                    Ok((source, size, ration)) => {
                        self.cut_short(None);
                        let reset = async |body: &mut Body<'a>| {
                            body.destroy().await;
                            (body.size, body.ration) = (size, ration);
                            body.start(source).await
                        };
                        return self.attend(op, reset).await;
                    }
                    Err(why) => why,
                }
            }
        };
        node.done(op, failed(Reason::BadRequest, &why));
        Ok(())
    }

    /// Runs `task` for `op` until it ends or an order cuts it short.
    async fn attend(
        &mut self,
        op: Op,
        task: impl AsyncFnOnce(&mut Body<'a>) -> Result<(), Failure>,
    ) -> Result<(), End> {
        let ended = {
            let mut task = pin!(task(&mut self.body));
            loop {
                let order = tokio::select! {
                    biased;
                    order = self.orders.recv() => order,
                    result = &mut task => break Ok(result),
                };
                match order {
                    Some(Order::Cancel(id)) if id == op.id => break Err(order),
                    Some(Order::Stop(_)) | None => break Err(order),
                    Some(order) => self.deferred.push_back(order),
                }
            }
        };
        match ended {
            Ok(Ok(())) => self.done(op, Outcome::Ok),
            Ok(Err(failure)) => return Err(End::Failed(Some(op), failure)),
            Err(Some(Order::Stop(stop))) => return Err(self.stop(Some(op), Some(stop))),
            Err(None) => return Err(self.stop(Some(op), None)),
            Err(Some(_)) => {
                self.cut_short(Some(op));
                self.body.destroy().await;
            }
        }
        Ok(())
    }

    /// Gives a command in the guest's form.
    fn job(&mut self, command: Command) -> Result<Job, String> {
        if let Some((op, _)) = &self.command {
            return Err(format!("the sandbox is busy with operation {}", op.id));
        }
        match command {
            Command::Work { cpu, wait, threads, intake } => {
                let word = self.word(cpu, threads)?;
                Ok(Job::Work { chores: self.body.ration.take(&intake)?, word, wait })
            }
            Command::Shell { .. } if !self.body.guest.has_a_shell() => {
                Err("only a Linux guest runs a shell command".into())
            }
            Command::Shell { text, max_output } => {
                sandtable_model::commands::check_command(&text)
                    .map_err(|problem| format!("a command {problem}"))?;
                Ok(Job::Shell { text, max_output })
            }
        }
    }

    fn word(&self, cpu: Span, threads: u16) -> Result<u64, String> {
        let (rate, most) = (self.node.equipment.work_rate, self.body.size.threads);
        let rounds = u128::from(cpu.0) * u128::from(rate) / u128::from(Span::SECOND.0);
        if !(1..=most).contains(&threads) {
            Err(format!("a command cannot have {threads} threads: from 1 to {most}"))
        } else if rounds >> ROUND_BITS != 0 {
            Err(format!("a command cannot do more than {} s of work", (1 << ROUND_BITS) / rate))
        } else {
            Ok(rounds as u64 | u64::from(threads) << ROUND_BITS)
        }
    }

    fn stop(&mut self, under_way: Option<Op>, stop: Option<Op>) -> End {
        self.cut_short(under_way);
        End::Stopped(stop)
    }

    /// Kills the process, and answers `op` and the command as cancelled.
    fn cut_short(&mut self, op: Option<Op>) {
        self.end_the_command(Outcome::Cancelled);
        op.into_iter().for_each(|op| self.done(op, Outcome::Cancelled));
        self.body.child.kill();
    }

    /// Nothing is reported gone until its process and its files are.
    async fn end(&mut self, end: End) {
        let ran = self.body.guest.take_ran(&self.body.child);
        let how = self.body.destroy().await;
        match end {
            End::Stopped(stop) => stop.into_iter().for_each(|stop| self.done(stop, Outcome::Ok)),
            End::Failed(None, _) if self.command.is_none() => {
                self.node.report(Report::Died { sandbox: self.id, detail: how });
            }
            End::Failed(op, failure) => {
                let outcome = explain(failure, &how, op.is_some());
                op.into_iter().for_each(|op| self.done(op, outcome.clone()));
                self.answer_the_command(ran, outcome);
            }
        }
        self.orders.close();
        self.node.forget(self.id);
        while let Some(order) = self.deferred.pop_front().or_else(|| self.orders.try_recv().ok()) {
            self.node.turn_down(order);
        }
    }

    fn end_the_command(&mut self, outcome: Outcome) {
        let ran = self.body.guest.take_ran(&self.body.child);
        self.answer_the_command(ran, outcome);
    }

    fn answer_the_command(&mut self, ran: Option<protocol::Ran>, outcome: Outcome) {
        if let Some((op, used)) = self.command.take() {
            let cpu = used + self.charge();
            self.node.done_at_a_cost(op, cpu, Span::ZERO, ran, outcome);
        }
    }

    fn done(&mut self, op: Op, outcome: Outcome) {
        let cpu = self.charge();
        self.node.done_at_a_cost(op, cpu, self.body.child.take_launch(), None, outcome);
    }

    /// The CPU time since the last call.
    fn charge(&mut self) -> Span {
        let cpu = self.body.cpu() + self.meter.total() - self.charged;
        self.charged += cpu;
        cpu
    }
}

/// `how` is how the process ended. What a command printed is no evidence of a full disk.
fn explain(Failure(reason, why): Failure, how: &str, writes_files: bool) -> Outcome {
    // Of a flood, a misread or a full disk, the process has nothing to add.
    let detail = match reason {
        Reason::OutputLimit | Reason::BadRead | Reason::DiskFull => why,
        _ => format!("{why} ({how})"),
    };
    // Firecracker prints the operating system's error, and has no status for it.
    let is_full = ["No space left on device", "uota exceeded"].iter().any(|it| detail.contains(it));
    failed(if writes_files && is_full { Reason::DiskFull } else { reason }, &detail)
}
