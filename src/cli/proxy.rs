//! `sim serve --proxy`.

use std::path::Path;

use clap::Args;

use super::listening::Listening;
use crate::error::Error;

#[derive(Args)]
pub struct Arguments {
    /// Pass every call on to the E2B-compatible service at this URL, and record the trace
    #[arg(long, value_name = "URL", conflicts_with_all = ["scenario", "speed", "with", "set", "seed"])]
    pub proxy: Option<String>,
}

pub fn proxy(
    _: &Arguments,
    _: &Listening,
    _out: Option<&Path>,
    _record_commands: bool,
) -> Result<(), Error> {
    Err(Error::input("this build has no proxy"))
}
