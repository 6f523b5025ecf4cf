//! Makes sandboxes of the spans of one trace.
//!
//! Several libraries often wrap the same call in spans of their own. A tool call is therefore its
//! outermost span, and a model's turn is its innermost, since frameworks run a reply's tools within
//! the outer ones. A tool that only hands work to another agent is no command, but that agent's are.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{Life, Part, Role, Span};

/// What a span takes from those around it.
#[derive(Clone, Copy, Default)]
struct Context {
    /// The outermost span that names a conversation, and the outermost of an agent.
    conversation: Option<usize>,
    agent: Option<usize>,
    is_within_a_command: bool,
    /// The nearest span of a model that counts its tokens.
    counted: Option<usize>,
}

/// What lies within a span.
#[derive(Clone, Copy, Default)]
struct Content {
    has_an_agent: bool,
    turns: u32,
    /// A span that names a conversation.
    conversation: Option<usize>,
}

pub(super) fn sandboxes(trace: &str, mut spans: Vec<Span>) -> Vec<Part> {
    // An exporter that retries sends a span twice.
    spans.sort_by(|a, b| (a.interval, &a.id).cmp(&(b.interval, &b.id)));
    spans.dedup_by(|a, b| a.id == b.id);
    let (order, parents) = outside_in(&spans);
    let contents = contents(&spans, &order, &parents);
    let (mut contexts, mut lives) =
        (vec![Context::default(); spans.len()], vec![Life::default(); spans.len()]);
    for &at in &order {
        let (span, content) = (&spans[at], contents[at]);
        let outer = parents[at].map_or(Context::default(), |parent| contexts[parent]);
        let is_a_command = span.role == Role::Tool && !content.has_an_agent;
        let tokens =
            |at: usize| if let Role::Model { tokens } = spans[at].role { tokens } else { None };
        contexts[at] = Context {
            conversation: outer.conversation.or((!span.conversation.is_empty()).then_some(at)),
            agent: outer.agent.or((span.role == Role::Agent).then_some(at)),
            is_within_a_command: outer.is_within_a_command || is_a_command,
            counted: tokens(at).map(|_| at).or(outer.counted),
        };
        let (start, end) = span.interval;
        lives[at] = Life { start, ready: start, end, ..Life::default() };
        match span.role {
            _ if outer.is_within_a_command => {}
            Role::Tool if is_a_command => lives[at].calls.push(span.interval),
            Role::Model { .. } if content.turns == 0 => {
                let counted = contexts[at].counted.filter(|&it| contents[it].turns <= 1);
                lives[at].turns.push((span.interval, counted.and_then(tokens).unwrap_or(0)));
            }
            _ => {}
        }
    }
    let owner = |at: usize| {
        let Context { conversation, agent, .. } = contexts[at];
        match agent.map_or(conversation, |agent| {
            contexts[agent].conversation.or(contents[agent].conversation)
        }) {
            Some(named) => Owner::Conversation(&spans[named].conversation),
            None => agent.map_or(Owner::Trace, Owner::Agent),
        }
    };
    let mut parts = IndexMap::<Owner<'_>, Option<Part>>::new();
    parts.extend(
        (0..spans.len()).filter(|&at| spans[at].role != Role::Other).map(|at| (owner(at), None)),
    );
    // All of a trace with one conversation belongs to that, even where a span between is missing.
    let is_named = |owner: &Owner<'_>| matches!(owner, Owner::Conversation(_));
    if parts.keys().filter(|owner| is_named(owner)).count() == 1 {
        parts.retain(|owner, _| is_named(owner));
    } else if parts.len() == 2 {
        parts.shift_remove(&Owner::Trace);
    }
    let is_alone = parts.len() == 1;
    for (at, life) in lives.into_iter().enumerate() {
        let position = if is_alone { Some(0) } else { parts.get_index_of(&owner(at)) };
        let Some((owner, whole)) = position.and_then(|position| parts.get_index_mut(position))
        else {
            continue;
        };
        let part = Part { life, meets: spans[at].meets.clone(), place: spans[at].place };
        *whole = Some(match whole.take() {
            Some(whole) => whole.merge(part),
            None => {
                let name = match *owner {
                    Owner::Conversation(name) => name.into(),
                    Owner::Agent(agent) if !is_alone => format!("{trace}/{}", spans[agent].id),
                    Owner::Agent(_) | Owner::Trace => trace.into(),
                };
                Part { life: Life { name, is_of_spans: true, ..part.life }, ..part }
            }
        });
    }
    parts.into_values().flatten().collect()
}

/// What has a sandbox of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner<'a> {
    Conversation(&'a str),
    Agent(usize),
    Trace,
}

/// Returns the spans' positions with each after its parent's, and each one's parent. A span whose
/// parent is missing, or that is its own ancestor, has none.
fn outside_in(spans: &[Span]) -> (Vec<usize>, Vec<Option<usize>>) {
    let positions: HashMap<_, _> = spans.iter().zip(0..).map(|(span, at)| (&span.id, at)).collect();
    let mut parents: Vec<_> =
        spans.iter().map(|span| positions.get(&span.parent).copied()).collect();
    let (mut order, mut reached_from) = (Vec::new(), vec![None; spans.len()]);
    for first in 0..spans.len() {
        let (before, mut next) = (order.len(), Some(first));
        while let Some(at) = next.filter(|&at| reached_from[at].is_none()) {
            reached_from[at] = Some(first);
            order.push(at);
            next = parents[at].filter(|&parent: &usize| reached_from[parent] != Some(first));
            parents[at] = next;
        }
        order[before..].reverse();
    }
    (order, parents)
}

fn contents(spans: &[Span], order: &[usize], parents: &[Option<usize>]) -> Vec<Content> {
    let mut contents = vec![Content::default(); spans.len()];
    for &at in order.iter().rev() {
        let Some(parent) = parents[at] else { continue };
        let (span, inner) = (&spans[at], contents[at]);
        let outer = &mut contents[parent];
        outer.has_an_agent |= inner.has_an_agent || span.role == Role::Agent;
        outer.turns += match span.role {
            Role::Model { .. } => inner.turns.max(1),
            Role::Tool | Role::Agent => 0,
            Role::Other => inner.turns,
        };
        let named = (!span.conversation.is_empty()).then_some(at).or(inner.conversation);
        outer.conversation = named.or(outer.conversation);
    }
    contents
}
