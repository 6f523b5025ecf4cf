//! Reads the keys of nodes, backends and workloads that concern storage, memory and crowded cores.

use sandtable_model::resources::{
    Crowding, Loading, MemoryRules, NodeStorage, PageCache, Reclaim, ResourceProfile,
};
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Span;

use super::field::{Field, Fields};
use super::images::{Images, size};
use super::quantity;
use crate::error::Error;

pub const NODE_KEYS: [&str; 7] =
    ["network", "disk", "cache", "sibling_speed", "busy_speed", "collisions", "core_scheduling"];
pub const BACKEND_KEYS: [&str; 4] = ["overhead", "high_water", "page_cache", "reclaim"];
pub const WORKLOAD_KEYS: [&str; 10] = [
    "image", "loading", "prefetch", "writes", "pack", "resident", "rewrites", "growth", "scratch",
    "class",
];

/// The default of `rewrites`. Measured: the most that a CPython guest on Firecracker rewrote, after
/// a full garbage collection.
const REWRITES: f64 = 0.2;

pub fn storage(node: &Fields<'_>) -> Result<NodeStorage, Error> {
    let bandwidth = |key| node.maybe(key, |f| f.parse(quantity::bandwidth));
    Ok(NodeStorage {
        network: bandwidth("network")?,
        disk: bandwidth("disk")?,
        cache: node.maybe("cache", |f| f.parse(quantity::bytes))?,
    })
}

pub fn crowding(node: &Fields<'_>) -> Result<Crowding, Error> {
    let share = |key, range: std::ops::RangeInclusive<f64>, default| {
        let share = node.maybe(key, |field| match field.parse(quantity::share)? {
            share if range.contains(&share) => Ok(share),
            _ => Err(field.error(format!(
                "must be from {}% to {}%",
                range.start() * 100.0,
                range.end() * 100.0
            ))),
        });
        share.map(|share| share.unwrap_or(default))
    };
    Ok(Crowding {
        sibling_speed: share("sibling_speed", 0.1..=1.0, 1.0)?,
        busy_speed: share("busy_speed", 0.1..=1.0, 1.0)?,
        collisions: share("collisions", 0.0..=0.5, 0.0)?,
        core_scheduling: node.maybe("core_scheduling", Field::flag)?.unwrap_or(false),
    })
}

pub fn memory_rules(backend: &Fields<'_>) -> Result<MemoryRules, Error> {
    let place = backend.maybe("page_cache", |f| f.choice("place", &["none", "guest", "host"]))?;
    let reclaim = backend.unless_false("reclaim", |field| {
        let fields = field.fields(&["after", "share"])?;
        let after = fields.require("after")?;
        Ok(Reclaim {
            after: Some(after.parse(quantity::span)?)
                .filter(|span| *span >= Span::MILLISECOND)
                .ok_or_else(|| after.error("must be at least 1ms"))?,
            share: fields.maybe("share", |f| f.parse(quantity::share))?.unwrap_or(1.0),
        })
    })?;
    Ok(MemoryRules {
        overhead: backend.maybe("overhead", |f| f.parse(size))?.unwrap_or_default(),
        high_water: backend.maybe("high_water", Field::flag)?.unwrap_or(false),
        page_cache: [PageCache::None, PageCache::Guest, PageCache::Host][place.unwrap_or(0)],
        reclaim,
    })
}

pub fn resources(
    workload: &Fields<'_>,
    images: &Images,
    notes: &mut Vec<String>,
) -> Result<ResourceProfile, Error> {
    let bytes = |key| workload.maybe(key, |f| f.distribution(size)).map(Option::unwrap_or_default);
    let loading =
        workload.maybe("loading", |f| f.choice("way", &["on-demand", "eager", "cached"]))?;
    let loading = [Loading::OnDemand, Loading::Eager, Loading::Cached][loading.unwrap_or(0)];
    let has_commands = ["exec", "steps", "trace", "draw_from"].iter().any(|key| workload.has(key));
    let image = workload.maybe("image", |field| images.stack(field))?.unwrap_or_default();
    let has_tar = image.iter().any(|at| {
        images.store.layers[*at as usize].unpack.is_some_and(|unpack| unpack.per_sandbox)
    });
    let idle = [
        (&["loading", "prefetch"][..], !workload.has("image"), "without an `image`"),
        (&["writes", "growth", "scratch"], !has_commands, "without commands"),
        (
            &["image"],
            !has_commands && loading == Loading::OnDemand && !workload.has("prefetch") && !has_tar,
            "on demand, with no command to read it",
        ),
    ];
    for (keys, _, why) in idle.into_iter().filter(|(_, is_idle, _)| *is_idle) {
        notes.extend(
            keys.iter()
                .filter_map(|key| workload.get(key))
                .map(|field| format!("`{}` does nothing {why}", field.path)),
        );
    }
    let prefetch = workload.maybe("prefetch", Field::share_or_flag)?;
    Ok(ResourceProfile {
        image,
        loading,
        prefetch: prefetch.unwrap_or(0.0),
        writes: bytes("writes")?,
        pack: workload.maybe("pack", |field| images.layer(field))?,
        resident: bytes("resident")?,
        growth: bytes("growth")?,
        scratch: bytes("scratch")?,
        rewrites: workload.maybe("rewrites", |f| f.parse(quantity::share))?.unwrap_or(REWRITES),
        is_best_effort: workload
            .maybe("class", |f| f.choice("class", &["normal", "best-effort"]))?
            == Some(1),
        moves_memory: false,
    })
}

/// The node groups whose memory is overcommitted for a workload that is said to touch none of it.
pub fn blind_overcommit(scenario: &Scenario) -> Vec<&str> {
    let blind = scenario.workloads.iter().filter(|workload| workload.resources.resident.is_zero());
    let groups = scenario.nodes.iter().filter(|group| {
        group.memory.is_some_and(|memory| group.capacity.memory > memory)
            && blind.clone().any(|workload| group.runs(workload.backend))
    });
    groups.map(|group| group.name.as_str()).collect()
}
