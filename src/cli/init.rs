//! `sim init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};

use super::arguments::Init;
use super::print;
use crate::error::{Error, printable};

const STARTER: &str = include_str!("../../scenarios/starter.toml");

pub fn init(arguments: &Init) -> Result<(), Error> {
    let path = if arguments.file.is_dir() {
        arguments.file.join("scenario.toml")
    } else {
        arguments.file.clone()
    };
    let name = printable(&path.display().to_string(), 500);
    let created =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(&path));
    match created.map(|mut file| file.write_all(STARTER.as_bytes())) {
        Ok(Ok(())) => print(&format!("Wrote {name}. Run it with: sim run {name}\n")),
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            Err(Error::input(format!("{name} already exists"))
                .help("name another file: sim init FILE"))
        }
        Err(cause) => Err(Error::unwritable(&path, &cause)),
        Ok(Err(cause)) => {
            let _ = fs::remove_file(&path);
            Err(Error::unwritable(&path, &cause))
        }
    }
}
