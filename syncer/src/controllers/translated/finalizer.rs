//! A copy that may hold data goes only when the tenant asks. A finalizer on its original makes sure
//! that this is seen, and holds the original for as long as the host's own finalizers hold the
//! copy.

use std::time::Duration;

use engine::{Error, Reconcile};
use serde_json::json;
use translate::{Object, marks};

use super::Translated;

/// No watch tells of the end of a copy that has lost our label.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);

fn is_held(original: &Object) -> bool {
    original
        .metadata
        .finalizers
        .iter()
        .any(|it| it == marks::HOST_COPY)
}

impl Translated {
    /// Whether an original needs the finalizer before it may have a copy.
    pub(super) fn lacks_finalizer(&self, original: &Object) -> bool {
        self.kind.descriptor.holds_data() && !is_held(original)
    }

    /// Adds the finalizer to an original that is about to get such a copy.
    pub(super) async fn hold(&self, run: &Reconcile, original: &Object) -> Result<(), Error> {
        if !self.lacks_finalizer(original) {
            return Ok(());
        }
        let finalizers = original
            .metadata
            .finalizers
            .iter()
            .map(String::as_str)
            .chain([marks::HOST_COPY]);
        self.set_finalizers(run, original, finalizers.collect())
            .await
    }

    /// Removes it from one that is being deleted, once its copy has gone.
    pub(super) async fn release(&self, run: &Reconcile, original: &Object) -> Result<(), Error> {
        if !(original.metadata.is_deleting() && is_held(original)) {
            return Ok(());
        }
        let found = self.copies.fetch(&self.copies.name_of(&run.key)).await?;
        if found.is_some_and(|found| {
            marks::is_copy_of(&self.config, &found.metadata, &original.metadata.uid)
        }) {
            run.requeue_after(RECHECK_INTERVAL);
            return Ok(());
        }
        let others = original
            .metadata
            .finalizers
            .iter()
            .map(String::as_str)
            .filter(|it| *it != marks::HOST_COPY);
        self.set_finalizers(run, original, others.collect()).await
    }

    async fn set_finalizers(
        &self,
        run: &Reconcile,
        original: &Object,
        finalizers: Vec<&str>,
    ) -> Result<(), Error> {
        let patch = json!({"metadata": {"resourceVersion": original.metadata.resource_version, "finalizers": finalizers}});
        Ok(self.originals.merge(&run.key, "", &patch).await.map(drop)?)
    }
}
