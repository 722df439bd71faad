//! The pod reconciler with each network round trip as a step of its own, so that anything can happen in between.

mod checkpoints;

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;
use translate::json::Json;
use translate::node::Keeper;
use translate::pod::checkpoint::stand_in::StandIn;
use translate::pod::checkpoint::{self, Contact};
use translate::pod::{self, Memory, Step, Surroundings, View, ephemeral};
use translate::{Key, Kind, Object, Strings, marks};

use super::world::{Server, World, bind};
use crate::cache::{Change, Record, Store};
use crate::dispatch::{observe_host_pod, observe_virtual_pod};
use crate::job::Job;
use crate::queue::{Next, Priority, Schedule, Turn};

/// How far a turn has got.
enum Stage {
    /// The checkpoint machine wants a live read.
    Ask,
    Keep(checkpoint::Step, Box<[Option<Object>; 2]>),
    ReadTenant,
    ReadHost(Box<Option<Object>>),
    /// The steps left to try, and the pods that they were planned for.
    Send(Vec<Step>, Box<[Option<Object>; 2]>),
    Reply(Step, Box<Object>),
}

/// A store, and how much of its server's log the watch has delivered.
#[derive(Default)]
struct Watch {
    store: Store<Key>,
    heard: usize,
}

pub struct Daemon {
    tenant: Watch,
    host: Watch,
    schedule: Schedule<Job>,
    memories: HashMap<Key, Memory>,
    /// A turn has no stage at the start of each round.
    turns: Vec<(Turn<Job>, Next, Option<Stage>)>,
    /// The virtual cluster has been listed.
    is_loaded: bool,
    took_charge_at: u64,
    epoch: Instant,
}

fn surroundings() -> Surroundings<'static> {
    static NO_LABELS: Strings = Strings::new();
    Surroundings {
        api_address: "",
        dns_address: "",
        namespace_labels: &NO_LABELS,
        select_namespaces: &|_| Vec::new(),
        volume_syncs: &[],
    }
}

/// The host's watch selects by our label.
fn is_watched(pod: &Object) -> bool {
    pod.metadata.namespace == "shop" || pod.metadata.label(marks::CLUSTER).is_some()
}

impl Watch {
    fn hear(&mut self, server: &Server) -> Option<Vec<Change<Key>>> {
        let (key, pod, gone) = server.log.get(self.heard)?;
        self.heard += 1;
        Some(Vec::from_iter(is_watched(pod).then(|| self.store.watched(key.clone(), Record::of(pod), *gone)).flatten()))
    }

    fn list(&mut self, server: &Server) -> Vec<Change<Key>> {
        self.store.begin_list();
        self.heard = server.log.len();
        let pods = server.pods.iter().filter(|(_, pod)| is_watched(pod));
        let mut changes: Vec<_> =
            pods.filter_map(|(key, pod)| self.store.listed(key.clone(), Record::of(pod))).collect();
        changes.extend(self.store.end_list(server.version));
        changes
    }

    fn reply(&mut self, key: &Key, pod: Option<&Object>) -> Vec<Change<Key>> {
        Vec::from_iter(
            pod.filter(|pod| is_watched(pod)).and_then(|pod| self.store.replied(key.clone(), Record::of(pod))),
        )
    }
}

impl Daemon {
    pub fn start(world: &World) -> Self {
        let (tenant, host, memories, turns) = Default::default();
        let (schedule, took_charge_at, epoch) = (Schedule::new(8), world.tenant.version, Instant::now());
        let mut daemon = Self { tenant, host, schedule, memories, turns, is_loaded: false, took_charge_at, epoch };
        daemon.relist_tenant(world);
        daemon.relist_host(world);
        daemon.queue_saved(world);
        daemon
    }

    fn queue_saved(&mut self, world: &World) {
        for key in world.saved.keys() {
            self.schedule.add(Job::new(Kind::Pod, key.clone()), Priority::Normal, self.epoch);
        }
    }

    pub fn hear_tenant(&mut self, world: &World) -> bool {
        if world.is_away {
            return false;
        } else if !self.is_loaded {
            self.relist_tenant(world);
            return true;
        }
        self.tenant.hear(&world.tenant).map(|changes| self.dispatch(changes, observe_virtual_pod)).is_some()
    }

    pub fn is_busy(&self) -> bool {
        !self.turns.is_empty()
    }

    pub fn hear_host(&mut self, world: &World) -> bool {
        self.host.hear(&world.host).map(|changes| self.dispatch(changes, observe_host_pod)).is_some()
    }

    pub fn relist_tenant(&mut self, world: &World) {
        if world.is_away {
            return;
        }
        if !std::mem::replace(&mut self.is_loaded, true) {
            self.took_charge_at = world.tenant.version;
            self.queue_saved(world);
            for (key, _) in self.host.store.range(..) {
                self.schedule.add(Job::new(Kind::Pod, key.clone()), Priority::Normal, self.epoch);
            }
        }
        let changes = self.tenant.list(&world.tenant);
        self.dispatch(changes, observe_virtual_pod);
    }

    pub fn relist_host(&mut self, world: &World) {
        let changes = self.host.list(&world.host);
        self.dispatch(changes, observe_host_pod);
    }

    fn dispatch(&mut self, changes: Vec<Change<Key>>, observe: fn(&mut Memory, &Change<Key>)) {
        for change in changes {
            observe(self.memories.entry(change.name.clone()).or_default(), &change);
            self.schedule.add(Job::new(Kind::Pod, change.name), Priority::Normal, self.epoch);
        }
    }

    fn replied(&mut self, on_host: bool, key: &Key, pod: Option<&Object>) {
        let changes = if on_host { &mut self.host } else { &mut self.tenant }.reply(key, pod);
        self.dispatch(changes, if on_host { observe_host_pod } else { observe_virtual_pod });
    }

    /// Begins a turn or moves one on. Returns whether there was anything to do.
    pub fn work(&mut self, world: &mut World, rng: &mut Rng, faulty: bool) -> Result<bool, String> {
        let now = self.epoch + Duration::from_secs(world.seconds.into());
        let (mut turn, mut next, stage) = if let Some(turn) = self.schedule.pop(now) {
            (turn, Next::default(), None)
        } else if self.turns.is_empty() {
            return Ok(false);
        } else {
            self.turns.swap_remove(rng.usize(..self.turns.len()))
        };
        match self.advance(world, &turn.job.key, stage, &mut next, if faulty { rng.u8(..12) } else { u8::MAX })? {
            stage @ Some(_) => self.turns.push((turn, next, stage)),
            None if self.schedule.extend(&mut turn, next, now) => self.turns.push((turn, Next::default(), None)),
            None => self.schedule.done(turn, next, now),
        }
        Ok(true)
    }

    /// A `fault` of 0 loses the request, 1 loses the reply, and 2 or 3 holds a delete back.
    fn advance(
        &mut self,
        world: &mut World,
        key: &Key,
        stage: Option<Stage>,
        next: &mut Next,
        fault: u8,
    ) -> Result<Option<Stage>, String> {
        let mut again_in =
            |seconds| next.after = Some(next.after.unwrap_or(Duration::MAX).min(Duration::from_secs(seconds)));
        Ok(match stage {
            None => {
                let pods = [&self.tenant, &self.host].map(|side| side.store.get(key).map(|record| record.open()));
                if pods == [None, None] && !world.saved.contains_key(key) {
                    self.memories.remove(key);
                    return Ok(None);
                }
                // No watch tells when a stand-in's time is up.
                if pods[1].as_ref().is_some_and(|host| StandIn::of(&host.metadata).is_some()) {
                    again_in(1);
                }
                self.decide(world, key, pods, Contact::Untried)
            }
            Some(Stage::Ask) => {
                again_in(1);
                let cached = [&self.tenant, &self.host].map(|side| side.store.get(key).map(|record| record.open()));
                if world.is_away || fault == 0 {
                    return Ok(self.decide(world, key, cached, Contact::Failed));
                }
                let ([_, host], pod) = (cached, world.tenant.pods.get(key).cloned());
                self.is_loaded
                    .then(|| {
                        self.replied(false, key, pod.as_ref());
                        self.decide(world, key, [pod, host], Contact::Answered)
                    })
                    .flatten()
            }
            Some(Stage::Keep(step, pods)) => {
                again_in(1);
                let reply = if fault == 0 { None } else { Self::keep(world, key, step, &pods)? };
                self.replied(true, key, reply.as_ref().filter(|_| fault != 1));
                None
            }
            Some(Stage::ReadTenant) if world.is_away => {
                again_in(1);
                None
            }
            Some(Stage::ReadTenant) => {
                let pod = world.tenant.pods.get(key).cloned();
                self.replied(false, key, pod.as_ref());
                Some(Stage::ReadHost(Box::new(pod)))
            }
            Some(Stage::ReadHost(pod)) => {
                let host = world.host.pods.get(key).cloned();
                self.replied(true, key, host.as_ref());
                Some(self.plan(world, key, [*pod, host], true))
            }
            Some(Stage::Send(steps, _)) if steps.is_empty() => None,
            Some(Stage::Send(mut steps, pods)) => {
                let reply = match steps.remove(0) {
                    Step::Revisit(_) => None,
                    Step::DeleteHost(deletion) if matches!(fault, 2 | 3) => {
                        world.late.push((true, key.clone(), deletion));
                        None
                    }
                    Step::DeleteVirtual(deletion) if matches!(fault, 2 | 3) => {
                        world.late.push((false, key.clone(), deletion));
                        None
                    }
                    _ if fault == 0 => None,
                    Step::Bind(_) | Step::Status(_) | Step::DeleteVirtual(_) if world.is_away => None,
                    step => self.send(world, key, &step, &pods)?.filter(|_| fault != 1).map(|reply| (step, reply)),
                };
                again_in(1);
                Some(reply.map_or(Stage::Send(steps, pods), |(step, reply)| Stage::Reply(step, Box::new(reply))))
            }
            Some(Stage::Reply(step, reply)) => {
                let memory = self.memories.entry(key.clone()).or_default();
                match &step {
                    Step::Bind(_) => memory.bound(Timestamp::from_second(world.seconds.into()).unwrap()),
                    Step::Status(patch) => patch.written(memory, &reply),
                    _ => {}
                }
                if !matches!(step, Step::Bind(_)) {
                    self.replied(!matches!(step, Step::Status(_) | Step::DeleteVirtual(_)), key, Some(&reply));
                }
                again_in(0);
                None
            }
        })
    }

    fn plan(&mut self, world: &World, key: &Key, pods: [Option<Object>; 2], live: bool) -> Stage {
        let (pod, host, now) =
            (pods[0].as_ref(), pods[1].as_ref(), Timestamp::from_second(world.seconds.into()).unwrap());
        let memory = self.memories.entry(key.clone()).or_default();
        memory.look(pod, host, now);
        let recent = pod.and_then(|pod| pod.metadata.version()) > Some(self.took_charge_at);
        let (settings, namespace_labels) = (&world.settings, &Strings::new());
        let steps = pod::plan(&View {
            settings,
            pod,
            host,
            token: None,
            namespace_labels,
            memory,
            live,
            recent,
            now,
            node: Keeper::Podsyncer,
            has_stale_claim: false,
        });
        if steps == [Step::Confirm] { Stage::ReadTenant } else { Stage::Send(steps, Box::new(pods)) }
    }

    /// The server's reply; none if it refused.
    fn send(
        &mut self,
        world: &mut World,
        key: &Key,
        step: &Step,
        pods: &[Option<Object>; 2],
    ) -> Result<Option<Object>, String> {
        world.writes += 1;
        let (pod, planned) = (pods[0].clone().unwrap_or_default(), pods[1].clone().unwrap_or_default());
        let actual = world.host.pods.get(key).map(|host| host.metadata.clone());
        Ok(match step {
            Step::Create => {
                self.memories.entry(key.clone()).or_default().creating();
                let host = pod::host_pod(&world.settings, &surroundings(), &pod).unwrap();
                let spec = host.spec.pick(&["containers", "restartPolicy"]);
                actual
                    .is_none()
                    .then(|| world.host.put(key, Object { spec, status: json!({"phase": "Pending"}), ..host }))
            }
            Step::Debug(container) if actual.as_ref().is_some_and(|actual| actual.uid == planned.metadata.uid) => {
                let container = ephemeral::host_container(&world.settings, &pod, &planned, container).unwrap();
                world.host.edit(key, |host| host.spec["ephemeralContainers"] = json!([container]))
            }
            Step::Update(_, diff) if actual.is_some_and(|actual| actual.version() == planned.metadata.version()) => {
                let (mut host, patch) = (json!(planned), diff.patch(&planned.metadata));
                json_patch::patch(&mut host, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
                Some(world.host.put(key, serde_json::from_value(host).unwrap()))
            }
            Step::Bind(binding) => {
                let can_bind = |pod: &Object| {
                    binding["metadata"]["uid"] == pod.metadata.uid
                        && pod.spec["nodeName"].is_null()
                        && !pod.metadata.is_deleting()
                };
                world
                    .tenant
                    .pods
                    .get(key)
                    .is_some_and(can_bind)
                    .then(|| world.tenant.edit(key, |pod| bind(pod, "node")))
                    .flatten()
            }
            Step::Status(patch) => world.patch_status(key, &patch.body),
            Step::DeleteHost(deletion) => world.delete(true, key, deletion)?,
            Step::DeleteVirtual(deletion) => world.delete(false, key, deletion)?,
            _ => None,
        })
    }
}
