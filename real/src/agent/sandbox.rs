//! One sandbox's life, as one task: its create, its commands, and whichever end comes.

use std::pin::pin;
use std::rc::Rc;

use sandtable_model::units::{Bytes, Span};
use tokio::sync::mpsc::UnboundedReceiver;

use super::child::{Child, Gone};
use super::clock::{self, Meter};
use super::firecracker;
use super::launcher::Program;
use super::node::{Op, Shared, failed};
use super::scratch::Socket;
use super::work::{DONE, READY, ROUND_BITS};
use crate::protocol::{Outcome, Reason, Report};

pub enum Order {
    Exec(Op, Command),
    Stop(Op),
    Cancel(u64),
}

pub struct Command {
    pub cpu: Span,
    pub wait: Span,
    pub threads: u16,
}

/// Runs until the sandbox is gone. It ends, too, when `orders` closes.
pub async fn live(
    node: Rc<Shared>,
    id: u64,
    orders: UnboundedReceiver<Order>,
    create: Op,
    threads: u16,
    memory: Bytes,
) {
    let meter = Meter::default();
    let life = async {
        let firecracker = node.equipment.firecracker.as_ref();
        let (program, socket) = firecracker.map_or((Program::default(), None), |firecracker| {
            let socket = firecracker.scratch.socket();
            (firecracker.program(&socket), Some(socket))
        });
        let child = Child::new(node.equipment.launcher.launch(program));
        let (node, meter) = (&*node, &meter);
        let mut sandbox =
            Sandbox { node, id, threads, orders, child, socket, meter, charged: Span::ZERO };
        let end = sandbox.work(create, memory).await;
        sandbox.end(end).await;
    };
    meter.run(life).await;
}

struct Sandbox<'a> {
    node: &'a Shared,
    id: u64,
    threads: u16,
    orders: UnboundedReceiver<Order>,
    child: Child,
    socket: Option<Socket>,
    meter: &'a Meter,
    /// The CPU time that operations have reported so far.
    charged: Span,
}

enum End {
    /// By a stop, or by the agent's own end.
    Stopped(Option<Op>),
    /// By a cancel. Its stop is still to come.
    Killed,
    Failed(Op, Failure),
    Died,
}

struct Failure(Reason, String);

/// How an operation ended: by itself, or cut short.
type Attended = Result<Result<(), Failure>, End>;

impl Sandbox<'_> {
    async fn work(&mut self, create: Op, memory: Bytes) -> End {
        let limit = self.node.equipment.boot_timeout;
        let boot = tokio::time::timeout(limit, boot(&mut self.child, self.socket.as_ref(), memory));
        let late = |_| Err(Failure(Reason::BootTimeout, format!("not ready within {limit:?}")));
        let boot = async { boot.await.unwrap_or_else(late) };
        let mut attended = attend(self.node, &mut self.orders, &create, boot).await;
        let mut op = create;
        loop {
            match attended {
                Ok(Ok(())) => self.done(op, Outcome::Ok),
                Ok(Err(failure)) => return End::Failed(op, failure),
                Err(end) => {
                    self.child.kill();
                    self.done(op, Outcome::Cancelled);
                    return end;
                }
            }
            let (word, wait);
            (op, word, wait) = match self.idle().await {
                Ok(next) => next,
                Err(end) => return end,
            };
            let exec = exec(&mut self.child, word, wait);
            attended = attend(self.node, &mut self.orders, &op, exec).await;
        }
    }

    /// Waits for the next command, and gives it in the guest's form with its wait.
    async fn idle(&mut self) -> Result<(Op, u64, Span), End> {
        loop {
            let order = tokio::select! {
                biased;
                order = self.orders.recv() => order,
                () = self.child.ended() => return Err(End::Died),
            };
            match order {
                Some(Order::Exec(op, command)) => match self.word(&command) {
                    Ok(word) => return Ok((op, word, command.wait)),
                    Err(why) => self.node.done(op, failed(Reason::BadRequest, &why)),
                },
                Some(Order::Cancel(_)) => {}
                Some(Order::Stop(op)) => return Err(End::Stopped(Some(op))),
                None => return Err(End::Stopped(None)),
            }
        }
    }

    fn word(&self, command: &Command) -> Result<u64, String> {
        let Command { cpu, threads, .. } = *command;
        let rate = self.node.equipment.work_rate;
        let rounds = u128::from(cpu.0) * u128::from(rate) / u128::from(Span::SECOND.0);
        if !(1..=self.threads).contains(&threads) {
            Err(format!("a command cannot have {threads} threads: from 1 to {}", self.threads))
        } else if rounds >> ROUND_BITS != 0 {
            Err(format!("a command cannot do more than {} s of work", (1 << ROUND_BITS) / rate))
        } else {
            Ok(rounds as u64 | u64::from(threads) << ROUND_BITS)
        }
    }

    /// Nothing is reported gone until its process and its socket are.
    async fn end(&mut self, end: End) {
        let how = self.child.destroy().await;
        self.socket = None;
        match end {
            End::Stopped(Some(stop)) => self.done(stop, Outcome::Ok),
            End::Stopped(None) => {}
            // The stop is charged for the teardown, as any stop is.
            End::Killed => {
                while let Some(order) = self.orders.recv().await {
                    match order {
                        Order::Stop(stop) => self.done(stop, Outcome::Ok),
                        order => self.node.turn_down(order),
                    }
                }
            }
            End::Failed(op, Failure(reason, why)) => {
                let detail = format!("{why} ({how})");
                // Firecracker prints the operating system's error, and has no status for it.
                let full = ["No space left on device", "uota exceeded"];
                let full =
                    reason == Reason::CreateFailed && full.iter().any(|s| detail.contains(s));
                self.done(op, failed(if full { Reason::DiskFull } else { reason }, &detail));
            }
            End::Died => self.node.report(Report::Died { sandbox: self.id, detail: how }),
        }
        self.orders.close();
        self.node.forget(self.id);
        while let Ok(order) = self.orders.try_recv() {
            self.node.turn_down(order);
        }
    }

    fn done(&mut self, op: Op, outcome: Outcome) {
        let cpu = self.child.cpu() + self.meter.total() - self.charged;
        self.charged += cpu;
        self.node.done_at_a_cost(op, cpu, self.child.take_launch(), outcome);
    }
}

/// Runs `task` for `op` until it ends or an order cuts it short.
async fn attend(
    node: &Shared,
    orders: &mut UnboundedReceiver<Order>,
    op: &Op,
    task: impl Future<Output = Result<(), Failure>>,
) -> Attended {
    let mut task = pin!(task);
    loop {
        let order = tokio::select! {
            biased;
            order = orders.recv() => order,
            result = &mut task => return Ok(result),
        };
        match order {
            Some(Order::Exec(other, _)) => {
                let why = format!("the sandbox is busy with operation {}", op.id);
                node.done(other, failed(Reason::BadRequest, &why));
            }
            Some(Order::Cancel(id)) if id == op.id => return Err(End::Killed),
            Some(Order::Cancel(_)) => {}
            Some(Order::Stop(stop)) => return Err(End::Stopped(Some(stop))),
            None => return Err(End::Stopped(None)),
        }
    }
}

async fn boot(child: &mut Child, socket: Option<&Socket>, memory: Bytes) -> Result<(), Failure> {
    let failure = |why: Option<String>| {
        Failure(Reason::CreateFailed, why.unwrap_or_else(|| "it ended before it was ready".into()))
    };
    if let Some(socket) = socket {
        firecracker::start(child, socket, memory).await.map_err(failure)?;
    }
    child.expect(READY).await.map_err(|Gone| failure(None))
}

async fn exec(child: &mut Child, word: u64, wait: Span) -> Result<(), Failure> {
    let crashed = |Gone| Failure(Reason::Crashed, "it ended during a command".into());
    child.send(&word.to_le_bytes()).await.map_err(crashed)?;
    child.expect(DONE).await.map_err(crashed)?;
    tokio::select! {
        biased;
        waited = clock::wait(wait) => {
            waited.map_err(|error| Failure(Reason::Crashed, format!("no timer: {error}")))
        }
        () = child.ended() => Err(crashed(Gone)),
    }
}
