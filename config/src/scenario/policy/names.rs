//! What a policy knows of a scenario's node groups and workloads.

use sandtable_model::node_group::NodeGroup;
use sandtable_model::resources::Store;
use sandtable_model::scenario::Workload;
use sandtable_model::scenario::supply::Project;

/// Both lists are in the scenario's order.
pub struct Names {
    pub(super) groups: Vec<Group>,
    pub(super) workloads: Vec<Client>,
}

/// A size that has no limit is infinite.
#[derive(Debug)]
pub(super) struct Group {
    pub name: String,
    pub cores: f64,
    pub memory: f64,
}

pub(super) struct Client {
    pub name: String,
    pub project: Option<String>,
    /// Each layer's name and its number of variants, the top one first.
    pub layers: Vec<(String, u32)>,
}

impl Names {
    pub fn new<'a>(
        nodes: &[NodeGroup],
        workloads: impl Iterator<Item = &'a Workload>,
        projects: &[Project],
        store: &Store,
    ) -> Self {
        let group = |group: &NodeGroup| Group {
            name: group.name.clone(),
            cores: group.cores.map_or(f64::INFINITY, f64::from),
            memory: group.memory.map_or(f64::INFINITY, |it| it.0 as f64),
        };
        let client = |workload: &Workload| {
            let layers = workload.resources.image.iter().map(|at| &store.layers[*at as usize]);
            Client {
                name: workload.name.clone(),
                project: workload.options.project.map(|at| projects[at].name.clone()),
                layers: layers.map(|layer| (layer.name.clone(), layer.variants)).collect(),
            }
        };
        Self {
            groups: nodes.iter().map(group).collect(),
            workloads: workloads.map(client).collect(),
        }
    }
}
