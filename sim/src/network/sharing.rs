//! Recomputes rates after a change: first as the nodes' links allow, and then as the store does.

use std::cmp::Reverse;

use sandtable_model::units::Time;

use super::{Link, Network};

impl Network {
    /// Advances a flow to `now` and clears its rate. Such a flow is called retired.
    pub(super) fn retire(&mut self, now: Time, number: u32) {
        let flow = &mut self.flows[number as usize];
        self.store.leave(number, flow);
        flow.advance(now);
        flow.rate = 0.0;
    }

    /// Gives new rates to a retired flow, and to all that this affects.
    pub(super) fn solve(&mut self, now: Time, changed: u32) {
        self.solved.clear();
        self.solved.push(changed);
        if !self.rate_alone(changed) {
            self.gather(now, changed);
            self.fill();
        }
        let meets_store = self.solved.iter().any(|number| self.flows[*number as usize].uses_store);
        for &number in &self.solved {
            let flow = &mut self.flows[number as usize];
            match (flow.uses_store, flow.count() > 0) {
                (true, true) => self.store.enter(now, number, flow),
                (true, false) => {}
                (false, true) if meets_store => _ = self.neighbours.insert(number),
                (false, _) => _ = self.neighbours.remove(&number),
            }
        }
        if meets_store {
            self.share_store(now);
        }
    }

    /// Shares out the store. Link capacity that its held flows cannot use goes to their neighbours.
    pub(super) fn share_store(&mut self, now: Time) {
        let was_full = self.store.is_full();
        self.store.reshare(now, &mut self.flows, &mut self.solved);
        if self.neighbours.is_empty() || !(was_full || self.store.is_full()) {
            return;
        }
        self.visit += 1;
        let first = self.solved.len();
        self.solved.extend(&self.neighbours);
        for at in first..self.solved.len() {
            self.retire(now, self.solved[at]);
            self.reach_links_of(self.solved[at]);
        }
        for &at in &self.reached {
            let flows = self.links[at].flows.iter().map(|number| &self.flows[*number as usize]);
            self.links[at].left -= flows.map(|flow| self.store.total_rate(flow)).sum::<f64>();
        }
        self.fill();
    }

    /// Sets the rate of a flow that shares no link, which is usual, and returns whether it did.
    #[inline]
    fn rate_alone(&mut self, changed: u32) -> bool {
        let flow = &mut self.flows[changed as usize];
        let links = || flow.links.iter().map(|(link, _)| &self.links[*link]);
        let is_alone = links().all(|link| link.flows.iter().all(|other| *other == changed));
        if is_alone && flow.count() > 0 {
            let capacity = links().map(|link| link.capacity).fold(f64::INFINITY, f64::min);
            flow.rate = capacity / flow.count() as f64;
        }
        is_alone
    }

    /// Finds the flows that are joined to `changed` by the nodes' links, and retires them.
    fn gather(&mut self, now: Time, changed: u32) {
        self.visit += 1;
        self.flows[changed as usize].visit = self.visit;
        let mut next = 0;
        while let Some(&number) = self.solved.get(next) {
            next += 1;
            self.retire(now, number);
            let known = self.reached.len();
            self.reach_links_of(number);
            for other in self.reached[known..].iter().flat_map(|at| &self.links[*at].flows) {
                let visit = &mut self.flows[*other as usize].visit;
                if std::mem::replace(visit, self.visit) != self.visit {
                    self.solved.push(*other);
                }
            }
        }
    }

    /// Counts a retired flow among the takers of its links.
    fn reach_links_of(&mut self, number: u32) {
        let flow = &self.flows[number as usize];
        for &(at, _) in &flow.links {
            let link = &mut self.links[at];
            if std::mem::replace(&mut link.visit, self.visit) != self.visit {
                (link.left, link.takers) = (link.capacity, 0);
                self.reached.push(at);
            }
            link.takers += flow.count();
        }
    }

    /// Progressive filling: the link with the least to give to each fixes the rate of all its
    /// takers, which leaves more for the others on their other links.
    fn fill(&mut self) {
        let Self { links, flows, bottlenecks, reached, .. } = self;
        let share = |link: &Link| (link.left / link.takers as f64).max(f64::MIN_POSITIVE);
        let shared = reached.drain(..).filter(|link| links[*link].takers > 0);
        bottlenecks.extend(shared.map(|link| Reverse((share(&links[link]).to_bits(), link))));
        while let Some(Reverse((was, at))) = bottlenecks.pop() {
            let rate = share(&links[at]);
            if links[at].takers == 0 {
                continue;
            } else if rate.to_bits() > was {
                bottlenecks.push(Reverse((rate.to_bits(), at)));
                continue;
            }
            for place in 0..links[at].flows.len() {
                let flow = &mut flows[links[at].flows[place] as usize];
                if flow.rate == 0.0 {
                    flow.rate = rate;
                    for (link, _) in &flow.links {
                        links[*link].left -= flow.total_rate();
                        links[*link].takers -= flow.count();
                    }
                }
            }
        }
    }
}
