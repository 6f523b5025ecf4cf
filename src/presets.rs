//! The presets that are built into the program, and layers that can name them.

use std::path::Path;

use crate::caller;
use crate::error::Error;
use crate::scenario::{Layers, Presets, read_text};
use crate::trace::STANDARD_INPUT;

const PRESETS: Presets = &[
    ("container", include_str!("../scenarios/presets/container.toml")),
    ("dsec", include_str!("../scenarios/presets/dsec.toml")),
    ("full-vm", include_str!("../scenarios/presets/full-vm.toml")),
    ("function", include_str!("../scenarios/presets/function.toml")),
    ("hosted", include_str!("../scenarios/presets/hosted.toml")),
    ("lumi", include_str!("../scenarios/presets/lumi.toml")),
    ("microvm", include_str!("../scenarios/presets/microvm.toml")),
    ("opendsec", include_str!("../scenarios/presets/opendsec.toml")),
];

pub fn no_layers() -> Layers {
    Layers::new(PRESETS, caller::current().map(|it| it.policies.clone()).unwrap_or_default())
}

/// The path `-` stands for standard input, here and in [`lay_file`].
pub fn layers_from_file(path: impl AsRef<Path>) -> Result<Layers, Error> {
    match standard_input(path.as_ref())? {
        Some(text) => layers_from_text(&text),
        None => no_layers().start_from_file(path.as_ref()),
    }
}

pub fn lay_file(layers: Layers, path: impl AsRef<Path>) -> Result<Layers, Error> {
    match standard_input(path.as_ref())? {
        Some(text) => layers.with_text(&text),
        None => layers.with(path),
    }
}

pub fn layers_from_text(text: &str) -> Result<Layers, Error> {
    no_layers().start_from_text(text)
}

fn standard_input(path: &Path) -> Result<Option<String>, Error> {
    let name = Path::new("standard input");
    let read = || match caller::current() {
        Some(caller) => read_text(name, caller.input.as_bytes()),
        None => read_text(name, std::io::stdin()),
    };
    (path == Path::new(STANDARD_INPUT)).then(read).transpose()
}
