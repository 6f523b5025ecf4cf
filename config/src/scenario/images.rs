//! Reads `[store]` and `[layers]`, and follows `on` down to each image's base.

use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, Walker};
use sandtable_model::resources::{DEEPEST_IMAGE, Shape, Store, Unpack};
use sandtable_model::units::{Bytes, Span};

use super::field::{Field, Fields};
use super::quantity;
use crate::error::Error;

/// The store, and what each of its layers lies on.
pub struct Images {
    pub store: Store,
    graph: DiGraph<(), ()>,
}

const STORE_KEYS: [&str; 4] = ["bandwidth", "latency", "max_requests", "peers"];
const LAYER_KEYS: [&str; 7] = ["size", "on", "read", "overlap", "variants", "skew", "unpack"];
/// Skewed popularity needs a table with a row for each.
const MOST_SKEWED: u64 = 1_000_000;

impl Images {
    pub fn read(store: &Field<'_>, layers: &Field<'_>) -> Result<Self, Error> {
        let (store, tables) = (store.fields(&STORE_KEYS)?, layers.tables(&LAYER_KEYS, "python")?);
        let shapes = tables.iter().map(|(name, fields)| shape(name, fields));
        let store = Store {
            bandwidth: store.maybe("bandwidth", |f| f.parse(quantity::bandwidth))?,
            latency: store.maybe("latency", |f| f.parse(quantity::span))?.unwrap_or_default(),
            max_requests: store
                .maybe("max_requests", |f| f.whole(1..=1_000_000_000))?
                .map(|n| n as u32),
            peers: store.maybe("peers", Field::flag)?.unwrap_or(false),
            layers: shapes.collect::<Result<_, _>>()?,
        };
        let mut images = Self { store, graph: DiGraph::new() };
        tables.iter().for_each(|_| _ = images.graph.add_node(()));
        for (upper, (_, fields)) in tables.iter().enumerate() {
            for lower in fields.get("on").iter().flat_map(Field::list) {
                images.graph.add_edge(
                    NodeIndex::new(upper),
                    NodeIndex::new(images.layer(&lower)? as usize),
                    (),
                );
            }
        }
        match toposort(&images.graph, None) {
            Ok(_) => Ok(images),
            Err(circle) => {
                Err(tables[circle.node_id().index()].1.require("on")?.error("leads in a circle"))
            }
        }
    }

    /// The position of the layer that `field` names.
    pub fn layer(&self, field: &Field<'_>) -> Result<u32, Error> {
        field.lookup("layer", &self.store.layers, |shape| &shape.name)
    }

    /// The layer that `field` names and all below it, each once, and before those that it lies on.
    pub fn stack(&self, field: &Field<'_>) -> Result<Vec<u32>, Error> {
        let walk = DfsPostOrder::new(&self.graph, NodeIndex::new(self.layer(field)? as usize));
        let mut stack: Vec<_> = walk.iter(&self.graph).map(|layer| layer.index() as u32).collect();
        stack.reverse();
        if stack.len() > DEEPEST_IMAGE {
            return Err(
                field.error(format!("is over the limit of {DEEPEST_IMAGE} layers in one image"))
            );
        }
        Ok(stack)
    }
}

fn shape(name: &str, fields: &Fields<'_>) -> Result<Shape, Error> {
    let size = fields.require("size")?.parse(size)?;
    let share =
        |key| fields.maybe(key, |f| f.parse(quantity::share)).map(|share| share.unwrap_or(1.0));
    let part = |whole: Bytes, share: f64| Bytes((whole.0 as f64 * share).round() as u64).min(whole);
    let read = part(size, share("read")?);
    let common = part(read, share("overlap")?);
    let skew = fields.maybe("skew", |f| f.number(0.0..=10.0))?.filter(|skew| *skew > 0.0);
    let most = if skew.is_some() { MOST_SKEWED } else { u32::MAX.into() };
    let variants = fields.maybe("variants", |f| f.whole(1..=most))?.unwrap_or(1) as u32;
    Ok(Shape {
        name: name.into(),
        size,
        common,
        private: read - common,
        variants,
        popularity: skew.map(|skew| zipf(variants, skew).into()),
        unpack: fields.maybe("unpack", |field| unpack(field, size))?,
    })
}

fn unpack(field: &Field<'_>, packed: Bytes) -> Result<Unpack, Error> {
    let fields = field.fields(&["per", "size", "speed"])?;
    let size = fields.maybe("size", |f| f.parse(size))?.unwrap_or(packed);
    let speed = fields.maybe("speed", |f| f.parse(quantity::bandwidth))?;
    Ok(Unpack {
        cpu: speed.map_or(Span::ZERO, |speed| Span((packed.0 as f64 / speed * 1e9).round() as u64)),
        size,
        per_sandbox: fields.require("per")?.choice("place", &["node", "sandbox"])? == 1,
    })
}

/// Small enough that those of a whole cluster add up without overflow.
pub fn size(text: &str) -> Result<Bytes, String> {
    let size = quantity::bytes(text)?;
    if size.0 <= 1 << 50 { Ok(size) } else { Err("is over the limit of 1 PiB".into()) }
}

/// Cumulative shares, where the nth is used in proportion to n^-skew.
fn zipf(variants: u32, skew: f64) -> Vec<f64> {
    let sums = (1..=variants).scan(0.0, |sum, rank| {
        *sum += libm::pow(rank.into(), -skew);
        Some(*sum)
    });
    let sums: Vec<f64> = sums.collect();
    sums.iter().map(|sum| sum / sums[sums.len() - 1]).collect()
}
