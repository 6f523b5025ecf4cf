//! Shows a run's progress on a terminal, and turns Ctrl-C into an error that unwinds cleanly.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sandtable_real::coordinator::Progress;

use crate::caller::{self, Console};
use crate::error::{Error, ErrorKind, printable};
use crate::scenario::Scenario;
use crate::study::Watch;
use crate::words;

pub struct Meter {
    bar: ProgressBar,
    /// That of another program, which then takes the place of the bar and of the signal.
    console: Option<Arc<dyn Console>>,
    began: Instant,
    share_done: Box<dyn Fn(Progress) -> f64 + Send + Sync>,
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// A run that ends within this time shows no bar at all.
const QUIET: Duration = Duration::from_millis(200);
const STEPS: u64 = 1000;

impl Meter {
    pub fn new() -> Self {
        let console = caller::current().map(|caller| caller.console.clone());
        let bar = if console.is_some() { ProgressBar::hidden() } else { ProgressBar::new(STEPS) };
        if console.is_none() {
            catch_signals();
        }
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {wide_msg}")
            .expect("the template is valid");
        Self {
            bar: bar.with_style(style).with_finish(ProgressFinish::AndClear),
            console,
            began: Instant::now(),
            share_done: Box::new(|_| 0.0),
        }
    }

    /// Makes a meter that shows the progress of a run of `scenario`.
    pub fn start(scenario: &Scenario) -> Self {
        Self { share_done: Box::new(crate::simulate::share_done(scenario)), ..Self::new() }
    }

    pub fn show(&self, progress: Progress) -> Result<(), Error> {
        let Progress { now, requested, ended } = progress;
        if self.bar.is_hidden() && self.console.is_none() {
            return self.check();
        }
        let (open, ended) = (words::count(requested - ended), words::count(ended));
        let message =
            format!("at {}: {open} alive or queued, {ended} ended", words::seconds(now.seconds()));
        self.show_share((self.share_done)(progress), &message)
    }

    pub fn show_share(&self, share: f64, message: &str) -> Result<(), Error> {
        if let Some(console) = &self.console {
            console.show_progress(share, &printable(message, 200));
        } else if !self.bar.is_hidden() && self.began.elapsed() > QUIET {
            self.bar.set_position((share * STEPS as f64) as u64);
            self.bar.set_message(printable(message, 200));
        }
        self.check()
    }

    /// Fails if the run was told to stop.
    pub fn check(&self) -> Result<(), Error> {
        match self
            .console
            .as_ref()
            .map_or(INTERRUPTED.load(Ordering::Relaxed), |it| it.is_interrupted())
        {
            true => Err(Error::new(ErrorKind::Interrupted, "interrupted; nothing was written")),
            false => Ok(()),
        }
    }
}

impl Watch for Meter {
    fn show(&self, share: f64, doing: &str) -> Result<(), Error> {
        self.show_share(share, doing)
    }

    fn check(&self) -> Result<(), Error> {
        Meter::check(self)
    }

    fn say(&self, line: &str) {
        if let Some(console) = &self.console {
            return console.tell("finding", &printable(line, 500));
        }
        let say = || _ = writeln!(std::io::stderr(), "{}", printable(line, 500));
        if self.began.elapsed() > QUIET { self.bar.suspend(say) } else { say() }
    }
}

/// Installs the handler, after which a signal ends the process at once only if it comes twice.
fn catch_signals() {
    // Without a handler the signal ends the process, which leaves only hidden staging files.
    let mut first = None;
    let _ = ctrlc::set_handler(move || {
        INTERRUPTED.store(true, Ordering::Relaxed);
        // `timeout` signals a process and then its group, which is no second request.
        if first.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(1) {
            std::process::exit(130);
        }
    });
}
