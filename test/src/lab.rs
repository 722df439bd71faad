//! Shares clusters between tests. Each is started when the first test needs it.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, anyhow};

use crate::machines::Machines;
use crate::objects::Fields;
use crate::plane::Purpose;
use crate::played::PlayedNode;
use crate::process::Process;
use crate::{Case, ControlPlane, Flavor, Node, Sandbox, Tenant, enforcer, lock, metrics_server};

/// The flavor of a host with a real node, whose name no resolver knows.
pub const NODE_HOST: Flavor = Flavor::new(
    crate::plane::CURRENT,
    &["--kubelet-preferred-address-types=InternalIP"],
);

/// The host cluster that a test runs on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// The shared one with the real node.
    Node,
    /// The shared one where tests play the node.
    Played,
    /// The shared one with a real scheduler and two Nodes, which have no kubelet. No test may
    /// change them.
    TwoNodes,
    /// The one with two real nodes, which one test has at a time. It may drain or remove them.
    TwoMachines,
    /// One for this test alone, which plays its node and may kill its API server.
    Private(Flavor),
}

impl Host {
    /// Whether its pods really run, which needs root.
    pub fn has_real_nodes(self) -> bool {
        matches!(self, Self::Node | Self::TwoMachines)
    }
}

/// What a test needs. Sharing is cheapest, so ask for no more than the test disturbs.
#[derive(Clone, Copy)]
pub struct Setup {
    /// The host.
    pub host: Host,
    /// The flavor of a virtual cluster, with a syncer and a host namespace, for this test alone.
    pub own_tenant: Option<Flavor>,
    /// Whether the test also holds on a plain cluster.
    pub holds_natively: bool,
    /// Whether the tenant's syncer runs when the test begins.
    pub started: bool,
}

impl Setup {
    /// A namespace of the shared tenant whose pods really run.
    pub const NODE: Self = Self {
        host: Host::Node,
        own_tenant: None,
        holds_natively: true,
        started: true,
    };

    /// A namespace of the shared tenant whose node the test plays. It needs no root.
    pub const PLAYED: Self = Self {
        host: Host::Played,
        ..Self::NODE
    };

    /// A tenant of the test's own on a host with two Nodes.
    pub const TWO_NODES: Self = Self {
        host: Host::TwoNodes,
        ..Self::NODE
    }
    .own_tenant();

    /// A tenant of the test's own on a host with two real nodes.
    pub const TWO_MACHINES: Self = Self {
        host: Host::TwoMachines,
        ..Self::TWO_NODES
    };

    /// Marks a test of something that only a virtual cluster does.
    #[must_use]
    pub const fn synced(self) -> Self {
        Self {
            holds_natively: false,
            ..self
        }
    }

    /// Asks for a tenant whose syncer, Role, host namespace and API server the test may disturb.
    #[must_use]
    pub const fn own_tenant(self) -> Self {
        self.tenant(Flavor::CURRENT)
    }

    /// Asks for a tenant of the test's own on which no syncer has ever run.
    #[must_use]
    pub const fn unstarted(self) -> Self {
        Self {
            started: false,
            ..self.own_tenant()
        }
    }

    /// Asks for a tenant of the test's own, of the given flavor.
    #[must_use]
    pub const fn tenant(self, flavor: Flavor) -> Self {
        Self {
            own_tenant: Some(flavor),
            ..self.synced()
        }
    }

    /// A host of the given flavor and a tenant, both for the test alone.
    pub const fn private_host(flavor: Flavor) -> Self {
        Self {
            host: Host::Private(flavor),
            ..Self::PLAYED.own_tenant()
        }
    }

    /// The Kubernetes releases of the host and of the tenant.
    pub fn versions(&self) -> [&'static str; 2] {
        let host = if let Host::Private(flavor) = self.host {
            flavor
        } else {
            Flavor::CURRENT
        };
        [
            host.version,
            self.own_tenant.unwrap_or(Flavor::CURRENT).version,
        ]
    }
}

/// Something started on first use. A failure is kept too, so that it is not waited for again by
/// every test.
type Lazy<T> = OnceLock<Result<T, String>>;

fn started<T>(cell: &Lazy<T>, start: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(|| start().map_err(|error| format!("{error:#}")))
        .as_ref()
        .map_err(|error| anyhow!("{error}"))
}

/// The clusters of one test run.
pub struct Lab {
    sandbox: &'static Sandbox,
    native: bool,
    serial: AtomicU32,
    node_host: Lazy<(Arc<ControlPlane>, Node)>,
    played_host: Lazy<Arc<ControlPlane>>,
    two_nodes_host: Lazy<(Arc<ControlPlane>, Process)>,
    /// Locked by the test that has them.
    machines: Mutex<Option<Arc<Machines>>>,
    node_tenant: Lazy<Arc<Tenant>>,
    played_tenant: Lazy<Arc<Tenant>>,
    /// Virtual control planes that earlier tests have finished with. One can serve only one syncer
    /// at a time.
    spare_planes: Mutex<Vec<Arc<ControlPlane>>>,
}

impl Lab {
    /// A lab with nothing running yet. A `native` one gives tests the host itself in place of a
    /// virtual cluster, which shows whether they expect the right things.
    pub fn new(sandbox: &'static Sandbox, native: bool) -> Self {
        Self {
            sandbox,
            native,
            serial: AtomicU32::new(1),
            node_host: Lazy::new(),
            played_host: Lazy::new(),
            two_nodes_host: Lazy::new(),
            machines: Mutex::default(),
            node_tenant: Lazy::new(),
            played_tenant: Lazy::new(),
            spare_planes: Mutex::default(),
        }
    }

    /// Runs `test` in a fresh namespace. A failure comes with the state of the test's pods.
    pub fn run(&self, setup: Setup, test: impl FnOnce(&Case) -> Result<()>) -> Result<()> {
        let (host, node) = match setup.host {
            Host::Node => self.node_host().map(|(host, node)| (host, Some(node)))?,
            Host::Played => (self.played_host()?, None),
            Host::TwoNodes => (self.two_nodes_host()?, None),
            Host::TwoMachines => return self.run_on_machines(setup, test),
            Host::Private(flavor) => (self.start_played_host(&self.name("host"), flavor)?, None),
        };
        let case = self.open(setup, host, node)?;
        self.run_case(setup, &case, test)
    }

    /// Stops the host with two real nodes. A later test would start it again.
    pub fn stop_machines(&self) {
        lock(&self.machines).take();
    }

    /// The next test gets the same host only if this one passes and leaves both machines running.
    fn run_on_machines(&self, setup: Setup, test: impl FnOnce(&Case) -> Result<()>) -> Result<()> {
        let mut kept = lock(&self.machines);
        let machines = match kept.take() {
            Some(machines) => machines,
            None => Arc::new(Machines::start(self.sandbox, &self.name("machines-host"))?),
        };
        let mut case = self.open(setup, Arc::clone(&machines.plane), None)?;
        case.machines = Some(Arc::clone(&machines));
        self.run_case(setup, &case, test)?;
        *kept = machines.is_whole().then_some(machines);
        Ok(())
    }

    fn open(&self, setup: Setup, host: Arc<ControlPlane>, node: Option<&Node>) -> Result<Case> {
        let tenant = match setup.own_tenant {
            _ if self.native => None,
            Some(flavor) => Some(self.tenant(flavor, setup.started, &host, node)?),
            None => {
                let shared = if node.is_some() {
                    &self.node_tenant
                } else {
                    &self.played_tenant
                };
                Some(Arc::clone(started(shared, || {
                    self.tenant(Flavor::CURRENT, true, &host, node)
                })?))
            }
        };
        let is_played = !setup.host.has_real_nodes();
        Case::open(self.sandbox, self.name("case"), host, tenant, is_played)
    }

    fn run_case(
        &self,
        setup: Setup,
        case: &Case,
        test: impl FnOnce(&Case) -> Result<()>,
    ) -> Result<()> {
        test(case).map_err(|error| anyhow!("{error:#}\n{}", case.describe()))?;
        case.clear()?;
        match setup.own_tenant {
            Some(flavor) => self.retire(case.tenant()?, flavor),
            None => Ok(()),
        }
    }

    fn node_host(&self) -> Result<(Arc<ControlPlane>, &Node)> {
        let (plane, node) = started(&self.node_host, || {
            let plane = ControlPlane::start(self.sandbox, "node-host", NODE_HOST, Purpose::Host)?;
            let node = Node::start(self.sandbox, &plane)?;
            enforcer::start(self.sandbox, &plane)?;
            metrics_server::start(self.sandbox, &plane)?;
            Ok((Arc::new(plane), node))
        })?;
        Ok((Arc::clone(plane), node))
    }

    fn played_host(&self) -> Result<Arc<ControlPlane>> {
        started(&self.played_host, || {
            self.start_played_host("played-host", Flavor::CURRENT)
        })
        .cloned()
    }

    fn two_nodes_host(&self) -> Result<Arc<ControlPlane>> {
        let (plane, _) = started(&self.two_nodes_host, || {
            let plane = ControlPlane::start(
                self.sandbox,
                "two-nodes-host",
                Flavor::CURRENT,
                Purpose::Host,
            )?;
            PlayedNode(&plane.api).register_two()?;
            let scheduler = plane.start_scheduler()?;
            Ok((Arc::new(plane), scheduler))
        })?;
        Ok(Arc::clone(plane))
    }

    fn start_played_host(&self, name: &str, flavor: Flavor) -> Result<Arc<ControlPlane>> {
        let plane = ControlPlane::start(self.sandbox, name, flavor, Purpose::Host)?;
        PlayedNode(&plane.api).register()?;
        Ok(Arc::new(plane))
    }

    fn tenant(
        &self,
        flavor: Flavor,
        start: bool,
        host: &Arc<ControlPlane>,
        node: Option<&Node>,
    ) -> Result<Arc<Tenant>> {
        let spare = if flavor == Flavor::CURRENT && start {
            lock(&self.spare_planes).pop()
        } else {
            None
        };
        let plane = match spare {
            Some(plane) => plane,
            None => Arc::new(ControlPlane::start(
                self.sandbox,
                &self.name("virtual"),
                flavor,
                Purpose::Virtual,
            )?),
        };
        let make = if start {
            Tenant::start
        } else {
            Tenant::prepare
        };
        make(
            self.sandbox,
            &self.name("vc"),
            plane,
            Arc::clone(host),
            node,
        )
        .map(Arc::new)
    }

    /// Ends a test's own tenant, and keeps its control plane, without pods, nodes, classes or
    /// webhooks, for the next test.
    fn retire(&self, tenant: &Tenant, flavor: Flavor) -> Result<()> {
        tenant.syncer.kill();
        tenant
            .host
            .api
            .delete_within(&tenant.host_collection("pods"), 0)?;
        tenant
            .host
            .api
            .delete_each(&tenant.host_collection("services"))?;
        if flavor == Flavor::CURRENT {
            let api = &tenant.plane.api;
            for namespace in api
                .list("/api/v1/pods")?
                .iter()
                .map(|pod| pod["metadata"]["namespace"].text())
            {
                api.delete_within(&format!("/api/v1/namespaces/{namespace}/pods"), 0)?;
            }
            api.delete("/api/v1/nodes")?;
            for kind in ["mutating", "validating"] {
                api.delete(&format!(
                    "/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
                ))?;
            }
            api.delete(
                "/apis/apiregistration.k8s.io/v1/apiservices?fieldSelector=metadata.name%3Dv1beta1.metrics.k8s.io",
            )?;
            api.delete("/api/v1/namespaces/kube-system/services?fieldSelector=metadata.name%3Dpodsyncer-metrics")?;
            for (group, kind) in [
                ("networking", "ingress"),
                ("node", "runtime"),
                ("storage", "storage"),
            ] {
                api.delete(&format!("/apis/{group}.k8s.io/v1/{kind}classes"))?;
            }
            api.delete(
                "/apis/scheduling.k8s.io/v1/priorityclasses?labelSelector=podsyncer.dev%2Fcluster",
            )?;
            // A syncer refuses a cluster that is paired with another, or that has a bound claim.
            api.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?fieldSelector=metadata.name%3Dpodsyncer-pairing")?;
            if !(api.list("/api/v1/persistentvolumeclaims")?.is_empty()
                && api.list("/api/v1/persistentvolumes")?.is_empty())
            {
                return Ok(());
            }
            tenant.plane.refresh_controllers()?;
            lock(&self.spare_planes).push(Arc::clone(&tenant.plane));
        }
        Ok(())
    }

    fn name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }
}
