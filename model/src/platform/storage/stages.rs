//! What a sandbox needs of storage for its create, for each command and for its stop.

use smallvec::SmallVec;

use super::transfers::IoRequest;
use super::{Next, Profile, SandboxStorage, Storage, Wait, Waiter};
use crate::action::Transfer;
use crate::api::ExecSpec;
use crate::facts::{Fact, NodeGauge};
use crate::ids::SandboxId;
use crate::lifecycle::Reason;
use crate::resources::{Layer, LayerSpec, Loading};
use crate::units::Bytes;
use crate::world::World;

impl Storage {
    /// Takes the sandbox's layers into use, and starts to fetch what its create needs. Returns
    /// whether that can go on at once.
    pub fn load(&mut self, who: Waiter, world: &mut impl World) -> Result<bool, Reason> {
        let Some(Profile { resources, shares_pages, keeps_pages, .. }) =
            &self.workloads[who.label.workload.index()]
        else {
            return Ok(self.is_clear(who, Next::Create, world));
        };
        let layers: SmallVec<[_; 4]> =
            self.store.layers_of(resources, self.sandboxes[who.id].image).collect();
        if layers
            .iter()
            .any(|layer| self.is_packed[layer.shape as usize] && !self.packed.contains(layer))
        {
            self.awaited = 0;
            return Err(Reason::NoImage);
        }
        let whole: SmallVec<[_; 4]> =
            layers.iter().map(|layer| self.is_loaded_whole(resources, *layer)).collect();
        let (is_fetched, prefetch, shares_pages) =
            (resources.loading != Loading::Cached, resources.prefetch, *shares_pages);
        // All are taken first, so that none is evicted to make room for another.
        let entries: SmallVec<[_; 4]> =
            layers.iter().map(|layer| self.caches.take(who.node, *layer, is_fetched)).collect();
        entries.iter().for_each(|entry| self.caches[*entry].keeps_pages |= *keeps_pages);
        let mut open = 0;
        for (depth, (layer, &entry)) in layers.iter().zip(&entries).enumerate().rev() {
            let shape = self.store.shape(*layer);
            let (size, ahead) = (shape.size.0, (shape.common.0 as f64 * prefetch) as u64);
            match (is_fetched, whole[depth]) {
                (false, _) => {}
                (true, true) => self.fetch(who, entry, 0..size, true, world),
                (true, false) => self.fetch(who, entry, 0..ahead, false, world),
            }
            open |=
                u64::from(self.is_open(entry, is_fetched && !whole[depth], shares_pages)) << depth;
        }
        let holding = &mut self.sandboxes[who.id];
        (holding.entries, holding.open) = (entries, open);
        self.mark_fetching(who.id, open != 0);
        Ok(self.is_clear(who, Next::Unpack, world) && self.unpack(who, world))
    }

    /// Unpacks what the sandbox cannot mount. Returns whether its create can go on at once.
    pub fn unpack(&mut self, who: Waiter, world: &mut impl World) -> bool {
        let profile = self.workloads[who.label.workload.index()].as_ref();
        let is_eager = profile.is_some_and(|profile| profile.resources.loading == Loading::Eager);
        let is_pooled = profile.is_some_and(|profile| profile.is_pooled);
        for number in self.sandboxes[who.id].entries.clone().into_iter().filter(|_| !is_pooled) {
            let entry = &self.caches[number];
            let Some(unpack) = self.store.shape(entry.layer).unpack else { continue };
            let request = IoRequest::new(who, Transfer::Unpack { cpu: unpack.cpu })
                .then(Transfer::Write { bytes: unpack.size, is_own: false });
            let transfer = match entry.unpacking {
                _ if unpack.per_sandbox => self.transfers.begin(request, world),
                _ if !is_eager => continue,
                Some(transfer) => transfer,
                None if entry.is_unpacked => continue,
                None => {
                    let is_whole = entry.held == self.store.shape(entry.layer).size.0;
                    let size = is_whole.then_some(unpack.size);
                    self.caches.keep_unpacked(number, size, &mut self.transfers, who.label, world);
                    let transfer = self.transfers.begin(request.on(self.caches.pin(number)), world);
                    *self.caches[number].unpacking.insert(transfer)
                }
            };
            self.wait(who, transfer);
        }
        self.is_clear(who, Next::Create, world)
    }

    /// Starts a command's reads and writes. Returns whether it can run at once, and by how much the
    /// node's page cache grew.
    #[inline]
    pub fn read(&mut self, who: Waiter, spec: ExecSpec, world: &mut impl World) -> (bool, u64) {
        let Some(profile) = &self.workloads[who.label.workload.index()] else { return (true, 0) };
        let SandboxStorage { mut open, writes, .. } = self.sandboxes[who.id];
        let portion = spec.portion;
        let (shares_pages, is_lazy, mut paged) =
            (profile.shares_pages, profile.resources.loading == Loading::OnDemand, 0);
        while open != 0 {
            let depth = open.trailing_zeros();
            open &= open - 1;
            let number = self.sandboxes[who.id].entries[depth as usize];
            let shape = self.store.shape(self.caches[number].layer);
            let (common, private) = (shape.common, shape.private);
            let stretch = portion.of(common);
            let is_lazy = is_lazy && !shape.unpack.is_some_and(|unpack| unpack.per_sandbox);
            if shares_pages {
                paged += self.caches.page_in(number, stretch.end);
            }
            if is_lazy {
                self.fetch(who, number, stretch, true, world);
                self.fetch_private(who, number, portion.of(private), world);
            }
            if !self.is_open(number, is_lazy, shares_pages) {
                self.sandboxes[who.id].open &= !(1 << depth);
                self.mark_fetching(who.id, self.sandboxes[who.id].open != 0);
            }
        }
        if writes > Bytes::ZERO
            && !self.has_iops(who.node)
            && let bytes = portion.length(writes)
            && bytes > Bytes::ZERO
        {
            let write = Transfer::Write { bytes, is_own: true };
            let transfer = self.transfers.begin(IoRequest::new(who, write), world);
            self.wait(who, transfer);
        }
        (self.is_clear(who, Next::Exec(spec), world), paged)
    }

    /// Uploads the layer that a stopping sandbox leaves, if any. Returns whether it can stop at once.
    pub fn pack(&mut self, who: Waiter, has_completed: bool, world: &mut impl World) -> bool {
        let Some(profile) = &self.workloads[who.label.workload.index()] else { return true };
        let pack = profile.resources.pack.filter(|_| has_completed);
        if let Some(shape) = pack {
            let LayerSpec { variants, size: bytes, .. } = self.store.layers[shape as usize];
            let layer = Layer { shape, variant: (who.label.index % u64::from(variants)) as u32 };
            let transfer =
                self.transfers.begin(IoRequest::new(who, Transfer::Upload { layer, bytes }), world);
            self.wait(who, transfer);
        }
        self.is_clear(who, Next::Stop, world)
    }

    /// Gives up the layers of a sandbox that has ended.
    pub fn release(&mut self, id: SandboxId) {
        // The top layer is let go first, and so is the first to be evicted.
        let entries = std::mem::take(&mut self.sandboxes[id].entries);
        entries.into_iter().for_each(|entry| self.caches.give_up(entry));
    }

    fn mark_fetching(&mut self, id: SandboxId, is_fetching: bool) {
        let (word, bit) = (id.slot as usize / 64, 1 << (id.slot % 64));
        self.fetching.resize(self.fetching.len().max(word + 1), 0);
        self.fetching[word] = self.fetching[word] & !bit | if is_fetching { bit } else { 0 };
    }

    /// Whether a command could still find something of a layer to fetch, or to page in.
    #[inline]
    fn is_open(&self, number: u32, is_lazy: bool, shares_pages: bool) -> bool {
        let entry = &self.caches[number];
        let LayerSpec { common, private, .. } = *self.store.shape(entry.layer);
        is_lazy && (entry.arrived() < common.0 || private > Bytes::ZERO)
            || shares_pages && entry.paged < common.0
    }

    /// Returns whether an action awaits no transfer. If it awaits some, `next` follows the last.
    #[inline]
    fn is_clear(&mut self, who: Waiter, next: Next, world: &mut impl World) -> bool {
        let transfers = std::mem::take(&mut self.awaited);
        if transfers > 0 {
            self.waits.insert(who.op, Wait { transfers, next });
            world.record(Fact::Gauge { node: who.node, gauge: NodeGauge::Waiting, by: 1 });
        }
        transfers == 0
    }
}
