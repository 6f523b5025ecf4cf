//! Shows a run's progress on a terminal, and turns Ctrl-C into an error that unwinds cleanly.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sandtable_model::scenario::{Arrivals, Scenario};
use sandtable_model::units::Time;
use sandtable_real::coordinator::Progress;

use crate::error::{Error, ErrorKind};
use crate::words;

pub struct Meter {
    bar: ProgressBar,
    began: Instant,
    end: Time,
    /// How many sandboxes there will be, if every workload says.
    total: Option<u64>,
}

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
/// A run that is over sooner shows no bar at all.
const QUIET: Duration = Duration::from_millis(200);
const STEPS: u64 = 1000;

impl Meter {
    /// From here on a signal no longer ends the process at once, unless it comes twice.
    pub fn new() -> Self {
        // Without a handler the signal ends the process, which leaves only hidden staging files.
        let mut first = None;
        let _ = ctrlc::set_handler(move || {
            INTERRUPTED.store(true, Ordering::Relaxed);
            // `timeout` signals a process and then its group, which is no second request.
            if first.get_or_insert_with(Instant::now).elapsed() > Duration::from_secs(1) {
                std::process::exit(130);
            }
        });
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {wide_msg}")
            .expect("the template is valid");
        Self {
            bar: ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear),
            began: Instant::now(),
            end: Time::NEVER,
            total: None,
        }
    }

    /// For a run of `scenario`.
    pub fn start(scenario: &Scenario) -> Self {
        let counts = scenario.workloads.iter().map(|workload| match &workload.arrivals {
            Arrivals::Trace(recording) => Some(recording.sandboxes.len() as u64),
            _ => workload.count,
        });
        let total = counts.into_iter().try_fold(0u64, |total, count| total.checked_add(count?));
        Self { end: scenario.end(), total, ..Self::new() }
    }

    pub fn show(&self, progress: Progress) -> Result<(), Error> {
        let Progress { now, requested, ended } = progress;
        if self.bar.is_hidden() {
            return interruption();
        }
        let of_work =
            self.total.map_or(0.0, |total| (requested + ended) as f64 / (2.0 * total as f64));
        let (open, ended) = (words::count(requested - ended), words::count(ended));
        let message =
            format!("at {}: {open} alive or queued, {ended} ended", words::seconds(now.seconds()));
        self.show_share(of_work.max(now.0 as f64 / self.end.0 as f64), &message)
    }

    pub fn show_share(&self, share: f64, message: &str) -> Result<(), Error> {
        if self.began.elapsed() > QUIET {
            self.bar.set_position((share * STEPS as f64) as u64);
            self.bar.set_message(message.to_owned());
        }
        interruption()
    }

    /// Fails if the run was told to stop.
    pub fn check(&self) -> Result<(), Error> {
        interruption()
    }
}

fn interruption() -> Result<(), Error> {
    match INTERRUPTED.load(Ordering::Relaxed) {
        true => Err(Error::new(ErrorKind::Interrupted, "interrupted; nothing was written")),
        false => Ok(()),
    }
}
