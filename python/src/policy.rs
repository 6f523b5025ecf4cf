//! Calls a Python function for each placement.

use std::sync::Arc;

use pyo3::exceptions::{PyIndexError, PyTypeError};
use pyo3::prelude::*;
use sandtable::embed::{Chooser, Console, Foreign};

use crate::candidates::Candidates;
use crate::desk::Desk;

/// One replica's policy, and the object through which it sees each placement.
struct Replica {
    choose: Py<PyAny>,
    view: Py<Candidates>,
}

/// Names a policy. `make` takes `scheduler.options` as JSON, and returns one replica's function.
pub fn foreign(name: String, make: Py<PyAny>, desk: &Arc<Desk>) -> Foreign {
    let (make, desk) = (Arc::new(make), desk.clone());
    let make = move |options: &serde_json::Map<_, _>| -> Chooser {
        let (make, desk, options) = (make.clone(), desk.clone(), serde_json::json!(options));
        let (mut replica, mut nodes) = (None, Vec::new());
        Box::new(move |candidates| {
            candidates.list(&mut nodes);
            if nodes.is_empty() || desk.is_interrupted() {
                return None;
            }
            Python::attach(|py| {
                let replica = match &mut replica {
                    Some(replica) => replica,
                    None => replica.insert(Replica {
                        choose: make.call1(py, (options.to_string(),))?,
                        view: Py::new(py, Candidates::default())?,
                    }),
                };
                let (choose, view) = (replica.choose.bind(py), replica.view.bind(py));
                let chosen = Candidates::lend(view, candidates, &nodes, || choose.call1((view,)))?;
                position(&chosen, nodes.len()).map(|at| at.map(|at| nodes[at] as usize))
            })
            .unwrap_or_else(|exception| {
                desk.fail(exception);
                None
            })
        })
    };
    Foreign { name, make: Arc::new(make) }
}

/// Reads what a policy returned as a position among `count`, which may be from the end.
fn position(chosen: &Bound<'_, PyAny>, count: usize) -> PyResult<Option<usize>> {
    let rule = "a policy returns a position in the candidates' arrays, or None";
    let at: Option<i64> = chosen
        .extract()
        .map_err(|_| PyTypeError::new_err(format!("{rule}, but this one returned {chosen:?}")))?;
    match (at, count as i64) {
        (Some(at), count) if !(-count..count).contains(&at) => Err(PyIndexError::new_err(format!(
            "{rule}, but this one returned {at} for {count} candidates"
        ))),
        (at, count) => Ok(at.map(|at| at.rem_euclid(count) as usize)),
    }
}
