//! Gives nodes the layers of their setup's image before a run.

use std::collections::BTreeMap;

use sandtable_model::ids::NodeId;
use sandtable_oci::Image;
use tokio::task::JoinSet;

use super::{Coordinator, Fault, LONGEST_SLEEP, Progress};
use crate::protocol::Target;

impl<G: FnMut(Progress) -> bool> Coordinator<G> {
    /// Waits until each of these configured agents has unpacked its image.
    pub fn give_images(&mut self, images: BTreeMap<NodeId, &Image>) -> Result<(), Fault> {
        self.executor.block_on(async {
            let mut uploads = JoinSet::new();
            for (node, image) in images {
                for layer in image.layers.clone() {
                    let target = Target::TakeLayer { diff_id: layer.diff_id };
                    let channel = self.links[&node].channels().open(target);
                    uploads.spawn(async move {
                        let upload = async {
                            channel.upload(tokio::fs::File::open(layer.blob).await?).await
                        };
                        upload.await.map_err(|error| Fault::NotReady {
                            node,
                            why: format!("it could not take a layer of its image: {error}"),
                        })
                    });
                }
            }
            while (self.keep_going)(Progress::default()) {
                match tokio::time::timeout(LONGEST_SLEEP, uploads.join_next()).await {
                    Ok(None) => return Ok(()),
                    Ok(Some(upload)) => upload.expect("it ran")?,
                    Err(_) => {}
                }
            }
            Err(Fault::Interrupted)
        })
    }
}
