//! `sandtable._native`, on which the Python package stands. `_native.pyi` describes it.

mod candidates;
mod command;
mod desk;
mod episode;
mod policy;
mod workers;

use pyo3::prelude::*;

/// A run gets as much stack as the main thread of `sim` has, since a policy may call deep into Python.
const STACK: usize = 8 << 20;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<candidates::Candidates>()?;
    module.add_class::<command::Command>()?;
    module.add_class::<episode::Episodes>()
}

/// Turns an error into the package's exception for its exit status.
fn exception(py: Python<'_>, error: &sandtable::Error) -> PyErr {
    let details = (error.kind().exit_status(), error.to_string());
    let made = py.import("sandtable.errors").and_then(|it| it.call_method1("of_status", details));
    made.map_or_else(|failure| failure, PyErr::from_value)
}
