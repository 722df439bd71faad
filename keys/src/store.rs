//! Reads and writes a release's three Secrets.

mod people;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use translate::marks::{COMPONENT, RELEASE};
use translate::service::Reserved;
use translate::{Tenancy, marks, resources};

use crate::Files;
use crate::authority::{Authority, ID};
use crate::certificate::KeyPair;
use crate::credentials::{self, ADMIN_KUBECONFIG, Credentials, OwnAuthority};
use crate::error::Error;
use crate::spec::Spec;

/// How often a renewal starts over because another writer came first.
const ATTEMPTS: usize = 5;

/// What to do besides renewing.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// Nothing.
    None,
    /// Follow new values of the chart. Only this creates a missing authority.
    Configure(&'a Spec),
    /// Make every user's certificate and every token worthless.
    Revoke,
    /// Become the cluster that these keys belong to.
    Adopt(&'a Authority),
}

/// What a renewal left.
pub struct Renewal {
    /// When the first certificate expires.
    pub expires: Timestamp,
    /// When that one is due for renewal.
    pub due: Timestamp,
    /// Whether anything was issued.
    pub changed: bool,
    /// The API server's certificate.
    pub serving: KeyPair,
    /// The CAs of its clients.
    pub client_cas: String,
}

/// One release's Secrets.
pub struct Store {
    secrets: Api<Secret>,
    pods: Api<Pod>,
    services: Api<Service>,
    prefix: String,
}

/// A Secret's data as text. Other data is left out.
pub fn files(secret: &Secret) -> Files {
    let text = |(name, data): (&String, &ByteString)| {
        Some((name.clone(), String::from_utf8(data.0.clone()).ok()?))
    };
    secret.data.iter().flatten().filter_map(text).collect()
}

fn data(files: &Files) -> BTreeMap<String, ByteString> {
    let bytes = |(name, text): (&String, &String)| (name.clone(), ByteString(text.clone().into()));
    files.iter().map(bytes).collect()
}

impl Store {
    /// `prefix` is what the names of the release's objects begin with.
    pub fn new(client: Client, namespace: &str, prefix: &str) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            pods: Api::namespaced(client.clone(), namespace),
            services: Api::namespaced(client, namespace),
            prefix: prefix.into(),
        }
    }

    /// The CAs.
    pub async fn authority(&self) -> Result<Authority, Error> {
        Ok(Authority(files(&self.require("authority").await?)))
    }

    /// What the CAs have issued.
    pub async fn credentials(&self) -> Result<Files, Error> {
        Ok(files(&self.require("credentials").await?))
    }

    /// The kubeconfig of the virtual cluster's administrator.
    pub async fn kubeconfig(&self) -> Result<String, Error> {
        files(&self.require("kubeconfig").await?)
            .remove("kubeconfig")
            .ok_or_else(|| Error::NoFile("kubeconfig".into()))
    }

    /// Makes the change, and issues whatever is then missing or due. The next call finishes one
    /// that was cut off.
    pub async fn renew(&self, change: Change<'_>, now: Timestamp) -> Result<Renewal, Error> {
        for _ in 1..ATTEMPTS {
            match self.try_renew(change, now).await {
                Err(error) if error.is_conflict() => {}
                result => return result,
            }
        }
        self.try_renew(change, now).await
    }

    async fn try_renew(&self, change: Change<'_>, now: Timestamp) -> Result<Renewal, Error> {
        // Each is read before the one that it is derived from, so a write from outdated keys is a
        // conflict.
        let kubeconfig = self.find(&self.name("kubeconfig")).await?;
        let issued = self.find(&self.name("credentials")).await?;
        let stored = self.find(&self.name("authority")).await?;
        let spec = self.spec(change, stored.as_ref())?;
        let is_foreign = |secret: &&Secret| secret.labels().get(RELEASE) != Some(&spec.release);
        if let Some(secret) = [&kubeconfig, &issued, &stored]
            .into_iter()
            .flatten()
            .find(is_foreign)
        {
            return Err(Error::Foreign {
                name: secret.name_any(),
            });
        }

        let old = Authority(stored.as_ref().map(files).unwrap_or_default());
        let mut authority = old.clone();
        let old_files = issued.as_ref().map(files).unwrap_or_default();
        if stored.is_none() {
            authority.0.extend(
                old_files
                    .get_key_value(ID)
                    .map(|(file, id)| (file.clone(), id.clone())),
            );
        }
        let kept = match change {
            Change::Revoke => authority
                .revoke(&spec.cluster, now)
                .map(|()| credentials::emptied(&old_files))?,
            Change::Adopt(other) => authority
                .adopt(other)
                .map(|()| credentials::emptied(&old_files))?,
            Change::None | Change::Configure(_) => old_files.clone(),
        };
        authority.complete(&spec.cluster, now)?;
        let own = self.own_authority(&spec.ca_secret, now).await?;
        let server_names = spec
            .server_names
            .iter()
            .cloned()
            .chain(self.service_address(&spec).await?)
            .collect();
        let Credentials { files, expires } = credentials::renew(
            kept,
            &Spec {
                server_names,
                ..spec.clone()
            },
            &authority,
            own.as_ref(),
            now,
        )?;
        let restart = credentials::needs_restart((&old, &old_files), (&authority, &files));

        let described = serde_json::to_string(&spec).unwrap_or_default();
        self.save(
            "authority",
            &spec,
            stored,
            &authority.0,
            &[(marks::KEYS, described)],
        )
        .await?;
        let expiry = (marks::EXPIRES, expires.to_string());
        let due = expires.checked_sub(spec.lifetime / 2).unwrap_or(now);
        let mut annotations = vec![expiry.clone(), (marks::RENEW_AFTER, format!("{due:.0}"))];
        annotations.extend(restart.then(|| (marks::RESTART, "pending".into())));
        let issued = self
            .save("credentials", &spec, issued, &files, &annotations)
            .await?;
        let admin = files
            .get(ADMIN_KUBECONFIG)
            .map(|file| ("kubeconfig".into(), file.clone()));
        self.save(
            "kubeconfig",
            &spec,
            kubeconfig,
            &admin.into_iter().collect(),
            &[expiry],
        )
        .await?;
        if files != old_files || authority != old {
            self.update_mounts(&spec, now).await?;
        }
        self.restart_if_pending(&spec, issued).await?;
        let serving = credentials::serving(&files);
        Ok(Renewal {
            expires,
            due,
            changed: files != old_files,
            serving,
            client_cas: authority.client_cas()?,
        })
    }

    fn spec(&self, change: Change, stored: Option<&Secret>) -> Result<Spec, Error> {
        if let Change::Configure(spec) = change {
            return Ok(spec.clone());
        }
        let annotation = stored
            .ok_or_else(|| Error::Missing(self.name("authority")))?
            .annotations()
            .get(marks::KEYS);
        annotation
            .and_then(|text| serde_json::from_str(text).ok())
            .ok_or_else(|| Error::NoSpec(self.name("authority")))
    }

    /// The address of the virtual Service `kubernetes`. The host chooses it when the syncer first
    /// creates its copy.
    async fn service_address(&self, spec: &Spec) -> Result<Option<String>, Error> {
        let Ok(cluster) = spec.cluster.parse() else {
            return Ok(None);
        };
        let name = Tenancy {
            cluster,
            host_namespace: String::new(),
        }
        .host_name(resources::SERVICE, &Reserved::Api.key());
        let service = self.services.get_opt(name.as_str()).await.map_err(failed(
            "read",
            "Service",
            name.as_str(),
        ))?;
        Ok(service.and_then(|service| service.spec?.cluster_ip))
    }

    /// It is read for each renewal and never copied, so no backup holds its key.
    async fn own_authority(
        &self,
        name: &str,
        now: Timestamp,
    ) -> Result<Option<OwnAuthority>, Error> {
        if name.is_empty() {
            return Ok(None);
        }
        let unusable = |cause: String| Error::OwnAuthority {
            name: name.into(),
            cause,
        };
        let mut files = files(
            &self
                .find(name)
                .await?
                .ok_or_else(|| unusable("there is no such Secret".into()))?,
        );
        let mut file = |name: &str| {
            files
                .remove(name)
                .ok_or_else(|| unusable(format!("it has no {name}")))
        };
        let pair = KeyPair {
            certificate: file("tls.crt")?,
            key: file("tls.key")?,
        };
        pair.check_authority(now)
            .map_err(|error| unusable(error.to_string()))?;
        let roots = file("ca.crt")
            .ok()
            .filter(|roots| *roots != pair.certificate)
            .unwrap_or_default();
        Ok(Some(OwnAuthority { pair, roots }))
    }

    async fn save(
        &self,
        suffix: &str,
        spec: &Spec,
        found: Option<Secret>,
        files: &Files,
        annotations: &[(&str, String)],
    ) -> Result<Secret, Error> {
        let name = self.name(suffix);
        let mut secret = found.clone().unwrap_or_default();
        secret.metadata.name = Some(name.clone());
        secret.data = Some(data(files));
        let component = if suffix == "kubeconfig" {
            "tenant"
        } else {
            "control-plane"
        };
        // With no app.kubernetes.io/instance, by which Argo CD would take the Secret for its own
        // and prune it.
        secret.labels_mut().extend([
            (RELEASE.into(), spec.release.clone()),
            (COMPONENT.into(), component.into()),
        ]);
        // The chart at c8be94f rendered these Secrets, and Helm deletes what a chart no longer
        // renders.
        // https://helm.sh/docs/howto/charts_tips_and_tricks/#tell-helm-not-to-uninstall-a-resource
        secret
            .annotations_mut()
            .insert("helm.sh/resource-policy".into(), "keep".into());
        secret.annotations_mut().extend(
            annotations
                .iter()
                .map(|(key, value)| ((*key).to_owned(), value.clone())),
        );
        match found {
            Some(found) if found == secret => Ok(found),
            Some(_) => self.replace(&secret).await,
            None => self
                .secrets
                .create(&PostParams::default(), &secret)
                .await
                .map_err(failed("create", "Secret", &name)),
        }
    }

    /// A kubelet updates a pod's Secret volumes once in 60 to 90 s, and at once when the pod
    /// changes.
    /// <https://kubernetes.io/docs/tasks/configure-pod-container/configure-pod-configmap/#mounted-configmaps-are-updated-automatically>
    async fn update_mounts(&self, spec: &Spec, now: Timestamp) -> Result<(), Error> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {marks::KEYS_RENEWED: now}}}));
        for pod in self.pods_of(spec, "control-plane,syncer").await? {
            allow_gone(self.pods.patch(&pod, &PatchParams::default(), &patch).await)
                .map_err(failed("patch", "pod", &pod))?;
        }
        Ok(())
    }

    async fn pods_of(&self, spec: &Spec, components: &str) -> Result<Vec<String>, Error> {
        let selector = ListParams::default().labels(&format!(
            "{RELEASE}={},{COMPONENT} in ({components})",
            spec.release
        ));
        let pods = self.pods.list_metadata(&selector).await.map_err(failed(
            "list",
            "pods of",
            &spec.release,
        ))?;
        Ok(pods.iter().map(ResourceExt::name_any).collect())
    }

    async fn restart_if_pending(&self, spec: &Spec, mut issued: Secret) -> Result<(), Error> {
        if issued.annotations_mut().remove(marks::RESTART).is_none() {
            return Ok(());
        }
        for pod in self.pods_of(spec, "control-plane").await? {
            allow_gone(self.pods.delete(&pod, &DeleteParams::default()).await)
                .map_err(failed("delete", "pod", &pod))?;
        }
        self.replace(&issued).await.map(drop)
    }

    async fn replace(&self, secret: &Secret) -> Result<Secret, Error> {
        let name = secret.name_any();
        self.secrets
            .replace(&name, &PostParams::default(), secret)
            .await
            .map_err(failed("update", "Secret", &name))
    }

    async fn find(&self, name: &str) -> Result<Option<Secret>, Error> {
        self.secrets
            .get_opt(name)
            .await
            .map_err(failed("read", "Secret", name))
    }

    async fn require(&self, suffix: &str) -> Result<Secret, Error> {
        self.find(&self.name(suffix))
            .await?
            .ok_or_else(|| Error::Missing(self.name(suffix)))
    }

    fn name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.prefix)
    }
}

fn failed(
    verb: &'static str,
    kind: &'static str,
    name: &str,
) -> impl FnOnce(kube::Error) -> Error + use<> {
    let name = name.to_owned();
    move |source| Error::Api {
        verb,
        kind,
        name,
        source: Box::new(source),
    }
}

fn allow_gone<T>(result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        other => other.map(drop),
    }
}
