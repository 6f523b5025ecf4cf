//! The node of whichever runtime a setup names.

use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::requirements::HostResources;
use super::{Refusal, containers, node};
use crate::Runtime;
use crate::protocol::{Channels, Report, Request};

pub enum Node {
    /// Each sandbox is one child process, which is a guest or its Firecracker.
    Guests(node::Node),
    Containers(containers::Node),
}

impl Node {
    pub async fn open(
        resources: HostResources,
        reports: UnboundedSender<Report>,
        channels: Channels,
    ) -> Result<Self, Refusal> {
        Ok(match resources.setup.runtime {
            Runtime::Container => {
                Self::Containers(containers::Node::open(resources, reports, channels).await?)
            }
            _ => Self::Guests(node::Node::new(resources, reports)),
        })
    }

    pub fn handle(&self, request: Request, received: Instant) -> Result<(), String> {
        match self {
            Self::Guests(node) => node.handle(request, received),
            Self::Containers(node) => node.handle(request, received),
        }
    }

    /// Makes [`close`](Self::close) destroy even what would outlive the agent.
    pub fn shut_down(&mut self) {
        if let Self::Containers(node) = self {
            node.is_shut_down = true;
        }
    }

    pub async fn close(self) {
        match self {
            Self::Guests(node) => node.close().await,
            Self::Containers(node) => node.close().await,
        }
    }
}
