//! Carries out a command of `sim` on a thread of its own. Python's thread is then free to show
//! progress and to notice Ctrl-C.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use sandtable::embed::{self, Caller, Workers};
use sandtable::{Error, ErrorKind};

use crate::desk::{Desk, Papers};
use crate::workers::Remote;
use crate::{STACK, policy};

#[pyclass(frozen, module = "sandtable._native")]
pub struct Command {
    desk: Arc<Desk>,
    done: Mutex<Receiver<Result<(), Error>>>,
}

#[pymethods]
impl Command {
    #[new]
    fn start(
        words: Vec<OsString>,
        input: String,
        policies: Vec<(String, Py<PyAny>)>,
        build: String,
        workers: Option<(Py<PyAny>, usize)>,
    ) -> PyResult<Self> {
        let (desk, (finish, done)) = (Arc::<Desk>::default(), mpsc::channel());
        let policies = policies.into_iter().map(|(name, make)| policy::foreign(name, make, &desk));
        let workers = workers.map(|(object, count)| {
            Arc::new(Remote { object, count, desk: desk.clone() }) as Arc<dyn Workers>
        });
        let (console, policies) = (desk.clone(), policies.collect());
        let caller = Caller { console, policies, input, build, workers };
        let work = move || {
            let has_policies = !caller.policies.is_empty();
            let run = || embed::command(words, caller);
            // A thread that Python knows already enters it much faster for each decision.
            let _ =
                finish.send(if has_policies { Python::attach(|py| py.detach(run)) } else { run() });
        };
        std::thread::Builder::new().name("sandtable".into()).stack_size(STACK).spawn(work)?;
        Ok(Self { desk, done: done.into() })
    }

    /// Returns the JSON, the text and the reason for a failed gate, unless the command runs on.
    fn wait(
        &self,
        py: Python<'_>,
        seconds: f64,
    ) -> PyResult<Option<(String, String, Option<String>)>> {
        let done = py.detach(|| {
            let done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
            done.recv_timeout(Duration::from_secs_f64(seconds))
        });
        let done = match done {
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::new(ErrorKind::Internal, "the command panicked"))
            }
            Ok(done) => done,
        };
        let Papers { answer, exception, .. } = &mut *self.desk.papers();
        match (exception.take(), done, answer.take()) {
            (Some(exception), ..) => Err(exception),
            (_, Err(error), Some((json, text))) if error.kind() == ErrorKind::Gate => {
                Ok(Some((json, text, Some(error.to_string()))))
            }
            (_, Err(error), _) => Err(crate::exception(py, &error)),
            (_, Ok(()), answer) => {
                let (json, text) = answer.unwrap_or_default();
                Ok(Some((json, text, None)))
            }
        }
    }

    /// Stops the command, and waits until it has cleared up.
    fn interrupt(&self, py: Python<'_>) {
        self.desk.interrupt();
        py.detach(|| {
            _ = self
                .done
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .recv_timeout(Duration::from_secs(2))
        });
    }

    fn progress(&self) -> (f64, String) {
        self.desk.papers().progress.clone()
    }

    fn take_lines(&self) -> Vec<(String, String)> {
        self.desk.take_lines()
    }
}
