//! What a Python policy sees of one placement. An array is made only when it is asked for, so the
//! object borrows the model's own view for the length of one call.

use std::ptr::NonNull;

use numpy::PyArray1;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;
use sandtable::embed::Field;
use sandtable::policy;

/// One sandbox, and the nodes that fit it, in order. Each field of the nodes is a NumPy array.
///
/// It can be read only while the policy is being called. The arrays are the policy's to keep.
#[pyclass(module = "sandtable")]
#[derive(Default)]
pub struct Candidates {
    loan: Option<Loan>,
    rng: Option<Py<PyAny>>,
}

struct Loan(NonNull<policy::Candidates<'static>>, NonNull<[u32]>);

#[allow(unsafe_code)]
// SAFETY: the lender waits within `lend` for as long as a loan exists, and the exclusive borrow of
// the Python object lets one thread at a time use it.
unsafe impl Send for Loan {}
#[allow(unsafe_code)]
// SAFETY: a shared reference gives no access to what is lent.
unsafe impl Sync for Loan {}

type Column<'py> = PyResult<Bound<'py, PyArray1<f64>>>;

impl Candidates {
    /// Lets `view` show these of the candidates while `call` runs.
    pub fn lend<T>(
        view: &Bound<'_, Self>,
        candidates: &mut policy::Candidates<'_>,
        nodes: &[u32],
        call: impl FnOnce() -> T,
    ) -> T {
        /// Ends the loan even if `call` panics.
        struct Recall<'a, 'py>(&'a Bound<'py, Candidates>);

        impl Drop for Recall<'_, '_> {
            fn drop(&mut self) {
                // No method calls into Python while it holds the object, so none can be under way.
                self.0.borrow_mut().loan = None;
            }
        }

        view.borrow_mut().loan = Some(Loan(NonNull::from(candidates).cast(), nodes.into()));
        let _recall = Recall(view);
        call()
    }

    /// Looks at what is lent. The result cannot borrow from it.
    #[allow(unsafe_code)]
    fn look<T>(
        view: &Bound<'_, Self>,
        look: impl FnOnce(&mut policy::Candidates<'_>, &[u32]) -> T,
    ) -> PyResult<T> {
        let over = || {
            PyRuntimeError::new_err("this placement is over: keep its arrays, not the candidates")
        };
        let mut view = view.try_borrow_mut()?;
        let Loan(candidates, nodes) = view.loan.as_mut().ok_or_else(over)?;
        // SAFETY: a loan exists only while `lend` holds both borrows and uses neither. `look` works
        // for any lifetime, so it can neither keep a reference nor store a shorter one.
        Ok(unsafe { look(candidates.as_mut(), nodes.as_ref()) })
    }

    fn column<'py>(view: &Bound<'py, Self>, field: Field) -> Column<'py> {
        let column = Self::look(view, |candidates, nodes| {
            let mut column = vec![0.0; nodes.len()];
            candidates.column(field, nodes, &mut column);
            column
        })?;
        Ok(PyArray1::from_slice(view.py(), &column))
    }
}

#[pymethods]
impl Candidates {
    fn __len__(view: &Bound<'_, Self>) -> PyResult<usize> {
        Self::look(view, |_, nodes| nodes.len())
    }

    /// The name of the sandbox's workload, or `pools.NAME` for a member of a pool.
    #[getter]
    fn workload(view: &Bound<'_, Self>) -> PyResult<String> {
        Self::look(view, |it, _| it.workload().into())
    }

    /// The name of the sandbox's project, if it has one.
    #[getter]
    fn project(view: &Bound<'_, Self>) -> PyResult<Option<String>> {
        Self::look(view, |it, _| it.project().map(String::from))
    }

    /// The number of the sandbox's group within its workload, if that has a `group`.
    #[getter]
    fn group(view: &Bound<'_, Self>) -> PyResult<Option<u64>> {
        Self::look(view, |it, _| it.group())
    }

    /// The name and the variant of each layer of the sandbox's image, the top one first.
    #[getter]
    fn image<'py>(view: &Bound<'py, Self>) -> PyResult<Bound<'py, PyTuple>> {
        let own = |(name, variant): (&str, u32)| (name.to_owned(), variant);
        PyTuple::new(view.py(), Self::look(view, |it, _| Vec::from_iter(it.image().map(own)))?)
    }

    /// The cores that the sandbox reserves.
    #[getter]
    fn cpu(view: &Bound<'_, Self>) -> PyResult<f64> {
        Self::look(view, |it, _| it.cpu())
    }

    /// The bytes that the sandbox reserves.
    #[getter]
    fn memory(view: &Bound<'_, Self>) -> PyResult<u64> {
        Self::look(view, |it, _| it.memory())
    }

    /// For each node: its position in the cluster, which stays the same throughout a run.
    #[getter]
    fn index<'py>(view: &Bound<'py, Self>) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let nodes =
            Self::look(view, |_, nodes| Vec::from_iter(nodes.iter().map(|it| i64::from(*it))))?;
        Ok(PyArray1::from_slice(view.py(), &nodes))
    }

    /// For each node: the name of its node group.
    #[getter]
    fn node_group<'py>(view: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let names = Self::look(view, |all, nodes| {
            let nodes = nodes.iter().filter_map(|index| all.get(*index as usize));
            Vec::from_iter(nodes.map(|node| node.group().to_owned()))
        })?;
        view.py().import("numpy")?.call_method1("array", (names,))
    }

    /// For each node: the largest share that is reserved of its CPU, its memory or its `max_sandboxes`.
    #[getter]
    fn load<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::Load)
    }

    /// For each node: how many sandboxes it holds.
    #[getter]
    fn sandboxes<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::Sandboxes)
    }

    /// For each node: how many cores it has.
    #[getter]
    fn cores<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::Cores)
    }

    /// For each node: the cores that may still be reserved, overcommit included.
    #[getter]
    fn free_cpu<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::FreeCpu)
    }

    /// For each node: the bytes that may still be reserved, overcommit included.
    #[getter]
    fn free_memory<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::FreeMemory)
    }

    /// For each node: the cores that its commands kept busy, over about the last 10 seconds.
    #[getter]
    fn busy_cores<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::BusyCores)
    }

    /// For each node: `busy_cores` as a share of its cores.
    #[getter]
    fn cpu_use<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::CpuUse)
    }

    /// For each node: the bytes that its sandboxes really hold.
    #[getter]
    fn resident<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::Resident)
    }

    /// For each node: `resident` as a share of its memory.
    #[getter]
    fn memory_use<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::MemoryUse)
    }

    /// For each node: the share of the sandbox's image that it has.
    #[getter]
    fn cached<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::Cached)
    }

    /// For each node: how many of the sandbox's group it holds.
    #[getter]
    fn members<'py>(view: &Bound<'py, Self>) -> Column<'py> {
        Self::column(view, Field::Members)
    }

    /// Draws a number between 0 and 1 that follows from the scenario's seed.
    fn random(view: &Bound<'_, Self>) -> PyResult<f64> {
        Self::look(view, |it, _| it.random())
    }

    /// Draws the positions of `k` distinct nodes, or of all if there are fewer.
    fn sample<'py>(view: &Bound<'py, Self>, k: usize) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let positions = Self::look(view, |all, nodes| {
            let position = |index| nodes.partition_point(|it| (*it as usize) < index) as i64;
            let drawn = if k > 0 { all.sample(k) } else { Vec::new() };
            Vec::from_iter(drawn.iter().map(|node| position(node.index())))
        })?;
        Ok(PyArray1::from_slice(view.py(), &positions))
    }

    /// A NumPy generator of this replica's own, which follows from the scenario's seed.
    #[getter]
    fn rng(view: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        static MAKE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = view.py();
        if let Some(rng) = &view.borrow().rng {
            return Ok(rng.clone_ref(py));
        }
        let seed = Self::random(view)?.to_bits();
        let rng = MAKE.import(py, "numpy.random", "default_rng")?.call1((seed,))?.unbind();
        Ok(view.borrow_mut().rng.insert(rng).clone_ref(py))
    }
}
