//! Policies that a program in another language brings to one command.

use std::fmt;
use std::sync::Arc;

use sandtable_model::ids::NodeId;
use sandtable_model::placement::{self, PolicyMaker};
use serde_json::{Map, Value};

use super::{Candidates, Names};

/// Returns the index of a node that fits, or `None` to leave the sandbox without one.
pub type Chooser = Box<dyn FnMut(&mut Candidates<'_>) -> Option<usize> + Send>;
/// Makes one replica's chooser from `scheduler.options`.
type Make = dyn Fn(&Map<String, Value>) -> Chooser + Send + Sync;

/// A scenario that is given this may name it as its policy.
#[derive(Clone)]
pub struct Foreign {
    pub name: String,
    pub make: Arc<Make>,
}

struct Instance(Chooser, Arc<Names>);

impl Foreign {
    pub(super) fn maker(&self, options: Map<String, Value>, names: Names) -> PolicyMaker {
        let (make, names) = (self.make.clone(), Arc::new(names));
        Arc::new(move || Box::new(Instance(make(&options), names.clone())))
    }
}

impl fmt::Debug for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl placement::Policy for Instance {
    fn choose(&mut self, candidates: &mut placement::Candidates<'_>) -> Option<NodeId> {
        let mut candidates = Candidates { model: candidates.reborrow(), names: &self.1 };
        self.0(&mut candidates).and_then(|index| candidates.get(index)).map(|node| node.id)
    }

    fn weighs_images(&self) -> bool {
        true
    }

    fn reads_telemetry(&self) -> bool {
        true
    }
}
