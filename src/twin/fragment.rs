//! What was measured on one host or several, as a scenario fragment.

use std::collections::BTreeSet;
use std::fmt::Write;

use sandtable_model::units::Bytes;

use super::calibration::{Calibration, Parts};
use super::inference::{mean, sorted, threads_under_load};
use super::mechanisms::Mechanisms;
use crate::error::printable;
use crate::scenario::{FORMAT, ModelError, dotted, quote};

/// How the first line of a calibration begins.
pub const HEADING: &str = "# Written by `sim calibrate`";

const PERCENTILES: [f64; 11] = [0.0, 5.0, 10.0, 25.0, 40.0, 50.0, 60.0, 75.0, 90.0, 95.0, 99.0];
/// How many values stand for each host where several are mixed.
const DRAWS: u32 = 200;

/// Gives each of `backends` the measured costs, with a table for each host that lists its nodes.
/// Other nodes get the costs of the host that takes the rest, or else an even mixture of all. The
/// range is what all hosts covered, and the error is the largest.
pub fn fragment(hosts: &[Calibration], backends: &[&str]) -> String {
    let mut text = match hosts {
        [one] => format!("{HEADING} on {}.\n# {}\n", printable(&one.host, 200), one.finding()),
        _ => hosts.iter().fold(format!("{HEADING} on {} hosts.\n", hosts.len()), |text, it| {
            let line =
                format!("{} ({}): {}", it.name.as_deref().unwrap_or(""), it.host, it.finding());
            format!("{text}# {}\n", printable(&line, 600))
        }),
    };
    let _ = writeln!(text, "format = {FORMAT}");
    let burst = hosts.iter().map(|it| it.largest_burst).min().unwrap_or(0);
    let cores = hosts.iter().filter_map(|it| it.cores).min();
    let cores = cores.map(|it| format!(", cores = {it}")).unwrap_or_default();
    let memory = hosts.iter().filter_map(|it| it.memory).min();
    let memory = memory.map(|it| format!(", memory = \"{}MiB\"", it.0.div_ceil(Bytes::MIB.0)));
    let (memory, world) = (memory.unwrap_or_default(), world(hosts.iter().map(|it| &it.world)));
    let alive = hosts.iter().map(|it| it.most_alive).min().unwrap_or(0);
    let error = error(hosts).map(|ModelError { ready, exec, makespan }| {
        let [ready, exec, makespan] = [ready, exec, makespan].map(percent);
        format!(", error = {{ ready = {ready}, exec = {exec}, makespan = {makespan} }}")
    });
    let rest = hosts.chunks(1).find(|host| host[0].nodes.is_none()).unwrap_or(hosts);
    for backend in backends {
        let _ = writeln!(text, "\n[{}]", dotted(&["backends", backend]));
        text += &costs(rest);
        let _ = writeln!(
            text,
            "calibration = {{ world = \"{world}\"{cores}, creates_at_once = {burst}, alive = {alive}{memory}{} }}  # measured",
            error.as_deref().unwrap_or_default()
        );
        for host in hosts.chunks(1).filter(|_| hosts.len() > 1) {
            let (Some(name), Some(nodes)) = (&host[0].name, &host[0].nodes) else { continue };
            let (table, nodes) = (format!("{backend}-on-{name}"), nodes.iter().map(|it| quote(it)));
            let (table, nodes) = (dotted(&["backends", &table]), Vec::from_iter(nodes).join(", "));
            let _ = writeln!(text, "\n[{table}]\nof = {}\nnodes = [{nodes}]", quote(backend));
            text += &costs(host);
        }
    }
    text
}

/// Returns the keys of a backend with the costs of these hosts.
fn costs(hosts: &[Calibration]) -> String {
    let mut keys = Vec::new();
    for (name, parts) in mixture(hosts) {
        let paid = parts.iter().filter(|(_, samples)| mean(samples) > 0.0);
        let paid = paid.map(|(part, samples)| format!("{part} = {}", distribution(samples)));
        keys.push((name, format!("{{ {} }}", Vec::from_iter(paid).join(", "))));
    }
    if let Some([cpu, wait]) = mount(hosts).map(|parts| parts.map(time)) {
        keys.push(("mount", format!("{{ cpu = {cpu}, wait = {wait} }}")));
    }
    let speed = |speed: f64| format!("\"{:.1}MB/s\"", (speed / 1e6).max(0.1));
    keys.extend(speeds(hosts).map(|(name, it)| (name, speed(it))));
    keys.extend(mechanisms(hosts));
    keys.into_iter().map(|(key, value)| format!("{key} = {value}  # measured\n")).collect()
}

/// Returns the key and the value of each mechanism, as the mean of the hosts. One that was not seen is
/// 0, so that no lower layer's value stands beside these costs.
pub fn mechanisms(hosts: &[Calibration]) -> impl Iterator<Item = (&'static str, String)> {
    let all = |of: fn(Mechanisms) -> f64| {
        mean(&Vec::from_iter(hosts.iter().map(|it| of(it.mechanisms()))))
    };
    let (slice, weight) = (all(|it| it.slice), all(|it| it.idle_weight));
    let (launch, cpu) = (all(|it| it.crowding[0]), all(|it| it.crowding[1]));
    let (by, every) = (all(|it| it.drift[0]), all(|it| it.drift[1]).max(0.001));
    let refill = match hosts.iter().map(|it| it.mechanisms().refill[1]).fold(0.0, f64::max) {
        0.0 => "false".into(),
        bytes => {
            let by = percent(all(|it| it.refill[0]));
            format!("{{ by = {by}, memory = \"{:.1}MB\" }}", bytes / 1e6)
        }
    };
    let threads = hosts.iter().filter_map(|it| it.cores).map(|it| threads_under_load(it.into()));
    let keys = [
        ("slice", time(slice)),
        ("dispatch_at", format!("{:.2}", mean(&Vec::from_iter(threads)))),
        ("lag", time(all(|it| it.lag))),
        ("background", percent(all(|it| it.background))),
        ("refill", refill),
        ("idle_weight", percent(weight)),
        ("crowding", format!("{{ launch = {}, cpu = {} }}", time(launch), time(cpu))),
        ("drift", format!("{{ by = {}, every = {} }}", percent(by), time(every))),
    ];
    // A service shows nothing of its hosts.
    keys.into_iter().filter(|_| hosts[0].cores.is_some())
}

/// Returns the largest error on any of the hosts, if it was measured.
pub fn error(hosts: &[Calibration]) -> Option<ModelError> {
    hosts.iter().filter_map(|it| it.error).reduce(ModelError::max)
}

fn time(seconds: f64) -> String {
    format!("\"{:.0}us\"", seconds * 1e6)
}

fn percent(share: f64) -> String {
    format!("\"{:.1}%\"", share * 100.0)
}

/// Returns the samples of each part of each cost, in seconds, from the hosts that measured it.
pub fn mixture(hosts: &[Calibration]) -> Vec<(&'static str, Parts<Vec<f64>>)> {
    let mut costs = indexmap::IndexMap::<_, Vec<_>>::new();
    for (name, parts) in hosts.iter().flat_map(Calibration::costs) {
        costs.entry(name).or_default().push(parts);
    }
    let mix = |of: &[Parts<&[f64]>], part: usize| match of {
        [one] => one[part].1.to_vec(),
        _ => of.iter().flat_map(|parts| draws(parts[part].1)).collect(),
    };
    let parts = |of: Vec<Parts<&[f64]>>| std::array::from_fn(|at| (of[0][at].0, mix(&of, at)));
    costs.into_iter().map(|(name, of)| (name, parts(of))).collect()
}

/// Returns the mean cost of mounting a layer, over the hosts that measured it.
pub fn mount(hosts: &[Calibration]) -> Option<[f64; 2]> {
    let mounts: Vec<_> = hosts.iter().filter_map(Calibration::mount).collect();
    let part = |at: usize| mean(&mounts.iter().map(|mount| mount[at]).collect::<Vec<_>>());
    (!mounts.is_empty()).then(|| [part(0), part(1)])
}

/// Returns the bytes a second of each kind of work on bytes, from the hosts' mean cost of a byte.
pub fn speeds(hosts: &[Calibration]) -> impl Iterator<Item = (&'static str, f64)> {
    hosts[0].paging().into_iter().enumerate().filter_map(|(at, (name, _))| {
        let costs: Vec<_> = hosts.iter().filter_map(|host| host.paging()[at].1).collect();
        (!costs.is_empty()).then(|| (name, 1.0 / mean(&costs)))
    })
}

/// Returns the name of a world with these runtimes.
pub fn world(runtimes: impl Iterator<Item = impl ToString>) -> String {
    let names: BTreeSet<_> = runtimes.map(|runtime| runtime.to_string()).collect();
    Vec::from_iter(names).join("+")
}

/// Picks [`DRAWS`] evenly spaced quantiles of the samples. With no samples, all are zero.
fn draws(samples: &[f64]) -> impl Iterator<Item = f64> + use<> {
    let sorted = sorted(samples);
    (0..DRAWS).map(move |draw| {
        let share = (f64::from(draw) + 0.5) / f64::from(DRAWS);
        sorted.get((share * sorted.len() as f64) as usize).copied().unwrap_or(0.0)
    })
}

/// Formats the samples' nearest-rank percentiles as TOML.
fn distribution(samples: &[f64]) -> String {
    let sorted = sorted(samples);
    let at = |percent: f64| {
        let rank = (percent / 100.0 * sorted.len() as f64).ceil().max(1.0) as usize;
        time(sorted[rank - 1])
    };
    if sorted.len() == 1 {
        return at(0.0);
    }
    format!(
        "{{ quantiles = {{ {} }} }}",
        PERCENTILES.map(|percent| format!("p{percent} = {}", at(percent))).join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_weighs_the_same_however_many_samples_it_gave() {
        let mixed: Vec<_> =
            [&[1.0, 3.0][..], &[7.0; 999], &[]].into_iter().flat_map(draws).collect();
        assert_eq!(mean(&mixed), (2.0 + 7.0 + 0.0) / 3.0);
    }
}
