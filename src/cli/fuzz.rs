//! `sim fuzz`.

use super::arguments::Threads;
use super::print;
use super::progress::Meter;
use crate::error::{Error, ErrorKind};
use crate::fuzz::{self, Verdict};
use crate::study::Runner;
use crate::words;

#[derive(clap::Args)]
pub struct Arguments {
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(..1 << 62))]
    seed: u64,
    /// How many seeds, counting up from it
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    seeds: u64,
    /// Print the first seed's scenario, and run nothing
    #[arg(long, conflicts_with_all = ["seeds", "json"])]
    show: bool,
    #[command(flatten)]
    threads: Threads,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

/// How many seeds are tried before the first fault among them is reported.
const BATCH: u64 = 1000;

pub fn fuzz(
    Arguments { seed: first, seeds, show, threads, json }: &Arguments,
) -> Result<(), Error> {
    if *show {
        return print(&fuzz::scenario(*first).to_string());
    }
    // A panic is a finding, and shrinking repeats it many times.
    std::panic::set_hook(Box::new(|_| {}));
    let (meter, end) = (Meter::new(), first + seeds);
    let (runner, mut refused) = (Runner { threads: threads.count(), watch: &meter }, 0);
    for from in (*first..end).step_by(BATCH as usize) {
        let doing = format!("seeds from {} of {}", words::count(from), words::count(end - 1));
        let verdicts = runner.each(BATCH.min(end - from) as usize, &doing, |at, _| {
            Ok(fuzz::judge(&fuzz::scenario(from + at as u64)))
        })?;
        for (seed, verdict) in (from..).zip(verdicts) {
            refused += u64::from(matches!(verdict, Verdict::Refused(_)));
            if let Verdict::Faulty(fault, what) = verdict {
                drop(meter);
                let small = fuzz::shrink(fuzz::scenario(seed), fault).to_string();
                let found = serde_json::json!({ "format": 1, "passed": false, "seed": seed, "fault": what, "scenario": small });
                print(&if *json { format!("{found:#}\n") } else { small })?;
                return Err(Error::new(ErrorKind::Gate, format!("seed {seed}: {what}")).help(format!(
                    "`sim fuzz --seed {seed} --seeds 1` repeats it; standard output has a smaller scenario with the same kind of fault"
                )));
            }
        }
    }
    drop(meter);
    let sound = seeds - refused;
    print(&match json {
        true => format!(
            "{:#}\n",
            serde_json::json!({ "format": 1, "passed": true, "sound": sound, "refused": refused })
        ),
        false => format!(
            "No fault in {} scenarios: each kept every invariant, drained, and ran twice alike, and those that were recorded replayed alike. {} more were refused as bad input.\n",
            words::count(sound),
            words::count(refused)
        ),
    })
}
