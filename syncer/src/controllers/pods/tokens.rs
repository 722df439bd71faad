//! Issues a pod's service-account tokens in the virtual cluster, and stores them on the host with
//! its trust bundles.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use engine::cache::Cache;
use engine::cluster::Write;
use engine::{Api, Builder, Error, Host, Parts, Virtual, clock};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestStatus};
use kube::api::ListParams;
use translate::pod::token::{self, Issued};
use translate::pod::{account, trust};
use translate::resources::{SERVICE_ACCOUNT, TRUST_BUNDLE};
use translate::{Config, Meta, Object, Refusal, Resource, marks};

use crate::watches;

pub struct Tokens {
    config: Arc<Config>,
    accounts: Api<Virtual>,
    pub secrets: Arc<Cache<Host>>,
}

impl Tokens {
    pub fn new(builder: &mut Builder, config: &Arc<Config>) -> Self {
        Self {
            config: config.clone(),
            accounts: builder.api(SERVICE_ACCOUNT),
            secrets: builder.watch(watches::HOST_SECRETS),
        }
    }

    /// A virtual pod's token Secret, without its data.
    pub fn secret_of(&self, pod: &Object) -> Option<Arc<Meta>> {
        self.secrets
            .record(&token::secret_name(&self.config, &pod.metadata))
            .map(|secret| secret.metadata())
    }

    /// `saved` is the checkpoint under the pod's name. If it is this pod's, it keeps the Secret
    /// alive too.
    pub async fn issue(
        &self,
        pod: &Object,
        host: &Object,
        saved: Option<Arc<Meta>>,
    ) -> Result<(), Error> {
        let secrets = &self.secrets;
        let now = clock::now();
        let mut issued = self.request(pod).await?;
        issued.extend(self.read_bundles(pod).await?);
        let mut secret = token::secret(&self.config, &pod.metadata, &host.metadata, issued, now);
        let checkpoint =
            saved.filter(|saved| marks::is_copy_of(&self.config, saved, &pod.metadata.uid));
        secret
            .metadata
            .owner_references
            .extend(checkpoint.as_deref().map(token::keeper));
        let name = token::secret_name(&self.config, &pod.metadata);

        let found = match secrets.record(&name) {
            Some(record) => record.metadata(),
            None => match secrets.create(&name, &secret).await {
                Err(error) if error.code() == Some(409) => {
                    secrets.fetch(&name).await?.ok_or(error)?.metadata.into()
                }
                result => return Ok(result.map(drop)?),
            },
        };
        let is_pods = found
            .owner_references
            .iter()
            .any(|owner| owner.uid == host.metadata.uid);
        if !is_pods && !marks::is_ours(&self.config, &found) {
            let message = "another object has the name of this pod's token Secret on the host";
            return Err(Error::blocked(Refusal::NAME_TAKEN, message));
        }
        secret.metadata.uid.clone_from(&found.uid);
        secrets.merge(&name, "", &secret).await?;
        Ok(())
    }

    async fn request(&self, pod: &Object) -> Result<Vec<Issued>, Error> {
        let accounts = &self.accounts;
        let account = account(pod);
        let cluster = &accounts.cluster;
        let path = accounts.path(&pod.metadata.key().sibling(account), "token");
        let mut issued = Vec::new();
        for (key, request) in token::requests(pod) {
            let reply = cluster
                .write(&path, Write::create(&request))
                .await
                .map_err(|error| {
                    // A 404 may also be about the pod, whose deletion needs no report.
                    if error.is_rejection()
                        || (error.is_gone()
                            && error
                                .details()
                                .is_some_and(|it| it.kind == accounts.resource.plural))
                    {
                        let message = format!(
                            "no token for the service account {account:?}: {}",
                            error.message()
                        );
                        Error::blocked(Refusal::TOKEN, message)
                    } else {
                        error.into()
                    }
                })?;
            let granted = cluster
                .decode::<TokenRequest>("create", &path, &reply)?
                .status;
            let Some(TokenRequestStatus {
                token: Some(token),
                expiration_timestamp: Some(expires),
            }) = granted
            else {
                return Err(Error::Waiting("no token was issued"));
            };
            issued.push(Issued {
                key,
                encoded: Some(STANDARD.encode(token)),
                expires: expires.0,
            });
        }
        Ok(issued)
    }

    async fn read_bundles(&self, pod: &Object) -> Result<Vec<Issued>, Error> {
        let projections = trust::projections(pod);
        if projections.is_empty() {
            return Ok(Vec::new());
        }
        // A running pod keeps the last bundle, as under a kubelet, and its tokens must not expire
        // for that.
        let is_renewal = self.secret_of(pod).is_some();
        let bundles = match self.trust_bundles().await {
            Err(_) if is_renewal => None,
            listed => Some(listed?),
        };
        let read = |(key, projection)| {
            let file = match bundles
                .as_ref()
                .map(|bundles| trust::file(projection, bundles))
                .transpose()
            {
                Err(_) if is_renewal => None,
                file => file.map_err(Error::Blocked)?,
            };
            Ok(Issued {
                key,
                encoded: file.map(|it| STANDARD.encode(it)),
                expires: clock::now() + trust::REFRESH,
            })
        };
        projections.into_iter().map(read).collect()
    }

    async fn trust_bundles(&self) -> Result<Vec<Object>, Error> {
        for api_version in trust::API_VERSIONS {
            let bundles = Api::<Virtual>::new(
                &self.accounts.cluster,
                Resource {
                    api_version,
                    ..TRUST_BUNDLE
                },
                "",
            );
            match bundles.list("", ListParams::default(), Parts::All).await {
                Err(error) if error.code() == Some(404) => {}
                Err(error) if error.is_rejection() => {
                    return Err(Error::blocked(Refusal::TOKEN, error.message()));
                }
                listed => return Ok(listed?),
            }
        }
        Ok(Vec::new())
    }
}
