//! Projects: how much each may have alive or queued, and how fast it may ask. Both bind a project
//! together with all below it.

use crate::ids::SandboxId;
use crate::lifecycle::Reason;
use crate::scenario::supply::Project;
use crate::slots::Slots;
use crate::units::{Span, Time};
use crate::usage::Usage;

pub(super) struct Quotas {
    projects: Vec<Project>,
    used: Vec<Usage>,
    /// When each project's bucket of tokens will be full again.
    full_at: Vec<Time>,
    charges: Slots<Option<(usize, Usage)>>,
}

impl Quotas {
    pub fn new(projects: &[Project]) -> Self {
        let count = projects.len();
        Self {
            projects: projects.to_vec(),
            used: vec![Usage::default(); count],
            full_at: vec![Time::ZERO; count],
            charges: Slots::default(),
        }
    }

    /// Charges a sandbox to a project and its ancestors. A refused request uses no token.
    pub fn charge(
        &mut self,
        id: SandboxId,
        project: usize,
        reserved: Usage,
        now: Time,
    ) -> Result<(), Reason> {
        let line = &self.projects[project].line;
        if !line.iter().all(|at| (self.used[*at] + reserved).within(self.projects[*at].quota)) {
            return Err(Reason::Quota);
        }
        let limited = || line.iter().filter_map(|at| Some((*at, self.projects[*at].rate?)));
        if limited().any(|(at, rate)| {
            self.full_at[at] - now > Span(rate.gap.0.saturating_mul(rate.burst - 1))
        }) {
            return Err(Reason::RateLimit);
        }
        limited().for_each(|(at, rate)| self.full_at[at] = self.full_at[at].max(now) + rate.gap);
        self.count(id, project, reserved);
        Ok(())
    }

    /// Charges a sandbox whatever the quotas and the rates are.
    pub fn count(&mut self, id: SandboxId, project: usize, reserved: Usage) {
        let line = &self.projects[project].line;
        line.iter().for_each(|at| self.used[*at] = self.used[*at] + reserved);
        *self.charges.fresh(id) = Some((project, reserved));
    }

    #[inline]
    pub fn refund(&mut self, id: SandboxId) {
        if let Some(&Some((project, reserved))) = self.charges.get(id) {
            self.charges[id] = None;
            self.projects[project]
                .line
                .iter()
                .for_each(|at| self.used[*at] = self.used[*at] - reserved);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::supply::RateLimit;

    #[test]
    fn a_parent_binds_its_child_and_a_refused_request_takes_no_token() {
        let one = Usage { sandboxes: 1, ..Usage::UNLIMITED };
        let rate = Some(RateLimit { gap: Span::SECOND, burst: 2 });
        let mut quotas = Quotas::new(&[
            Project { name: "parent".into(), line: vec![0], quota: one, rate: None },
            Project { name: "child".into(), line: vec![1, 0], quota: Usage::UNLIMITED, rate },
        ]);
        let (id, reserved) = (SandboxId::default(), Usage { sandboxes: 1, ..Usage::default() });
        let charge = |quotas: &mut Quotas| quotas.charge(id, 1, reserved, Time::ZERO);
        assert_eq!([charge(&mut quotas), charge(&mut quotas)], [Ok(()), Err(Reason::Quota)]);
        quotas.refund(id);
        assert_eq!(charge(&mut quotas), Ok(()));
        quotas.refund(id);
        assert_eq!(charge(&mut quotas), Err(Reason::RateLimit));
    }
}
