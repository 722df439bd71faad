//! Asks the tenant's DNS server, through a forwarded port of its host pod.

use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Client;
use serde_json::{Value, json};
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use translate::json::Json;
use translate::{Key, marks, resources};

use crate::error::{During, Result, require, unmet};
use crate::objects::{Metadata, Objects};
use crate::tenant::Tenant;
use crate::tunnel::Stream;
use crate::wait::Wait;

const NAMESPACE: &str = "kube-system";
const SERVICE: &str = "kube-dns";
const QUERY_LIMIT: Duration = Duration::from_secs(5);
/// How many milliseconds the server gets to learn of a Service, in each try.
const PAUSES: [u64; 4] = [50, 250, 1500, 5000];

/// The virtual cluster's DNS.
pub struct Dns<'a> {
    pub tenant: &'a Tenant,
    pub client: &'a Client,
}

impl Dns<'_> {
    /// Whether the virtual cluster has a DNS Service at all.
    pub async fn is_installed(&self) -> Result<bool> {
        Ok(Objects::of::<Service>(self.client, NAMESPACE)
            .find(SERVICE)
            .await?
            .is_some())
    }

    /// Waits until the server, if there is one, knows what the API server knows.
    pub async fn wait(&self, wait: &mut Wait<'_>) -> Result<()> {
        if wait
            .until("the virtual API server", async || self.is_installed().await)
            .await?
        {
            self.tenant.place.say("Waiting for DNS");
            wait.pods = vec![format!(
                "{}={},k8s-app={SERVICE}",
                marks::CLUSTER,
                self.tenant.config()?.cluster
            )];
            wait.until("DNS", async || self.follows_api().await).await?;
        }
        Ok(())
    }

    /// Checks that the name of the Service `kubernetes` resolves, and returns that name.
    pub async fn answers(&self) -> Result<String> {
        let name = self.name("kubernetes.default");
        let (pod, port) = self.server().await?;
        let resolves = async |kind| self.resolves(&pod, port, &name, kind).await;
        require!(
            resolves(TYPE::A).await? || resolves(TYPE::AAAA).await?,
            "the pod {pod} has no address for {name}"
        );
        Ok(name)
    }

    /// Checks that the server learns of a new Service. It is a pod of the tenant's like any other,
    /// so this shows that those reach the API server and that their tokens work. A server that has
    /// lost it still answers from memory.
    pub async fn follows_api(&self) -> Result<()> {
        let (pod, port) = self.server().await?;
        let services = Objects::of::<Service>(self.client, NAMESPACE);
        let spec = json!({"type": "ExternalName", "externalName": self.name("kubernetes.default")});
        let trial = json!({"metadata": {"generateName": "podsyncer-doctor-"}, "spec": spec});
        for pause in PAUSES {
            // A new one each time, since CoreDNS remembers that a name did not exist.
            let service = services.create(&trial).await?;
            let name = self.name(&format!("{}.{NAMESPACE}", service.object_name()));
            sleep(Duration::from_millis(pause)).await;
            let is_known = self.resolves(&pod, port, &name, TYPE::CNAME).await;
            services.delete(&service, None).await?;
            if is_known? {
                return Ok(());
            }
        }
        Err(unmet!(
            "the DNS server in the pod {pod} does not learn of a new Service"
        ))
    }

    fn name(&self, service: &str) -> String {
        format!("{service}.svc.{}", self.tenant.cluster_domain())
    }

    /// The host pod and TCP port of a ready endpoint.
    async fn server(&self) -> Result<(String, u16)> {
        let slices = Objects::of::<EndpointSlice>(self.client, NAMESPACE);
        let config = self.tenant.config()?;
        let server = |slice: &Value| {
            let port = slice["ports"].named("dns-tcp")?["port"]
                .as_u64()?
                .try_into()
                .ok()?;
            let endpoint = slice["endpoints"]
                .items()
                .iter()
                .find(|it| it["conditions"]["ready"] == true)?;
            let pod = config.host_name(
                resources::POD,
                &Key::new(NAMESPACE, endpoint["targetRef"].name()),
            );
            Some((pod.to_string(), port))
        };
        let found = slices
            .list(&format!("kubernetes.io/service-name={SERVICE}"))
            .await?
            .iter()
            .find_map(server);
        found.ok_or_else(|| {
            unmet!("the Service {NAMESPACE}/{SERVICE} has no ready pod behind its port dns-tcp")
        })
    }

    async fn resolves(&self, pod: &str, port: u16, name: &str, kind: TYPE) -> Result<bool> {
        let step = format!("ask the pod {pod} for {name}");
        let mut query = Packet::new_query(fastrand::u16(..));
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        query.questions.push(Question::new(
            Name::new(name).during(&step)?,
            kind.into(),
            CLASS::IN.into(),
            false,
        ));
        let query = query.build_bytes_vec().during(&step)?;
        let mut stream = Stream::open(&self.tenant.place, pod, port).await?;
        let length = u16::try_from(query.len()).during(&step)?;
        let exchange = async {
            stream
                .io
                .write_all(&[&length.to_be_bytes()[..], &query].concat())
                .await?;
            let mut reply = vec![0; stream.io.read_u16().await?.into()];
            stream.io.read_exact(&mut reply).await.map(|_| reply)
        };
        let reply = timeout(QUERY_LIMIT, exchange)
            .await
            .during(&step)?
            .during(&step)?;
        Ok(!Packet::parse(&reply).during(&step)?.answers.is_empty())
    }
}
