//! Shows a host claim's binding as a virtual volume and its storage class.

use engine::{Error, Reconcile};
use model::Side;
use serde_json::json;
use translate::claim::{self, volume};
use translate::fields::ClaimSpec;
use translate::{Key, Object, marks};

use super::Claims;

impl Claims {
    /// Brings the binding and status of a claim's copy up.
    pub(super) async fn show_binding(
        &self,
        run: &Reconcile,
        mut original: Object,
        copy: &Object,
    ) -> Result<(), Error> {
        let key = &run.key;
        let config = &*self.index.config;
        let claims = &self.index.originals;
        if original.metadata.annotation(marks::START_EMPTY).is_some() {
            // It answers one loss, and must not answer the next.
            let patch = json!({"metadata": {"uid": original.metadata.uid, "annotations": {marks::START_EMPTY: null}}});
            original = claims.merge(key, "", &patch).await?;
        }
        if !(claim::is_bound(&original) || claim::is_showable(copy)) {
            return Ok(());
        }
        if let Some(volume) =
            volume::wanted(config, &original, copy).filter(|_| !original.metadata.is_deleting())
        {
            let class = claim::shown_class(&original, copy);
            let binding = volume::binding(&original, &volume.metadata.name);
            self.show_volume(run, volume, class).await?;
            if let Some(binding) = binding {
                self.show_class(class).await?;
                if original.spec[ClaimSpec::storageClassName].is_null() && !class.is_empty() {
                    // The host chose its default, and expansion needs it on record. A server before
                    // 1.26 won't take it.
                    // https://kubernetes.io/docs/concepts/storage/persistent-volumes/#retroactive-default-storageclass-assignment
                    let patch = json!({"metadata": {"uid": original.metadata.uid}, "spec": {"storageClassName": class}});
                    match claims.merge(key, "", &patch).await {
                        Err(error) if !error.is_rejection() => return Err(error.into()),
                        _ => {}
                    }
                }
                original = claims.merge(key, "", &binding).await?;
            }
        }
        if let Some(patch) = claim::status_patch(config, &original, copy) {
            claims.merge(key, "status", &patch).await?;
            run.wrote_to(Side::Virtual);
        }
        Ok(())
    }

    async fn show_volume(
        &self,
        run: &Reconcile,
        mut wanted: Object,
        class: &str,
    ) -> Result<(), Error> {
        let key = wanted.metadata.key();
        let volumes = &self.index.volumes;
        let found = volumes.get_or_fetch(&key).await?;
        match &found {
            // The tenant's own, which a restored claim may name.
            Some(found)
                if !marks::is_ours(&self.index.config, &found.metadata)
                    && !volume::is_ours(found) =>
            {
                return Ok(());
            }
            // Its metadata is the tenant's to change.
            Some(found) => wanted.metadata.clone_from(&found.metadata),
            None if class.is_empty() => {}
            None => {
                if let Some(class) = self.classes.fetch(&Key::new("", class)).await? {
                    volume::inherit_policy(&mut wanted, &class);
                }
            }
        }
        if let Some(patch) =
            volume::phase_patch(&volumes.apply(run, &key, &wanted, found).await?, "Bound")
        {
            volumes.merge(&key, "status", &patch).await?;
        }
        Ok(())
    }

    async fn show_class(&self, name: &str) -> Result<(), Error> {
        if name.is_empty() {
            return Ok(());
        }
        match self
            .classes
            .create(&Key::new("", name), &volume::storage_class(name))
            .await
        {
            Err(error) if error.code().is_none_or(|code| code >= 429) && !error.is_paced() => {
                Err(error.into())
            }
            // Any other failure means that it exists, or that the tenant's own admission forbids
            // it.
            _ => Ok(()),
        }
    }
}
