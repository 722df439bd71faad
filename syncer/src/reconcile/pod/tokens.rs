//! Issues a pod's service-account tokens in the virtual cluster and stores them on the host.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::Deserialize;
use translate::pod::token::{self, Issued};
use translate::{Kind, Object, Refusal, marks};

use super::{Error, Pair};
use crate::cache::collection;
use crate::cluster::Write;

#[derive(Deserialize)]
struct Reply {
    status: Granted,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Granted {
    token: String,
    expiration_timestamp: Timestamp,
}

impl Pair<'_> {
    pub(super) async fn issue_tokens(&self, pod: &Object, host: &Object) -> Result<(), Error> {
        let (pass, secrets) = (self.pass, &self.pass.host.secrets);
        let now = Timestamp::now();
        let mut secret = token::secret(&pass.settings, &pod.metadata, &host.metadata, self.request(pod).await?, now);
        let checkpoint = self.saved().filter(|saved| saved.annotation(marks::UID) == Some(&pod.metadata.uid));
        secret.metadata.owner_references.extend(checkpoint.as_ref().map(token::keeper));
        let name = token::secret_name(&pass.settings, &pod.metadata);

        let found = match secrets.record(&name) {
            Some(record) => record.metadata(),
            None => match secrets.create_record(&name, &secret).await {
                Err(error) if error.code() == Some(409) => secrets.fetch(&name).await?.ok_or(error)?.metadata,
                result => return Ok(result.map(drop)?),
            },
        };
        let is_pods = found.owner_references.iter().any(|owner| owner.uid == host.metadata.uid);
        if !is_pods && !marks::is_ours(&pass.settings, &found, None) {
            let message = "another object has the name of this pod's token Secret on the host";
            return Err(Error::Blocked(Refusal::new(Refusal::NAME_TAKEN, message)));
        }
        secret.metadata.uid = found.uid;
        secrets.write_record(&name, "", Write::merge_patch(&secret)).await?;
        Ok(())
    }

    async fn request(&self, pod: &Object) -> Result<Vec<Issued>, Error> {
        let (cluster, account) = (&self.pass.tenant.cluster, token::account(pod));
        let path = format!("{}/{account}/token", collection(Kind::ServiceAccount, &pod.metadata.namespace));
        let mut issued = Vec::new();
        for (key, request) in token::requests(pod) {
            let reply = cluster.write(&path, Write::create(&request)).await.map_err(|error| {
                // A 404 may also be about the pod, whose deletion needs no report.
                if error.is_rejection() || (error.is_gone() && error.message().starts_with("serviceaccounts")) {
                    let message = format!("no token for the service account {account:?}: {}", error.message());
                    Error::Blocked(Refusal::new(Refusal::TOKEN, message))
                } else {
                    error.into()
                }
            })?;
            let Granted { token, expiration_timestamp: expires } =
                cluster.decode::<Reply>("create", &path, &reply)?.status;
            issued.push(Issued { key, encoded: STANDARD.encode(token), expires });
        }
        Ok(issued)
    }
}
