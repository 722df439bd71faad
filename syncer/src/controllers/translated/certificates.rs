//! Reads an Ingress's TLS Secrets for [`translate::kinds::certificate`], since no cache holds their
//! data.

use std::collections::BTreeMap;
use std::time::Duration;

use engine::{Error, Reconcile};
use translate::kinds::certificate;
use translate::pod::needs;
use translate::resources::{INGRESS, SECRET};
use translate::{Key, Object};

use super::Translated;

/// How soon a Secret is read again whose copy has yet to catch up with it.
const RECHECK_INTERVAL: Duration = Duration::from_secs(3);

/// The Secrets that were read, each with a version that may not be served, if it has one.
pub type Certificates = BTreeMap<Key, Option<Object>>;

impl Translated {
    /// The TLS Secrets of an original.
    pub(super) fn tls_secrets(&self, original: &Object) -> Vec<Key> {
        let names = certificate::named(original).filter(|_| self.resource() == INGRESS);
        names
            .map(|name| original.metadata.key().sibling(name))
            .collect()
    }

    /// Reads those, and the ones that its copy still has.
    pub(super) async fn read_certificates(
        &self,
        run: &Reconcile,
        original: &Object,
        copy: Option<&Object>,
    ) -> Result<Certificates, Error> {
        let mut keys = self.tls_secrets(original);
        if let Some(copy) = copy.filter(|_| self.resource() == INGRESS) {
            keys.extend(needs::listed(&copy.metadata).map(|(_, name)| run.key.sibling(name)));
        }
        keys.sort();
        keys.dedup();
        let secrets = &self.deps.secrets;
        let is_faulty = |secret: &Object| certificate::fault(&self.config, secret).is_some();
        let mut read = Certificates::new();
        for key in keys {
            self.reads.note(&run.key, SECRET, &key);
            let mut faulty = secrets.originals.fetch(&key).await?.filter(is_faulty);
            if faulty.is_none() {
                let name = secrets.copies.name_of(&key);
                faulty = secrets.copies.fetch(&name).await?.filter(is_faulty);
                if faulty.is_some() {
                    run.requeue_after(RECHECK_INTERVAL);
                }
            }
            read.insert(key, faulty);
        }
        Ok(read)
    }
}
