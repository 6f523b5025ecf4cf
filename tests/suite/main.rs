//! End-to-end tests, in one program so that they link once.
#![allow(clippy::unwrap_used)]

mod architecture;
mod asynchrony;
mod bill;
mod cases;
mod cheapest;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod commands;
mod comparing;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod containers;
mod determinism;
#[cfg(unix)]
mod e2b_world;
#[cfg(target_os = "linux")]
mod egress;
mod explaining;
mod failures;
mod fairness;
mod figures;
mod fits;
mod folders;
mod formats;
mod gate;
mod goals;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod hosts;
mod importing;
mod incidents;
mod inference;
mod init;
mod jobs;
mod journals;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod lab;
mod layering;
mod lessons;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod lifecycle_ops;
#[cfg(unix)]
mod listening;
#[cfg(unix)]
mod manual;
mod mechanisms;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod microvms;
#[cfg(unix)]
mod monitoring;
#[cfg(target_os = "linux")]
mod namespace;
#[cfg(target_os = "linux")]
mod network;
#[cfg(unix)]
mod openapi;
#[cfg(unix)]
mod operating;
mod phases;
mod plans;
mod policies;
mod program;
mod properties;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod provision;
#[cfg(unix)]
mod proxy;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod real;
mod replay;
mod requests;
mod resources;
#[cfg(unix)]
mod sandboxes;
mod scenarios;
mod scores;
#[cfg(unix)]
mod served;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod served_hosts;
#[cfg(target_os = "linux")]
mod served_real;
#[cfg(target_os = "linux")]
mod served_time;
mod served_traces;
#[cfg(unix)]
mod server;
mod sharing;
mod size;
#[cfg(target_os = "linux")]
mod slurm;
mod snapshots;
mod soundness;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod sshd;
mod supply;
mod sweeps;
#[cfg(target_os = "linux")]
mod templates;
mod what_if;
