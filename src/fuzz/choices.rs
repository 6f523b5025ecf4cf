//! The keys of a random scenario, and the values that each may take. Times come from a coarse grid, so
//! that ties are common.

use std::sync::LazyLock;

use sandtable_model::placement::BUILT_IN;

pub type Values = &'static [&'static str];
pub type Keys = &'static [(&'static str, Values)];

const YES: Values = &["true"];
const EITHER: Values = &["true", "false"];
pub const SMALL: Values = &["1", "2", "3", "5"];
pub const SPAN: Values = &["0", "'250ms'", "'1s'", "'1s'", "'2s'", "'5s'", "'333333333ns'"];
const LENGTH: Values = &["'250ms'", "'1s'", "'2s'", "'5s'"];
pub const SPANS: Values = &[
    "0",
    "'250ms'",
    "'1s'",
    "'1s'",
    "'2s'",
    "'5s'",
    "'333333333ns'",
    "{ exp = '1s' }",
    "{ uniform = [0, '3s'] }",
    "{ p50 = '300ms', p99 = '9s' }",
    "{ quantiles = { p30 = 0, p60 = '1s', p95 = '4s' } }",
    "{ samples = [0, '1s', '2s'] }",
];
const BANDWIDTH: Values = &["'500MB/s'", "'1GB/s'", "'3GB/s'", "'7Gbit/s'"];
const SIZE: Values = &["0", "'300MB'", "'2GB'", "{ exp = '1GB' }"];
const COST: Values = &[
    "{ cpu = '250ms' }",
    "{ lock = '1s' }",
    "{ wait = '1s' }",
    "{ cpu = '1s', lock = '250ms', wait = '250ms' }",
    "{ cpu = { exp = '500ms' }, lock = { samples = [0, '1s'] } }",
    "{ launch = '250ms', dispatch = '250ms', cpu = '333333333ns', wait = { uniform = [0, '2s'] } }",
    "{ launch = { exp = '500ms' }, lock = { exp = '250ms' } }",
    "{ dispatch = { exp = '500ms' }, wait = 0 }",
];
pub const BACKENDS: Values = &["'a'", "'b'"];
pub const DURATION: Values = &["'6s'", "'20s'"];
const ARRIVALS: Values = &[
    "{ every = '500ms' }",
    "{ poisson = '3/s' }",
    "{ poisson = '2/s', profile = [1, 0, 3], period = '6s' }",
    "{ bursts = { every = '2s', size = { uniform = [1, 9] } } }",
    "{ bursts = { every = { exp = '1s' }, size = 6, rate = '4/s' } }",
    "{ closed = 3 }",
    "{ closed = 2, retry = 0 }",
];

pub const NODES: Keys = &[
    ("count", SMALL),
    ("memory", &["'4GiB'", "'16GiB'"]),
    ("cpu_overcommit", &["1.5", "4", "16"]),
    ("max_sandboxes", SMALL),
    ("start_slots", SMALL),
    ("backends", &["['a']", "['b']", "['a', 'b']"]),
    ("speed", &["0.3", "2"]),
    ("network", BANDWIDTH),
    ("disk", BANDWIDTH),
    ("cache", &["0", "'1GB'", "'3GB'", "'9GB'"]),
];
pub const DISK: Keys = &[("iops", &["2000", "50000"])];
pub const SWAP: Values = &["'500MB'", "'4GB'", "'50GB'"];
pub const READING: Keys = &[("reads", SIZE), ("io_size", &["'64KiB'", "'4MB'"])];
pub const WORKING_SET: Keys = &[("working_set", &["0", "'30%'"])];
pub const CPU_LIMIT: Keys =
    &[("cpu_limit", &["0.3", "1", "2.5"]), ("cpu_period", &["'250ms'", "'1s'"])];
pub const CONTROL: Keys = &[("rate", &["'1/s'", "'4/s'", "'30/s'"]), ("recheck", &["false"])];
pub const REFILLS: Keys = &[("refill_rate", &["'1/s'", "'3/s'"]), ("refill_delay", SPAN)];
pub const JOINS: Keys = &[("joins", LENGTH)];
pub const AUTOSCALE: Keys = &[
    ("min", &["1", "2"]),
    ("target", &["'30%'", "'80%'"]),
    ("interval", LENGTH),
    ("start_up", SPANS),
    ("cooldown", SPAN),
];
pub const SIBLINGS: Keys = &[("sibling_speed", &["'60%'"]), ("core_scheduling", YES)];
pub static POLICIES: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let built_in = BUILT_IN.iter().map(|policy| &*format!("'{}'", policy.name).leak());
    built_in.chain(["{ score = 'members + cached - cpu_use - memory_use * random' }"]).collect()
});
pub const SCHEDULER: Keys = &[
    ("k", SMALL),
    ("replicas", SMALL),
    ("probe_interval", SPAN),
    ("pull_interval", SPAN),
    ("overlay", EITHER),
    ("when_full", &["'queue'", "'queue'", "'reject'"]),
    ("missed_probes", &["1", "2"]),
    ("placement_timeout", LENGTH),
];
pub const BACKEND: Keys = &[
    ("create", COST),
    ("exec", COST),
    ("stop", COST),
    ("restore", COST),
    ("fork", COST),
    ("child", COST),
    ("pause", COST),
    ("resume", COST),
    ("reset", COST),
    ("touch", &["'2GB/s'"]),
    ("free", &["'5GB/s'"]),
    ("copy", &["'1GB/s'"]),
    ("crowding", &["{ launch = '2s', cpu = '5s' }"]),
    ("slice", &["'4ms'", "'300ms'"]),
    ("idle_weight", &["'3%'", "'100%'"]),
    ("drift", &["{ by = '50%', every = '2s' }"]),
    ("page_cache", &["'guest'", "'host'"]),
    ("keeps_cache", YES),
    ("reclaim", &["{ after = '1s' }", "{ after = '3s', share = '40%' }"]),
];
pub const OVERSUBSCRIPTION: Keys = &[
    ("dispatch_at", &["1", "2.5"]),
    ("lag", &["'7ms'", "'400ms'"]),
    ("background", &["'3%'", "'50%'"]),
    ("refill", &["{ by = '10%' }", "{ by = '100%', memory = '1GiB' }"]),
];
pub const STORE: Keys = &[
    ("bandwidth", &["'200MB/s'", "'500MB/s'", "'1GB/s'", "'7Gbit/s'"]),
    ("latency", SPAN),
    ("max_requests", &["1", "3"]),
    ("peers", YES),
];
pub const LAYER_SIZE: Values = &["0", "'1GB'", "'2GB'", "'777MB'"];
pub const LAYER: Keys = &[
    ("read", &["0", "'10%'", "'70%'"]),
    ("overlap", &["'50%'", "1"]),
    ("variants", &["2", "5"]),
    ("skew", &["1"]),
    (
        "unpack",
        &[
            "{ per = 'node', speed = '1GB/s' }",
            "{ per = 'sandbox', size = '1GB' }",
            "{ per = 'node', size = 0 }",
        ],
    ),
];

pub const RESERVATION: Keys = &[
    ("cpu", &["0", "0.1", "2", "{ uniform = [0.2, 3] }"]),
    ("memory", &["'1GiB'", "{ exp = '2GiB' }"]),
];
pub const WORKLOAD: Keys = &[
    ("start", SPAN),
    ("arrivals", ARRIVALS),
    ("think", SPANS),
    ("lifetime", SPANS),
    ("idle_timeout", SPANS),
    ("exec_timeout", &["'1s'", "'2500ms'"]),
];
pub const STEPS: Values = &["0", "3", "3", "{ exp = 2.5 }"];
pub const EXEC: Values = &[
    "{ cpu = '1s' }",
    "{ cpu = '2s', threads = 3 }",
    "{ cpu = 0, wait = '1s' }",
    "{ cpu = '333333333ns', wait = { samples = [0, '1s', '2s'] } }",
    "{ cpu = { p50 = '300ms', p99 = '9s' }, threads = 2 }",
    "{ cpu = { quantiles = { p30 = 0, p60 = '1s', p95 = '4s' } }, wait = '250ms' }",
];
pub const IMAGE: Keys = &[
    ("image", &["'base'", "'top'", "'top'", "'made'"]),
    ("loading", &["'eager'", "'on-demand'", "'cached'"]),
    ("prefetch", &["true", "'30%'"]),
];
pub const WRITING: Keys = &[("writes", SIZE), ("pack", &["'made'"])];
pub const RESIDENT: Keys = &[("resident", SIZE), ("rewrites", &["0", "0.2", "1"])];
pub const GROWTH: Keys = &[("growth", SIZE), ("scratch", SIZE)];
pub const CLASS: Keys = &[("class", &["'best-effort'"])];
pub const RETRY: Values = &[
    "{ attempts = 2 }",
    "{ timeout = '1s', backoff = 0 }",
    "{ timeout = '2s', cancel = true, attempts = 4, backoff = { exp = '1s' }, max_backoff = '2s' }",
    "{ timeout = '250ms', cancel = true, factor = 1 }",
];
pub const FORK: Values = &[
    "{ after = 0, children = 1 }",
    "{ after = 0, children = 3, copy = 'full' }",
    "{ after = 1, children = 2 }",
    "{ after = 1, children = 3, on = 'other-node' }",
    "{ after = 3, children = 2, on = 'other-node', copy = 'full' }",
];
pub const PAUSE_IDLE: Values =
    &["{ after = '250ms' }", "{ after = '1s', swap = true }", "{ after = '250ms', swap = true }"];

pub const BATCH: Values = &["1", "4", "{ uniform = [2, 9] }"];
pub const JOB: Keys = &[
    ("start", SPAN),
    ("arrivals", ARRIVALS),
    ("steps", SMALL),
    ("wait_for", &["'50%'", "'80%'"]),
    ("stragglers", &["'stop'", "'keep'"]),
    ("train", SPANS),
];
pub const PACING: Keys =
    &[("max_running", &["1", "4", "9"]), ("in_order", YES), ("drain", YES), ("gpus", SMALL)];
/// The second list of each pair suits an `update_every` of 2.
pub const AHEAD: [Values; 2] = [&["0", "0.5", "1", "3"], &["1", "1.5", "100"]];
pub const STALENESS: [Keys; 2] = [&[("max_staleness", &["0", "1"])], &[("max_staleness", SMALL)]];
pub const FLEET: Keys = &[("replicas", SMALL), ("full_rate", &["'50/s'", "'77/s'"])];
pub const TOKENS: Keys = &[("tokens", &["0", "100", "{ exp = 80 }", "{ samples = [0, 25, 300] }"])];
pub const PHASE: Keys = &[("steps", STEPS), ("think", SPANS), ("exec", EXEC)];
pub const PHASES: Keys = &[
    ("phases", &["'first'", "['first', 'second']", "['second', 'first', 'second']"]),
    ("difficulty", &["0.5", "{ uniform = [0.5, 3] }"]),
];
pub const PROJECT: Keys = &[
    ("max_sandboxes", &["0", "2", "5", "20"]),
    ("cpu", &["2.5", "8"]),
    ("memory", &["'3GiB'"]),
    ("rate", &["'1/s'", "'4/s'"]),
];
pub const POOL: Keys = &[
    ("min", &["0", "1"]),
    ("spare", &["1", "2"]),
    ("idle_timeout", LENGTH),
    ("uses", SMALL),
    ("lease", COST),
    ("reset", COST),
    ("restore", YES),
];
pub const CLOUD: Keys = &[
    ("above", &["0", "'50%'", "'80%'"]),
    ("start_up", SPANS),
    ("idle_timeout", SPAN),
    ("spot_loss", &["'0.1/s'", "'1/s'"]),
];
pub const PRICE: Values = &["'0/h'", "'0.05/h'"];
pub const HOSTED: Keys =
    &[("max_sandboxes", SMALL), ("above", &["0", "'50%'", "'80%'"]), ("speed", &["0.3", "2"])];

const TARGETS: Values = &["'t0-0'", "'t0'", "{ nodes = 1 }", "{ nodes = '50%' }", "{ racks = 1 }"];
/// Each entry lists the keys that together make one kind of event.
pub const EFFECTS: &[Keys] = &[
    &[("crash", TARGETS)],
    &[("drain", TARGETS)],
    &[("cut_off", TARGETS)],
    &[("slow", TARGETS), ("speed", &["'10%'", "'50%'"])],
    &[("pause", &["'t0'"]), ("swap", EITHER)],
    &[("fail_creates", &["'30%'", "'100%'"])],
    &[("store", &["'10%'"])],
    &[("restart", &["{ replicas = 1 }"])],
    &[("vanish", &["'t0'"]), ("share", &["'50%'", "'100%'"])],
];
pub const MTBF: Values = &["'4s'", "'20s'"];
pub const EVENT: Keys = &[("at", SPAN), ("rate", &["'0.1/s'", "'0.3/s'"])];
