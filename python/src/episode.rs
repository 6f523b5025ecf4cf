//! Runs a scenario one placement at a time, for an agent that is not a function to be called.
//!
//! The model calls its policy from deep within an event. So the run has a stack of its own, and
//! the policy switches back to the agent's, which takes nanoseconds where a thread would take
//! microseconds.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::Arc;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use sandtable::Error;
use sandtable::embed::{self, Caller, Chooser, Field, Foreign, Harm};
use sandtable::policy::Candidates;

use crate::STACK;
use crate::desk::Desk;

/// The name under which the agent is the scenario's policy.
const AGENT: &str = "agent";

/// It is resumed with the index of a node, and ends with the text of the summary.
type Run = Coroutine<usize, (), Result<String, Error>>;

#[pyclass(unsendable, module = "sandtable._native")]
pub struct Episodes {
    episodes: Rc<embed::Episodes>,
    fields: Arc<[Field]>,
    desk: Arc<Desk>,
    run: Option<(Run, Rc<Scene>)>,
}

/// What passes between a run and the agent.
#[derive(Default)]
struct Scene {
    yielder: Cell<Option<NonNull<Yielder<usize, ()>>>>,
    /// The nodes that fit, and a column of them for each field.
    nodes: RefCell<Vec<u32>>,
    columns: RefCell<Vec<f64>>,
    harm: Harm,
}

thread_local! {
    /// The scene of the run whose stack this thread is on.
    static SCENE: RefCell<Option<Rc<Scene>>> = const { RefCell::new(None) };
}

/// The observation, the delay in seconds, the number of lost sandboxes, and the summary at the end.
type Step<'py> = (Bound<'py, PyArray2<f32>>, f64, u64, Option<String>);

#[pymethods]
impl Episodes {
    #[new]
    fn new(
        py: Python<'_>,
        mut words: Vec<OsString>,
        input: String,
        fields: Vec<String>,
    ) -> PyResult<Self> {
        let field = |name: &String| {
            let known = || Vec::from_iter(Field::names()).join(", ");
            name.parse().map_err(|_| {
                PyValueError::new_err(format!("`{name}` is none of the fields {}", known()))
            })
        };
        let fields: Arc<[Field]> = fields.iter().map(field).collect::<PyResult<_>>()?;
        let shown = fields.clone();
        let make = move |_: &_| -> Chooser {
            let fields = shown.clone();
            Box::new(move |candidates| ask_the_agent(candidates, &fields))
        };
        let (desk, policies) =
            (Arc::<Desk>::default(), vec![Foreign { name: AGENT.into(), make: Arc::new(make) }]);
        let (console, build) = (desk.clone(), String::new());
        let caller = Caller { console, policies, input, build, workers: None };
        words.insert(words.len() - 2, format!("--set=scheduler.policy={AGENT}").into());
        let episodes = py
            .detach(|| embed::Episodes::new(words, caller))
            .map_err(|it| crate::exception(py, &it))?;
        Ok(Self { episodes: episodes.into(), fields, desk, run: None })
    }

    #[getter]
    fn node_count(&self) -> usize {
        self.episodes.node_count()
    }

    fn take_lines(&self) -> Vec<(String, String)> {
        self.desk.take_lines()
    }

    /// Begins a run, and goes as far as its first placement.
    fn begin<'py>(&mut self, py: Python<'py>, seed: u64) -> PyResult<Step<'py>> {
        let scene = Rc::<Scene>::default();
        let (episodes, own) = (self.episodes.clone(), scene.clone());
        let run = Coroutine::with_stack(DefaultStack::new(STACK)?, move |yielder, _| {
            own.yielder.set(Some(yielder.into()));
            episodes.run(seed, &own.harm)
        });
        self.run = Some((run, scene));
        self.resume(py, 0)
    }

    /// Places the sandbox on the first node that fits from `node` on, going round. Returns that
    /// node, and the next placement.
    fn place<'py>(&mut self, py: Python<'py>, node: usize) -> PyResult<(usize, Step<'py>)> {
        if node >= self.node_count() {
            return Err(PyValueError::new_err(format!(
                "there is no node {node} among {}",
                self.node_count()
            )));
        }
        let nodes = self.scene()?.nodes.borrow();
        let node = nodes[nodes.partition_point(|it| (*it as usize) < node) % nodes.len()] as usize;
        drop(nodes);
        Ok((node, self.resume(py, node)?))
    }

    /// Says of each node whether it fits.
    fn mask<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArray1<bool>>> {
        let mut mask = vec![false; self.node_count()];
        self.scene()?.nodes.borrow().iter().for_each(|node| mask[*node as usize] = true);
        Ok(PyArray1::from_slice(py, &mask))
    }

    fn end(&mut self) {
        self.run = None;
    }
}

impl Episodes {
    fn scene(&self) -> PyResult<&Scene> {
        let over = || PyRuntimeError::new_err("no episode is under way: call reset()");
        Ok(&self.run.as_ref().ok_or_else(over)?.1)
    }

    fn resume<'py>(&mut self, py: Python<'py>, node: usize) -> PyResult<Step<'py>> {
        let (mut run, scene) = self.run.take().expect("the caller has checked");
        SCENE.set(Some(scene.clone()));
        let reached = run.resume(node);
        SCENE.set(None);
        let (delay_s, lost) = (scene.harm.delay_s.take(), scene.harm.lost.take());
        let width = 1 + self.fields.len();
        let observation = PyArray2::zeros(py, [self.node_count(), width], false);
        if let CoroutineResult::Return(summary) = reached {
            let summary = summary.map_err(|error| crate::exception(py, &error))?;
            return Ok((observation, delay_s, lost, Some(summary)));
        }
        {
            let (nodes, columns, mut cells) =
                (scene.nodes.borrow(), scene.columns.borrow(), observation.readwrite());
            let cells = cells.as_slice_mut()?;
            nodes.iter().for_each(|node| cells[*node as usize * width] = 1.0);
            for (field, column) in columns.chunks(nodes.len()).enumerate() {
                for (node, value) in nodes.iter().zip(column) {
                    cells[*node as usize * width + 1 + field] = (*value as f32).min(f32::MAX);
                }
            }
        }
        self.run = Some((run, scene));
        Ok((observation, delay_s, lost, None))
    }
}

/// Sets the scene, and suspends the run until the agent has chosen.
#[allow(unsafe_code)]
fn ask_the_agent(candidates: &mut Candidates<'_>, fields: &[Field]) -> Option<usize> {
    let scene = SCENE.with_borrow(Clone::clone).expect("only a resumed run places");
    {
        let (mut nodes, mut columns) = (scene.nodes.borrow_mut(), scene.columns.borrow_mut());
        candidates.list(&mut nodes);
        if nodes.is_empty() {
            return None;
        }
        columns.resize(fields.len() * nodes.len(), 0.0);
        for (field, column) in fields.iter().zip(columns.chunks_mut(nodes.len())) {
            candidates.column(*field, &nodes, column);
        }
    }
    let yielder = scene.yielder.get().expect("a run first stores its yielder");
    // SAFETY: the yielder lives as long as the run's closure, and this is called from within that.
    Some(unsafe { yielder.as_ref() }.suspend(()))
}
