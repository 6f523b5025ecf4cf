//! Works out what a live program asked of a sandbox, from when each request was made and answered.
//!
//! A request is taken to follow from the last thing that the program had seen of its sandbox: it
//! comes a fixed time after that, with as many others unanswered. On the cluster that was served,
//! this gives every request its own time again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use sandtable_model::api::Work;
use sandtable_model::commands::Timeout;
use sandtable_model::recording::{Control, ControlKind, Recorded, Served, ServedCreate, Step};
use sandtable_model::units::{Span, Time};
use serde::{Deserialize, Serialize};

use super::served::ServedOp;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Request {
    Create { create: ServedCreate, is_given_up: bool, is_unfinished: bool },
    Exec(Step),
    Control(ControlKind),
    Delete(u32),
    Stop { is_unfinished: bool },
}

/// A request with its times, and whether it was answered as its client wished.
#[derive(Clone, Copy)]
pub(super) struct Timed {
    pub request: Request,
    pub start: Time,
    pub end: Time,
    pub is_ok: bool,
}

/// What was cut short would have gone on, so it lasts this much longer than it was seen to.
const LONGER: Span = Span(1);

/// Returns what one sandbox asked for, and puts its commands in `steps`. `requests` are in order of
/// start, with its create first.
pub(super) fn asked_for(requests: &[Timed], steps: &mut Vec<Step>) -> Recorded {
    steps.clear();
    let (mut served, mut linger) = (Served::default(), Span::ZERO);
    // `open` holds the ends of the requests under way. `latest` is the last start or end so far.
    let (mut open, mut latest) = (BinaryHeap::<Reverse<(Time, bool)>>::new(), requests[0].start);
    let deletes = requests.iter().filter_map(|it| match it.request {
        Request::Delete(number) => Some((number, it.start)),
        _ => None,
    });
    let deleted: std::collections::BTreeMap<_, _> = deletes.collect();
    for &Timed { request, start, end, is_ok } in requests {
        if matches!(request, Request::Delete(_)) {
            continue;
        }
        // What ends at the very instant of a request was still open if that request ended it, as a
        // kill does, or a resume that lets the end of a command through.
        let may_release = matches!(request, Request::Control(_));
        while let Some(&Reverse((ended, was_cut_short))) = open.peek()
            && (ended < start || ended == start && !was_cut_short && !may_release)
        {
            latest = latest.max(ended);
            open.pop();
        }
        let (think, concurrent) = (start - latest, open.len().try_into().unwrap_or(u16::MAX));
        match request {
            Request::Create { create, is_given_up, is_unfinished } => {
                (served.is_unserved, served.is_unfinished) = (!is_ok, is_unfinished);
                (served.create, served.patience) = (create, is_given_up.then_some(end - start));
                latest = end;
                continue;
            }
            Request::Exec(mut step) => {
                // On another cluster a command that was killed, such as a server's, ends about then.
                // Its work stays whole, since a policy sees what share of that is CPU work.
                let longest = end - start + LONGER;
                if !is_ok && step.includes_overhead {
                    step.wait = longest;
                } else if !is_ok && step.wait > longest {
                    step.timeout =
                        step.timeout.filter(|it| it.span() < longest).or(Timeout::new(longest));
                }
                steps.push(Step { think, concurrent, ..step });
            }
            Request::Control(mut kind) => {
                if let ControlKind::Snapshot { number, kept } = &mut kind {
                    *kept = deleted.get(number).map(|at| *at - end);
                }
                served.controls.push(Control {
                    after: steps.len() as u32,
                    think,
                    concurrent,
                    kind,
                });
            }
            Request::Stop { is_unfinished } => {
                served.is_unfinished = is_unfinished;
                (linger, served.concurrent_at_stop) =
                    (if is_ok { think } else { think + LONGER }, concurrent);
            }
            Request::Delete(_) => {}
        }
        latest = latest.max(start);
        open.push(Reverse((end, !is_ok)));
    }
    Recorded { linger, served: Some(served.into()), ..Recorded::default() }
}

impl Request {
    /// Returns how a trace writes this request of `sandbox`. `text` looks up a shell command.
    pub fn op<'a>(self, sandbox: &Recorded, text: impl Fn(u32) -> &'a str) -> ServedOp<'a> {
        match self {
            Self::Create { create, .. } => ServedOp::Create {
                cpu: sandbox.cpu,
                memory: sandbox.memory,
                create,
                node: "",
                id: "",
            },
            Self::Exec(Step {
                cpu, wait, threads, command, timeout, includes_overhead, ..
            }) => ServedOp::Exec {
                work: (!includes_overhead).then_some(Work { cpu, wait, threads }),
                timeout,
                exit_status: None,
                text: command.checked_sub(1).map_or("", text),
            },
            Self::Control(kind) => ServedOp::Control(kind),
            Self::Delete(number) => ServedOp::Delete(number),
            Self::Stop { .. } => ServedOp::Stop,
        }
    }
}
