//! A copy that may hold data goes only when the tenant asks. A finalizer on its original makes sure that this is seen,
//! and holds the original for as long as the host's own finalizers hold the copy.

use engine::{Error, Reconcile};
use model::Side;
use serde_json::json;
use tracing::warn;
use translate::claim::Kept;
use translate::manifest::Manifest;
use translate::{Deletion, Object, marks};

use super::Translated;

/// Part of the stored format, as are the next two.
const FINALIZER: &str = "podsyncer.dev/host-copy";
/// Annotation on such a copy: the generation of the original that it was made from.
const GENERATION: &str = "podsyncer.dev/generation";
/// Annotation on such a copy: a digest of the configuration that allowed it.
const RULES: &str = "podsyncer.dev/rules";

impl Translated {
    /// Notes what [`Self::may_withdraw`] goes by.
    pub(super) fn with_origin(&self, original: &Object, mut copy: Object) -> Object {
        if self.descriptor.holds_data() {
            copy.metadata.annotate(GENERATION, original.metadata.generation.unwrap_or(0).to_string());
            copy.metadata.annotate(RULES, self.settings.shaping.sync.digest());
        }
        copy
    }

    /// Whether a refusal may cost an original the copy that was `found`. Data goes only if the tenant's own edit is the
    /// cause: the spec is newer than the copy, and is refused by itself, under the rules that allowed the copy.
    pub(super) fn may_withdraw(&self, original: &Object, found: Option<&Object>) -> bool {
        let is_edited = |Object { metadata: copy, .. }: &Object| {
            let alone = Manifest { settings: &self.settings, objects: &[] };
            copy.annotation(marks::UID) == Some(&original.metadata.uid)
                && copy.annotation(GENERATION).and_then(|it| it.parse().ok()) < original.metadata.generation
                && copy.annotation(RULES) == Some(&self.settings.shaping.sync.digest())
                && (self.translator.copy)(&self.input(&alone, original, found)).is_err()
        };
        !self.descriptor.holds_data() || found.is_none_or(is_edited)
    }

    pub(super) async fn hold(&self, run: &Reconcile, original: Object) -> Result<Object, Error> {
        let mut finalizers = original.metadata.finalizers.clone();
        if finalizers.iter().any(|it| it == FINALIZER) {
            return Ok(original);
        }
        finalizers.push(FINALIZER.into());
        self.set_finalizers(run, &original, &finalizers).await
    }

    pub(super) async fn finalize(&self, run: &Reconcile, original: &Object) -> Result<(), Error> {
        let name = self.copies.name_of(&run.key);
        let is_own = |copy: &Object| marks::is_copy_of(&self.settings, &copy.metadata, &original.metadata.uid);
        match self.copies.fetch(&name).await?.filter(is_own) {
            Some(copy) if copy.metadata.is_deleting() => {}
            Some(copy) => {
                self.identity.confirm().await?;
                self.copies.delete(&name, &Deletion::of(&copy.metadata, "its original is being deleted")).await?;
                run.wrote_to(Side::Host);
            }
            None if original.metadata.finalizers.iter().any(|it| it == FINALIZER) => {
                let others: Vec<_> =
                    original.metadata.finalizers.iter().filter(|it| *it != FINALIZER).cloned().collect();
                self.set_finalizers(run, original, &others).await?;
            }
            None => {}
        }
        Ok(())
    }

    /// The original is gone, and was not seen to be deleted. A restore looks like that.
    pub(super) async fn keep_orphan(&self, run: &Reconcile) -> Result<(), Error> {
        let name = self.copies.name_of(&run.key);
        let Some(copy) = self.copies.get(&name).map(|copy| copy.metadata) else { return Ok(()) };
        if !copy.is_deleting() && Kept::of(&copy).is_none() && self.originals.fetch(&run.key).await?.is_none() {
            self.copies.merge(&name, "", &Kept::DeletionNotSeen.record(&copy)).await?;
            warn!(original = %run.key, copy = %name, "keeping the copy of an object that was not seen to be deleted");
        }
        Ok(())
    }

    async fn set_finalizers(&self, run: &Reconcile, original: &Object, finalizers: &[String]) -> Result<Object, Error> {
        let patch =
            json!({"metadata": {"resourceVersion": original.metadata.resource_version, "finalizers": finalizers}});
        Ok(self.originals.merge(&run.key, "", &patch).await?)
    }
}
