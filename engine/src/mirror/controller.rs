//! The controller of every simple kind: the spec goes down, and the status comes up.

use std::sync::Arc;

use model::descriptor::Mapping;
use model::{Key, Object, Side};

use super::Mirror;
use crate::api::{Host, Virtual};
use crate::builder::Builder;
use crate::cache::{Cache, Watch};
use crate::controller::{Controller, Handle, Reconcile};
use crate::error::Error;

/// Keeps the copies that a [`Mapping`] asks for.
pub struct MirrorController<M> {
    mapping: M,
    originals: Arc<Cache<Virtual>>,
    copies: Arc<Mirror<Host>>,
}

impl<M: Mapping> MirrorController<M> {
    /// Adds the controller.
    pub fn add(builder: &mut Builder, mapping: M) -> Handle<Self> {
        let (descriptor, resource) = (mapping.descriptor(), mapping.descriptor().resource);
        builder.add(resource, |builder, queue| {
            let (originals, copies) =
                (builder.watch(Watch::all(resource)), Mirror::new(builder, descriptor, Watch::ours(resource)));
            copies.enqueue_both(&originals, queue);
            Self { mapping, originals, copies }
        })
    }
}

impl<M: Mapping> Controller for MirrorController<M> {
    type Key = Key;

    async fn reconcile(&self, key: &Key, run: &Reconcile) -> Result<(), Error> {
        let wanted = |original: Option<&Object>, found: Option<&Object>| match original {
            Some(original) => Ok(self.mapping.desired(original, found)?),
            None => Ok(None),
        };
        let outcome = self.copies.sync(run, &self.originals, wanted).await;
        let outcome = outcome.inspect_err(|error| self.copies.report(self.originals.get(key).as_ref(), error));
        // A refused change does not stop the status.
        let pair = self.copies.cached_pair(key, &self.originals);
        if let Some(patch) =
            pair.and_then(|(original, copy)| self.mapping.descriptor().status_patch(&original, &copy.status))
        {
            self.originals.merge(key, "status", &patch).await?;
            run.wrote_to(Side::Virtual);
        }
        outcome.map(drop)
    }

    fn forget(&self, key: &Key) {
        self.copies.grace.reset(key);
    }
}
