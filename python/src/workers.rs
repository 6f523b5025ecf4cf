//! Hands a sweep's runs to a Python object, which has them made elsewhere.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use sandtable::embed::Workers;
use sandtable::{Error, ErrorKind};

use crate::desk::Desk;

pub struct Remote {
    /// It has the methods of `sandtable.console.Workers`.
    pub object: Py<PyAny>,
    pub count: usize,
    pub desk: Arc<Desk>,
}

impl Remote {
    /// An exception stops the command, which then raises it.
    fn call<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T, Error> {
        Python::attach(|py| call(self.object.bind(py))).map_err(|exception| {
            self.desk.fail(exception);
            Error::new(ErrorKind::Interrupted, "interrupted")
        })
    }
}

impl Workers for Remote {
    fn count(&self) -> usize {
        self.count
    }

    fn store(&self, piece: &[u8]) -> Result<usize, Error> {
        self.call(|it| it.call_method1("store", (PyBytes::new(it.py(), piece),))?.extract())
    }

    fn make(&self, scenario: &str, traces: Vec<(String, Vec<usize>)>) -> Result<String, Error> {
        let (is_made, text): (bool, String) =
            self.call(|it| it.call_method1("make", (scenario, traces))?.extract())?;
        match (is_made, text.split_once("= help: ")) {
            (true, _) => Ok(text),
            (false, Some((message, help))) => Err(Error::input(message.trim_end()).help(help)),
            (false, None) => Err(Error::input(text)),
        }
    }
}
