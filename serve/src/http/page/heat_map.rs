//! The nodes as squares, which are darker the fuller they are.

use sandtable_metrics::words;
use sandtable_model::facts::Health;

use crate::cluster::overview::{Node, Overview, health_name, total};

/// In a cluster with more nodes than this, a square stands for several.
const MOST_SQUARES: usize = 2000;

/// One group of nodes.
pub struct HeatMap {
    pub name: String,
    pub caption: String,
    /// The class that sets the size of its squares.
    pub size: &'static str,
    /// The classes of each square, and what it says when it is pointed at.
    pub squares: Vec<(String, String)>,
}

impl HeatMap {
    pub fn all(cluster: &Overview) -> Vec<Self> {
        let each = cluster.nodes.len().div_ceil(MOST_SQUARES).max(1);
        let size = match cluster.nodes.len() {
            ..=24 => "large",
            25..=400 => "medium",
            _ => "small",
        };
        let maps = cluster.by_group().map(|(group, nodes)| {
            let squares = nodes.chunks(each).enumerate().map(|(at, nodes)| {
                let (class, state) = square(nodes);
                let more = (nodes.len() > 1).then(|| format!(" and {} more", nodes.len() - 1));
                (
                    class,
                    format!("{}-{}{}: {state}", group.name, at * each, more.unwrap_or_default()),
                )
            });
            let caption =
                format!("{}, {}", words::several(nodes.len() as u64, "node"), load(nodes).1);
            Self { name: group.name.clone(), caption, size, squares: squares.collect() }
        });
        maps.collect()
    }
}

/// A square shows the health of any of its nodes that is not up, or else their load.
fn square(nodes: &[Node]) -> (String, String) {
    let (share, in_words) = load(nodes);
    match nodes
        .iter()
        .map(|it| it.status.health)
        .find(|health| *health != Health::Up)
        .map(health_name)
    {
        Some(health) => (health.into(), format!("{}, {in_words}", health.replace('_', " "))),
        None => (format!("load{}", (share * 8.0).ceil().min(8.0)), in_words),
    }
}

/// Returns the share that is reserved of whatever these nodes have least left of, and that in words.
fn load(nodes: &[Node]) -> (f64, String) {
    let [reserved, capacity] = total(nodes);
    let (share, sandboxes) =
        (reserved.load(capacity), words::several(reserved.sandboxes, "sandbox"));
    (share, format!("{sandboxes}, {} full", words::percent(share)))
}
