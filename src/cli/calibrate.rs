//! `sim calibrate`.

use std::path::Path;

use serde_json::json;

use super::arguments::Calibrate;
use super::print;
use super::progress::Meter;
use crate::error::{Error, printable};
use crate::twin::calibration::{Calibration, HEADING, Setup};
use crate::{folder, words};

pub fn calibrate(arguments: &Calibrate) -> Result<(), Error> {
    let Calibrate { on, out, backend, cores, memory, quick, force, json } = arguments;
    if backend.is_empty() {
        return Err(Error::input("`--backend` needs a name"));
    }
    let cores = cores.map_or_else(|| sandtable_real::doctor::host().cpus.len() as u32, u32::from);
    let setup =
        Setup { runtime: (*on).into(), cores, memory: memory.unwrap_or_default(), quick: *quick };
    let calibration = measure_into(out, setup, &[backend], *force)?;
    if *json {
        let mut report =
            json!({ "format": 1, "world": setup.runtime, "backend": backend, "cores": cores });
        for (cost, parts) in calibration.means() {
            report[cost] =
                parts.into_iter().map(|(part, mean)| (format!("{part}_s"), mean)).collect();
        }
        return print(&format!("{report:#}\n"));
    }
    let mut text = format!("{}\n\n", calibration.finding());
    for (cost, parts) in calibration.means() {
        let paid = parts.into_iter().filter(|(_, mean)| *mean > 0.0);
        let paid: Vec<_> =
            paid.map(|(part, mean)| format!("{part} {}", words::seconds(mean))).collect();
        text += &format!("  {cost:<8}{}\n", paid.join(", "));
    }
    let out = printable(&out.display().to_string(), 500);
    print(&format!(
        "{text}\nThose are means. Use their distributions with: sim run SCENARIO --with {out}\n"
    ))
}

/// Measures the host, and writes the fragment for `backends` to `out`.
pub fn measure_into(
    out: &Path,
    setup: Setup,
    backends: &[&str],
    force: bool,
) -> Result<Calibration, Error> {
    if out.symlink_metadata().is_ok() {
        if !folder::begins_with(out, HEADING) {
            return Err(folder::would_replace(out, "which is no calibration"));
        } else if !force {
            let error = Error::input(format!("{} holds an earlier calibration", out.display()));
            return Err(error.help("choose another place with --out, or replace it with --force"));
        }
    }
    let meter = Meter::new();
    let calibration = setup.measure(|share| meter.show_share(share, "calibrating"))?;
    folder::write_whole(out, &calibration.fragment(backends))?;
    Ok(calibration)
}
