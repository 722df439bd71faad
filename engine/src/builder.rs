//! What a controller's constructor asks for its caches and its queue.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Event, Namespace};
use model::{Resource, Side, Tenancy};

use crate::api::{Api, ClusterSide, Virtual};
use crate::cache::{Cache, Reflector, Retention, Watch};
use crate::cluster::Cluster;
use crate::controller::{Controller, Handle, Inputs, Queue, Shared};
use crate::discovery::Discovery;
use crate::events::Recorder;
use crate::identity::Identity;
use crate::metrics::Metrics;
use crate::worker::Engine;

/// Collects controllers and their caches. Nothing runs until it has become an [`Engine`].
pub struct Builder {
    /// The virtual cluster's place on the host.
    pub tenancy: Tenancy,
    /// Which virtual cluster it is.
    pub identity: Arc<Identity>,
    /// Writes events in the virtual cluster.
    pub recorder: Arc<Recorder>,
    /// What the host supports.
    pub host_discovery: Arc<Discovery>,
    /// The process's metrics.
    pub metrics: Arc<Metrics>,
    virtual_cluster: Arc<Cluster>,
    host: Arc<Cluster>,
    engine: Engine,
    /// The caches that the constructor which is now running has asked for.
    asked: Vec<Arc<dyn Reflector>>,
}

impl Builder {
    /// The virtual cluster's namespaces, which the engine itself watches.
    pub const NAMESPACES: Watch<Virtual> = Watch {
        retention: Retention::Metadata,
        ..Watch::all(Resource::of::<Namespace>())
    };

    /// A builder with no controllers.
    pub fn new(tenancy: Tenancy, virtual_cluster: Cluster, host: Cluster) -> Self {
        let metrics = host.metrics.clone();
        let virtual_cluster = Arc::new(virtual_cluster);
        let host = Arc::new(host);
        let namespaces = Cache::new(
            Api::new(&virtual_cluster, Self::NAMESPACES.resource, ""),
            Self::NAMESPACES,
            tenancy.cluster.clone(),
        );
        let identity = Arc::new(Identity::new(namespaces.clone()));
        let recorder = Arc::new(Recorder::new(Api::new(
            &virtual_cluster,
            Resource::of::<Event>(),
            "",
        )));
        let mut engine = Engine::new(identity.clone(), recorder.clone(), metrics.clone());
        engine.caches.push(namespaces);
        let host_discovery = Arc::new(Discovery::new(&host));
        Self {
            tenancy,
            identity,
            recorder,
            host_discovery,
            metrics,
            virtual_cluster,
            host,
            engine,
            asked: Vec::new(),
        }
    }

    /// The connection to one side.
    pub fn cluster(&self, side: Side) -> &Arc<Cluster> {
        if side == Side::Host {
            &self.host
        } else {
            &self.virtual_cluster
        }
    }

    /// A client for a resource that needs no cache.
    pub fn api<S: ClusterSide>(&self, resource: Resource) -> Api<S> {
        Api::new(
            self.cluster(S::SIDE),
            resource,
            if S::SIDE == Side::Host {
                &self.tenancy.host_namespace
            } else {
                ""
            },
        )
    }

    /// A cache, which what is being built will wait for.
    pub fn watch<S: ClusterSide>(&mut self, watch: Watch<S>) -> Arc<Cache<S>> {
        let mut known = self.engine.caches.iter().filter_map(|cache| {
            (cache.clone() as Arc<dyn Any + Send + Sync>)
                .downcast::<Cache<S>>()
                .ok()
        });
        let cache = known
            .find(|cache| cache.watch.chooses_same(&watch))
            .unwrap_or_else(|| {
                let api = match watch.namespace {
                    "" => self.api(watch.resource),
                    namespace => Api::new(self.cluster(S::SIDE), watch.resource, namespace),
                };
                let cache = Cache::new(api, watch, self.tenancy.cluster.clone());
                self.engine.caches.push(cache.clone());
                cache
            });
        self.asked.push(cache.clone());
        cache
    }

    /// Shared state, whose caches what is being built will wait for too.
    pub fn uses<T>(&mut self, shared: &Shared<T>) -> Shared<T> {
        self.asked.extend(shared.inputs.caches.iter().cloned());
        shared.clone()
    }

    /// Another controller, likewise.
    pub fn depends_on<C: Controller>(&mut self, handle: &Handle<C>) -> Handle<C> {
        self.uses(handle);
        handle.clone()
    }

    /// Builds state that several controllers use.
    pub fn share<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> Shared<T> {
        let outer = std::mem::take(&mut self.asked);
        let value = Arc::new(build(self));
        let asked = std::mem::replace(&mut self.asked, outer);
        let caches = self
            .engine
            .caches
            .iter()
            .filter(|cache| asked.iter().any(|it| Arc::ptr_eq(it, cache)))
            .cloned()
            .collect();
        Shared {
            value,
            inputs: Inputs {
                caches,
                changed: self.engine.states_changed.clone(),
            },
        }
    }

    /// Builds a controller. Its metrics and logs go under the name of `resource`.
    ///
    /// # Panics
    /// If `build` adds another controller.
    pub fn add<C: Controller>(
        &mut self,
        resource: Resource,
        build: impl FnOnce(&mut Self, &Queue<C::Key>) -> C,
    ) -> Handle<C> {
        let queue = Queue {
            controller: self.engine.controllers.len(),
            work: self.engine.work.clone(),
            key: PhantomData,
        };
        let shared = self.share(|builder| build(builder, &queue));
        assert_eq!(
            queue.controller,
            self.engine.controllers.len(),
            "a constructor must not add another controller"
        );
        let handle = Handle {
            shared,
            queue,
            kind: resource.plural,
            locks: Arc::default(),
            metrics: self.metrics.clone(),
        };
        self.engine.controllers.push(Arc::new(handle.clone()));
        handle
    }

    /// The engine that runs all of them.
    pub fn build(self) -> Engine {
        self.engine
    }
}
