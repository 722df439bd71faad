//! An installed tenant, read from the objects that the chart made.

use k8s_openapi::api::apps::v1::{Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use keys::Store;
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::Value;
use syncer::inspect::Access;
use translate::json::Json;
use translate::sleep::State;
use translate::{Config, marks};

use crate::error::{During, Result, require, unmet};
use crate::host::Place;
use crate::objects::{Metadata, parsed};
use crate::tunnel::{API_SERVER, Tunnel};

/// A tenant, as it was when it was found.
pub struct Tenant {
    /// Where it is.
    pub place: Place,
    /// What the names of its objects begin with.
    pub(crate) prefix: String,
    /// The syncer's Deployment.
    pub(crate) syncer: Value,
    /// The control plane's StatefulSet, unless the release attaches to an existing cluster.
    pub(crate) control_plane: Option<Value>,
}

/// A client of the virtual cluster, with the tunnel that it needs.
pub(crate) struct Session {
    pub client: Client,
    _tunnel: Option<Tunnel>,
}

/// The ways to both clusters for the syncer's own inspections.
pub struct Clients {
    /// With the syncer's credentials.
    pub virtual_cluster: Access<'static>,
    /// With the operator's.
    pub host: Access<'static>,
    _session: Session,
}

/// The syncer's configuration file, from its Deployment.
pub fn config_file_of(syncer: &Value) -> &str {
    syncer["spec"]["template"].annotation(marks::CONFIG)
}

/// One text in that file.
pub fn setting(syncer: &Value, key: &str) -> Option<String> {
    serde_saphyr::from_str::<Value>(config_file_of(syncer)).ok()?[key]
        .as_str()
        .map(str::to_owned)
}

/// A container in the pod template of a workload.
pub fn container<'a>(workload: &'a Value, name: &str) -> &'a Value {
    let lists =
        ["initContainers", "containers"].map(|list| &workload["spec"]["template"]["spec"][list]);
    lists
        .into_iter()
        .find_map(|list| list.named(name))
        .unwrap_or(&Value::Null)
}

/// The value of one of the API server's flags, from the control plane's StatefulSet. The last one
/// counts.
pub fn api_server_flag<'a>(control_plane: &'a Value, flag: &str) -> Option<&'a str> {
    let api_server = container(control_plane, API_SERVER.container);
    let words = api_server["command"]
        .items()
        .iter()
        .chain(api_server["args"].items());
    words
        .rev()
        .find_map(|word| word.text().strip_prefix(flag)?.strip_prefix('='))
}

impl Tenant {
    /// The tenant at a place, if there is one.
    pub async fn find(place: &Place) -> Result<Option<Self>> {
        place.host.reach().await?;
        let Some(syncer) = place
            .objects::<Deployment>()
            .list(&place.selector("syncer"))
            .await?
            .pop()
        else {
            return Ok(None);
        };
        let control_plane = place
            .objects::<StatefulSet>()
            .list(&place.selector("control-plane"))
            .await?
            .pop();
        let prefix = syncer
            .object_name()
            .strip_suffix("-syncer")
            .unwrap_or(&place.name)
            .to_owned();
        Ok(Some(Self {
            place: place.clone(),
            prefix,
            syncer,
            control_plane,
        }))
    }

    /// The tenant at a place.
    pub async fn get(place: &Place) -> Result<Self> {
        Self::find(place).await?.ok_or_else(|| missing(place))
    }

    /// The syncer's configuration file.
    pub fn config_file(&self) -> &str {
        config_file_of(&self.syncer)
    }

    /// The syncer's environment variables that its Deployment spells out.
    pub fn environment(&self) -> impl Iterator<Item = (&str, &str)> {
        let variables = container(&self.syncer, "syncer")["env"].elements();
        variables.filter_map(|it| Some((it.name(), it["value"].as_str()?)))
    }

    /// As much of the configuration as decides which objects the host has.
    pub(crate) fn config(&self) -> Result<Config> {
        config_of(&self.place, &self.syncer)
    }

    pub(crate) fn cluster_domain(&self) -> String {
        setting(&self.syncer, "clusterDomain").unwrap_or_else(|| "cluster.local".into())
    }

    /// False if the release attaches to an existing cluster.
    pub fn has_control_plane(&self) -> bool {
        self.control_plane.is_some()
    }

    /// Whether etcd's claim has been deleted.
    pub async fn lacks_claim(&self) -> Result<bool> {
        let volumes = &self.control_plane()?["spec"]["template"]["spec"]["volumes"];
        let Some(name) = volumes
            .named("data")
            .map(|it| it["persistentVolumeClaim"]["claimName"].text())
        else {
            return Ok(false);
        };
        Ok(self
            .place
            .objects::<PersistentVolumeClaim>()
            .find(name)
            .await?
            .is_none())
    }

    /// Whether it sleeps.
    pub(crate) fn sleep_state(&self) -> State {
        self.control_plane
            .as_ref()
            .map_or(State::Awake, |set| State::of(&parsed(set)))
    }

    /// Whether a restore is under way, or was cut off.
    pub(crate) fn is_restoring(&self) -> bool {
        !self.syncer.annotation(marks::RESTORING).is_empty()
    }

    pub(crate) fn control_plane(&self) -> Result<&Value> {
        let none = || {
            unmet!(
                "{} is attached to an existing cluster, whose control plane is not podsyncer's",
                self.place.name
            )
        };
        self.control_plane.as_ref().ok_or_else(none)
    }

    /// Fails for a chart in which Helm holds the keys. It must be upgraded first.
    pub(crate) fn require_own_keys(&self) -> Result<()> {
        self.control_plane()?;
        let Self { place, syncer, .. } = self;
        require!(
            setting(syncer, "chartPrefix").is_some(),
            "{}'s chart is too old for this; run `podsyncer upgrade {place} --image IMAGE` first",
            place.name
        );
        Ok(())
    }

    pub(crate) fn require_no_restore(&self) -> Result<()> {
        let place = &self.place;
        require!(
            !self.is_restoring(),
            "a restore of {} is under way or was cut off; `podsyncer restore {place} --from FILE` finishes it",
            place.name
        );
        Ok(())
    }

    pub(crate) fn keys(&self) -> Store {
        Store::new(
            self.place.host.client.clone(),
            &self.place.namespace,
            &self.prefix,
        )
    }

    /// The data of a Secret in the host namespace.
    pub(crate) async fn secret(&self, name: &str) -> Result<keys::Files> {
        let secrets =
            Api::<Secret>::namespaced(self.place.host.client.clone(), &self.place.namespace);
        Ok(keys::files(
            &secrets
                .get(name)
                .await
                .during(format!("read the Secret {name}"))?,
        ))
    }

    /// The name of the Secret behind a volume in a workload's pod template.
    pub(crate) fn volume_secret<'a>(workload: &'a Value, volume: &str) -> Option<&'a Value> {
        Some(&workload["spec"]["template"]["spec"]["volumes"].named(volume)?["secret"])
    }

    /// A session that nothing in the virtual cluster can lock out.
    pub(crate) async fn as_administrator(&self) -> Result<Session> {
        self.require_own_keys()?;
        let mut files = self.keys().credentials().await?;
        self.session(&files.remove(keys::SETUP_KUBECONFIG).unwrap_or_default())
            .await
    }

    /// Both clusters, the virtual one as the syncer sees it. It fails unless the API server can be
    /// reached.
    pub async fn ready_clients(&self) -> Result<Clients> {
        let place = &self.place;
        require!(
            self.sleep_state() != State::Asleep,
            "{} is asleep; `podsyncer wake {place}` wakes it",
            place.name
        );
        if self.control_plane.is_some() {
            API_SERVER.dial(&self.place).await?;
        }
        self.clients().await
    }

    pub(crate) async fn clients(&self) -> Result<Clients> {
        let volume = Self::volume_secret(&self.syncer, "virtual").unwrap_or(&Value::Null);
        let mut files = self.secret(volume["secretName"].text()).await?;
        let session = self
            .session(
                &files
                    .remove(volume["items"][0]["key"].text())
                    .unwrap_or_default(),
            )
            .await?;
        let way = if self.control_plane.is_some() {
            "through the host's API server"
        } else {
            "with the syncer's kubeconfig"
        };
        let virtual_cluster = Access::Client(session.client.clone(), way);
        Ok(Clients {
            virtual_cluster,
            host: self.place.host.access(),
            _session: session,
        })
    }

    async fn session(&self, kubeconfig: &str) -> Result<Session> {
        let step = "read the release's kubeconfig";
        let file = Kubeconfig::from_yaml(kubeconfig).during(step)?;
        // Whoever may write the Secret must not get to run a program, or read a file, on the
        // operator's machine.
        let mut users = file
            .auth_infos
            .iter()
            .filter_map(|user| user.auth_info.as_ref());
        let is_embedded = users.all(|it| {
            it.exec.is_none()
                && it.auth_provider.is_none()
                && it.token_file.is_none()
                && it.client_key.is_none()
        });
        require!(
            is_embedded,
            "the release's kubeconfig must embed its credentials"
        );
        let mut config = crate::proxy::load(file, None).await.during(step)?;
        // `doctor` names itself there.
        config.headers.clone_from(&self.place.host.config.headers);
        if self.control_plane.is_none() {
            return Ok(Session {
                client: crate::client::new(config).during(step)?,
                _tunnel: None,
            });
        }
        let tunnel = Tunnel::open(&self.place, API_SERVER).await?;
        Ok(Session {
            client: tunnel.client(config)?,
            _tunnel: Some(tunnel),
        })
    }
}

/// The configuration in a syncer's Deployment.
pub fn config_of(place: &Place, syncer: &Value) -> Result<Config> {
    // A mistake in the rest must not keep a tenant from being deleted.
    let file: Config = serde_saphyr::from_str(config_file_of(syncer)).unwrap_or_default();
    Ok(Config {
        tenancy: config(place, &setting(syncer, "name").unwrap_or_default())?.tenancy,
        ..file
    })
}

pub fn config(place: &Place, cluster: &str) -> Result<Config> {
    let name = cluster
        .parse()
        .map_err(|cause| unmet!("the virtual cluster's name {cluster:?} {cause}"))?;
    Ok(Config::new(name, place.namespace.clone()))
}

/// The administrator's kubeconfig.
pub(crate) async fn administrator(keys: &keys::Store) -> Result<keys::Kubeconfig> {
    keys::Kubeconfig::read(&keys.kubeconfig().await?)
        .ok_or_else(|| unmet!("the release's kubeconfig Secret is damaged"))
}

pub fn missing(place: &Place) -> crate::error::Error {
    unmet!(
        "there is no tenant {} in the namespace {}; `podsyncer list` shows them all",
        place.name,
        place.namespace
    )
}
