//! `sim policies`.

use serde_json::json;

use super::{columns, print, text};
use crate::error::Error;
use crate::scenario::policy;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the list as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

pub fn list(arguments: &Arguments) -> Result<(), Error> {
    let policies = policy::list().into_iter();
    if arguments.json {
        let policies: Vec<_> =
            policies.map(|(name, takes)| json!({ "name": name, "takes": takes })).collect();
        return print(&format!("{:#}\n", json!({ "format": 1, "policies": policies })));
    }
    let rows: Vec<_> =
        policies.map(|(name, takes)| vec![name.to_owned(), takes.to_owned()]).collect();
    let mut lines =
        vec!["Among the nodes that fit, each `scheduler.policy` takes:".into(), String::new()];
    lines.extend(columns(&rows));
    lines.extend([
        String::new(),
        "The first is the default. Your own can be a score, as in".into(),
        "`--set 'scheduler.policy.score=members - load'`, or be written in Python or Rust.".into(),
    ]);
    print(&text(&lines))
}
