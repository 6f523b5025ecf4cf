//! Starts the agent of a lost node again, for as long as that takes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use sandtable_model::ids::NodeId;
use tokio::sync::mpsc::UnboundedSender;

use crate::link::{Agent, Incoming, Link};
use crate::protocol::{Found, Report, Request};

/// The pause before an attempt doubles from the first to the last of these.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// An agent has this long to become ready, unless it waits in a batch queue.
const START_UP: Duration = Duration::from_secs(60);

pub(super) struct Rejoining {
    agents: BTreeMap<NodeId, Agent>,
    hellos: BTreeMap<NodeId, Request>,
    reports: UnboundedSender<Incoming>,
    attempts: BTreeMap<NodeId, Attempt>,
}

struct Attempt {
    /// When it may begin or, once it has a link, when it began.
    at: Instant,
    pause: Duration,
    link: Option<Link>,
    found: Vec<Found>,
}

impl Rejoining {
    pub fn new(
        agents: BTreeMap<NodeId, Agent>,
        hellos: BTreeMap<NodeId, Request>,
        reports: UnboundedSender<Incoming>,
    ) -> Self {
        Self { agents, hellos, reports, attempts: BTreeMap::new() }
    }

    /// Begins an attempt for a lost node if one is due, or gives up one that takes too long.
    pub fn pursue(&mut self, node: NodeId) {
        let Some(agent) = self.agents.get_mut(&node) else { return };
        let attempt = self.attempts.entry(node).or_insert_with(|| Attempt::after(PAUSES[0]));
        match attempt.link {
            None if Instant::now() >= attempt.at => {
                match Link::open(agent, node, self.reports.clone()) {
                    Ok(link) => (attempt.link, attempt.at) = (Some(link), Instant::now()),
                    Err(_) => attempt.fail(),
                }
            }
            Some(_) if !agent.queues && attempt.at.elapsed() > START_UP => attempt.fail(),
            _ => {}
        }
    }

    /// Takes a report of a lost node. Once its agent is ready, returns the link and what it found.
    pub fn receive(&mut self, (node, incoming): Incoming) -> Option<(Link, Vec<Found>)> {
        let attempt = self.attempts.get_mut(&node)?;
        let link = attempt.link.as_ref()?;
        match incoming {
            Ok(Report::Surveyed { .. }) => link.send(self.hellos.get(&node)?.clone()),
            Ok(Report::Found { found }) => attempt.found.push(found),
            Ok(Report::Ready { .. }) => {
                return self.attempts.remove(&node).and_then(|it| Some((it.link?, it.found)));
            }
            Ok(Report::Refused { .. }) | Err(_) => attempt.fail(),
            // The earlier link or its tasks may still report.
            Ok(_) => {}
        }
        None
    }

    /// Ends the attempts, and returns the links of those that were under way.
    pub fn give_up(&mut self) -> impl Iterator<Item = (NodeId, Link)> {
        std::mem::take(&mut self.attempts)
            .into_iter()
            .filter_map(|(node, it)| Some((node, it.link?)))
    }
}

impl Attempt {
    fn after(pause: Duration) -> Self {
        Self { at: Instant::now() + pause, pause, link: None, found: Vec::new() }
    }

    fn fail(&mut self) {
        self.link.iter_mut().for_each(|link| link.end(Duration::ZERO));
        *self = Self::after((2 * self.pause).min(PAUSES[1]));
    }
}
