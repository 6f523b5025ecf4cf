//! `sim journal check` and `sim journal recover`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::arguments::{Journal, folder_name};
use super::produce::Job;
use super::{glance, print};
use crate::error::Error;
use crate::scenario::{Layers, Scenario};
use crate::twin::reading;
use crate::{folder, words};

pub fn check(arguments: &Journal) -> Result<(), Error> {
    let (out, scenario) = open(&arguments.folder)?;
    let path = out.join(folder::JOURNAL);
    let journal =
        BufReader::new(File::open(&path).map_err(|cause| Error::unreadable(&path, &cause))?);
    let reading::Reading { results, events, actions, .. } =
        reading::read(&scenario, (&path, journal), (), |_| {})?;
    print(&if arguments.json {
        let digest = results.summary.digest;
        format!(
            "{:#}\n",
            serde_json::json!({ "format": 1, "events": events, "actions": actions, "digest": digest })
        )
    } else {
        let (events, actions) =
            (words::several(events, "event"), words::several(actions, "action"));
        format!("A fresh model answered the journal's {events} with the same {actions}.\n")
    })
}

pub fn recover(arguments: &Journal) -> Result<(), Error> {
    let (out, scenario) = open(&arguments.folder)?;
    let name = folder_name(&out);
    let results = Job { name: &name, scenario: &scenario, out: &out, verify: false, force: false }
        .recover()?;
    print(&if arguments.json {
        results.summary.to_json()
    } else {
        glance::run(&name, &scenario, &results, None, &out)
    })
}

/// The folder that holds a journal, given either, and the scenario that was run.
fn open(path: &Path) -> Result<(PathBuf, Scenario), Error> {
    let is_journal = path.file_name().is_some_and(|name| name == folder::JOURNAL);
    let out = if is_journal { Path::new(".").join(path.with_file_name("")) } else { path.into() };
    if !out.join(folder::JOURNAL).is_file() {
        let error = Error::input(format!("{} has no {}", out.display(), folder::JOURNAL));
        return Err(
            error.help("only a real run keeps a journal; a simulated one is repeated by its seed")
        );
    }
    let scenario = Layers::from_file(out.join(folder::SCENARIO))?.resolve()?;
    Ok((out, scenario))
}
