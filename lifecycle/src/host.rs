//! The host cluster, as the operator's kubeconfig names it, and a tenant's place there.

use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Client, Config, Resource};
use syncer::inspect::Access;
use translate::marks::{COMPONENT, RELEASE};

use crate::error::{During, Result, require, unmet};
use crate::kubeconfig;
use crate::objects::Objects;
use crate::route::{Finder, Identity, Route};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the first call may take. An address that takes connections and answers none must not
/// hang a command.
const FIRST_ANSWER: Duration = Duration::from_secs(30);

/// A connection to the host.
#[derive(Clone)]
pub struct Host {
    pub(crate) client: Client,
    pub(crate) config: Config,
    /// The files in which the operator's contexts are, and to which a tenant's is added.
    pub(crate) own_kubeconfig: Vec<PathBuf>,
    /// The files that hold the host's context. They differ from the former only if `--print` wrote
    /// those.
    pub(crate) kubeconfig: Vec<PathBuf>,
    /// None in a pod.
    pub(crate) context: Option<String>,
    /// Where that context leads.
    identity: Option<Identity>,
}

impl Host {
    /// Reads the kubeconfig as kubectl does. A tenant's context stands for its host's, so that the
    /// commands go on working after `create` has switched to one.
    pub async fn new(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let own = kubeconfig::files(file);
        let merged = kubeconfig::read(&own)?;
        let context = context
            .or(merged.current_context.as_deref())
            .filter(|name| !name.is_empty());
        match context.and_then(|name| Route::of_context(&merged, name)) {
            Some(route) => {
                let route = Finder::new(&own)?.mend(&route)?;
                Self::load(own, route.kubeconfig, route.context).await
            }
            None => Self::load(own.clone(), own, context.map(str::to_owned)).await,
        }
    }

    /// The host of a route. kubectl does not tell its plugin which file it has read, so the usual
    /// ones are only a last resort, and a context's name proves nothing in them.
    pub(crate) async fn behind(route: &Route) -> Result<Self> {
        let route = match Finder::new(&route.kubeconfig).and_then(|it| it.mend(route)) {
            Err(_) if route.host.is_some() => Finder::new(&kubeconfig::files(None))?.mend(route)?,
            recorded => recorded?,
        };
        Self::load(route.kubeconfig.clone(), route.kubeconfig, route.context).await
    }

    async fn load(
        own_kubeconfig: Vec<PathBuf>,
        files: Vec<PathBuf>,
        context: Option<String>,
    ) -> Result<Self> {
        let merged = kubeconfig::read(&files)?;
        let identity = context
            .as_ref()
            .and_then(|name| Identity::of(&merged, name));
        let mut config = if let Some(name) = &context {
            require!(
                merged.contexts.iter().any(|it| it.name == *name),
                "the kubeconfig has no context {name:?}"
            );
            crate::proxy::load(merged, context.clone())
                .await
                .during(format!("read the context {name}"))?
        } else {
            let searched = kubeconfig::listed(&files);
            Config::incluster().map_err(|_| {
                unmet!("found no current context in {searched}; pass --kubeconfig or --context")
            })?
        };
        // A forwarded port may be silent for hours.
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = None;
        let client = crate::client::new(config.clone()).during("load the host's credentials")?;
        Ok(Self {
            client,
            config,
            own_kubeconfig,
            kubeconfig: files,
            context,
            identity,
        })
    }

    /// The way for the syncer's own inspections.
    pub fn access(&self) -> Access<'static> {
        Access::Client(self.client.clone(), "with your kubeconfig")
    }

    /// A client that takes a 429, 503 or 504 for an answer.
    pub(crate) fn client_without_retries(&self) -> Result<Client> {
        let mut config = self.config.clone();
        config.default_retry = false;
        crate::client::new(config).during("load the host's credentials")
    }

    /// Checks that the host answers, and returns its minor version.
    pub(crate) async fn reach(&self) -> Result<u32> {
        let step = format!("reach the host at {}", self.config.cluster_url);
        let version = tokio::time::timeout(FIRST_ANSWER, self.client.apiserver_version())
            .await
            .during(&step)?
            .during(&step)?;
        version
            .minor
            .trim_end_matches('+')
            .parse()
            .during("read the host's version")
    }
}

/// Where a tenant is, or will be.
#[derive(Clone)]
pub struct Place {
    /// The host.
    pub host: Host,
    /// The host namespace.
    pub namespace: String,
    /// The Helm release's name.
    pub name: String,
    /// Tells the operator of a step.
    pub progress: fn(&str),
}

impl Place {
    pub(crate) fn objects<K: Resource<DynamicType = ()>>(&self) -> Objects {
        Objects::of::<K>(&self.host.client, &self.namespace)
    }

    /// The label selector for one component of the release or, if that is empty, for all.
    pub(crate) fn selector(&self, component: &str) -> String {
        match component {
            "" => format!("{RELEASE}={}", self.name),
            _ => format!("{RELEASE}={},{COMPONENT}={component}", self.name),
        }
    }

    /// A digest of the host's CA. Empty if it can't be read.
    pub(crate) async fn host_id(&self) -> String {
        let own = self.objects::<ConfigMap>().get("kube-root-ca.crt").await;
        let found = if own.is_ok() {
            own
        } else {
            Objects::of::<ConfigMap>(&self.host.client, "default")
                .get("kube-root-ca.crt")
                .await
        };
        found
            .map(|it| translate::digest::stable(&[&it["data"]["ca.crt"].to_string()], 4))
            .unwrap_or_default()
    }

    pub(crate) fn say(&self, text: impl AsRef<str>) {
        (self.progress)(text.as_ref());
    }

    /// A route to this place, with no port or user yet.
    pub(crate) fn route(&self) -> Route {
        let Self {
            name,
            namespace,
            host,
            ..
        } = self.clone();
        let port = 0;
        let user = None;
        Route {
            name,
            namespace,
            kubeconfig: host.kubeconfig,
            context: host.context,
            host: host.identity,
            port,
            user,
        }
    }
}

impl std::fmt::Display for Place {
    /// The arguments that name it in a command.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)?;
        if self.namespace == self.name {
            Ok(())
        } else {
            write!(f, " -n {}", self.namespace)
        }
    }
}
