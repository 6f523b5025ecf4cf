//! A policy that a scenario writes as an expression: it takes the node with the highest score.

use std::sync::Arc;

use sandtable_model::ids::NodeId;
use sandtable_model::limits::NODES;
use sandtable_model::placement::{self, PolicyMaker};

use super::expression::{Expression, Operand};
use super::{Candidates, Field, Names, Options};
use crate::error::Error;
use crate::scenario::declare::Key;
use crate::scenario::declare::values::Whole;

crate::keys! {
    /// # Score
    /// A score is a [policy](../how-to/write-a-policy.md#as-a-score) that is written as an expression.
    pub struct ScoreKeys {
        /// The node for which this expression is highest wins.
        score: String,
        /// Only this many random nodes are scored.
        sample: Option<Whole<1, NODES>> => "all",
    }
}

const OF_THE_SANDBOX: [&str; 3] = ["cpu", "memory", "random"];

#[derive(Clone)]
struct Score {
    expression: Arc<Expression>,
    /// What each variable of the expression stands for, in its order.
    variables: Vec<Variable>,
    sample: Option<usize>,
    names: Arc<Names>,
    /// Scratch space: the nodes to score, a column of them for each variable, and one node's row.
    nodes: Vec<u32>,
    columns: Vec<f64>,
    row: Vec<Operand>,
}

#[derive(Clone)]
enum Variable {
    Field(Field),
    Cpu,
    Memory,
    Random,
    Option(f64),
    /// These hold a 0 or a 1 for each workload, and for each node group.
    OfWorkload(Vec<f64>),
    OfGroup(Vec<f64>),
}

impl ScoreKeys {
    /// Makes the policy of the table at `key`.
    pub fn policy(
        &self,
        key: &Key<'_>,
        mut options: Options<'_>,
        names: Names,
    ) -> Result<PolicyMaker, Error> {
        let key = key.at("score");
        let expression = Expression::parse(&self.score)
            .map_err(|problem| key.error(problem).help("for example: \"members - 2 * load\""))?;
        let variable = |name: &String| variable(name, &key, &mut options, &names);
        let variables = expression.variables().iter().map(variable).collect::<Result<_, _>>()?;
        options.refuse_unread("that `scheduler.policy.score` gives")?;
        let (nodes, columns, row) = Default::default();
        let policy = Score {
            expression: expression.into(),
            variables,
            sample: self.sample.map(|it| it.0 as usize),
            names: names.into(),
            nodes,
            columns,
            row,
        };
        Ok(Arc::new(move || Box::new(policy.clone())))
    }
}

/// Finds what a name stands for. A name in braces, such as `{project = a}`, is a test.
fn variable(
    name: &str,
    key: &Key<'_>,
    options: &mut Options<'_>,
    names: &Names,
) -> Result<Variable, Error> {
    if let Some((kind, wanted)) = name.split_once('=') {
        let (kind, wanted) = (kind.trim(), wanted.trim_start_matches('=').trim());
        let workloads = names.workloads.iter();
        let each: Vec<Vec<&String>> =
            match key.choose("test", kind, &["workload", "project", "layer", "nodes"])? {
                0 => workloads.map(|it| vec![&it.name]).collect(),
                1 => workloads.map(|it| it.project.iter().collect()).collect(),
                2 => workloads.map(|it| it.layers.iter().map(|(name, _)| name).collect()).collect(),
                _ => names.groups.iter().map(|it| vec![&it.name]).collect(),
            };
        key.choose(kind, wanted, &each.concat())?;
        let holds = each.iter().map(|own| f64::from(own.iter().any(|it| *it == wanted))).collect();
        return Ok(if kind == "nodes" {
            Variable::OfGroup(holds)
        } else {
            Variable::OfWorkload(holds)
        });
    }
    Ok(match (name, name.parse()) {
        (_, Ok(field)) => Variable::Field(field),
        ("cpu", _) => Variable::Cpu,
        ("memory", _) => Variable::Memory,
        ("random", _) => Variable::Random,
        _ => Variable::Option(options.signed(name)?.ok_or_else(|| {
            let given = options.given.keys().map(String::as_str);
            let known = Vec::from_iter(
                given.chain(OF_THE_SANDBOX).chain(Field::names().map(|it| -> &str { it })),
            );
            key.error(format!("names `{name}`, which is no field and none of `scheduler.options`"))
                .suggest(name, known)
        })?),
    })
}

impl placement::Policy for Score {
    /// Among equals it takes the first, and a score that is no number loses to any other.
    fn choose(&mut self, candidates: &mut placement::Candidates<'_>) -> Option<NodeId> {
        let Self { expression, variables, sample, names, nodes, columns, row } = self;
        let mut candidates = Candidates { model: candidates.reborrow(), names };
        nodes.clear();
        match sample {
            Some(k) => candidates.model.sample(*k, |node, _| nodes.push(node.0)),
            None => candidates.list(nodes),
        }
        if nodes.is_empty() {
            return None;
        }
        columns.resize(variables.len() * nodes.len(), 0.0);
        for (variable, column) in variables.iter().zip(columns.chunks_mut(nodes.len())) {
            match variable {
                Variable::Field(field) => candidates.column(*field, nodes, column),
                Variable::Cpu => column.fill(candidates.cpu()),
                Variable::Memory => column.fill(candidates.memory() as f64),
                Variable::Random => column.fill_with(|| candidates.random()),
                Variable::Option(value) => column.fill(*value),
                Variable::OfWorkload(holds) => {
                    column.fill(holds[candidates.model.demand().workload.index()])
                }
                Variable::OfGroup(holds) => {
                    for (cell, node) in column.iter_mut().zip(&*nodes) {
                        *cell = holds[candidates.model.group(NodeId(*node))];
                    }
                }
            }
        }
        let mut best = (nodes[0], f64::NAN);
        for (at, node) in nodes.iter().enumerate() {
            row.clear();
            row.extend(columns.iter().skip(at).step_by(nodes.len()).map(|it| Operand::Number(*it)));
            let score = expression.value(row);
            if score > best.1 || best.1.is_nan() && !score.is_nan() {
                best = (*node, score);
            }
        }
        Some(NodeId(best.0))
    }

    /// A change of a cache prompts a probe, so this must be as for a policy in any other form.
    fn weighs_images(&self) -> bool {
        true
    }

    fn reads_telemetry(&self) -> bool {
        self.variables.iter().any(|it| matches!(it, Variable::Field(field) if field.is_telemetry()))
    }
}
