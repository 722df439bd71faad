//! Plays the part of a network plugin that enforces the host's NetworkPolicies, on the packets of
//! the real node.
//!
//! Replies pass, and so does whatever the node itself sends, such as the kubelet's probes. A pod's
//! connection to the node's address is judged like any other, as Calico and Cilium judge it. A pod
//! is known once its status has an address.

mod rules;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

use self::rules::{Cluster, EGRESS, INGRESS};
use crate::command::Run;
use crate::objects::Fields;
use crate::tools::catalog;
use crate::{Api, ControlPlane, Sandbox, lock};

const POLICIES: &str = "/apis/networking.k8s.io/v1/networkpolicies";
const PODS: &str = "/api/v1/pods";
const NAMESPACES: &str = "/api/v1/namespaces";

/// Gathers a burst of changes into one transaction.
const PAUSE: Duration = Duration::from_millis(100);

/// Enforces the policies of `host` until the program ends.
pub fn start(sandbox: &Sandbox, host: &ControlPlane) -> Result<()> {
    ensure!(
        sandbox.unisolated().is_none(),
        "packets are filtered only in the lab's own network namespace"
    );
    let mut tables = Vec::new();
    for family in sandbox.families {
        tables.push(Table::hook(sandbox, family.node.is_ipv6())?);
    }
    let (changed, signals) = mpsc::channel();
    let known = Arc::new(Known {
        api: host.api.clone(),
        objects: Mutex::default(),
        has_policies: Condvar::new(),
        changed,
    });
    for collection in [POLICIES, PODS, NAMESPACES] {
        let known = Arc::clone(&known);
        thread::spawn(move || known.follow(collection));
    }
    thread::spawn(move || enforce(&known, &signals, &mut tables));
    Ok(())
}

fn enforce(known: &Known, changes: &Receiver<()>, tables: &mut [Table]) {
    while changes.recv().is_ok() {
        thread::sleep(PAUSE);
        changes.try_iter().for_each(drop);
        for table in &mut *tables {
            if let Err(error) = table.replace(known.rules(table.is_ipv6)) {
                eprintln!("the host's NetworkPolicies are not enforced: {error:#}");
            }
        }
    }
}

/// Objects by their collection, and then by UID.
type Objects = BTreeMap<&'static str, BTreeMap<String, Value>>;

/// What the watches have seen.
struct Known {
    api: Api,
    objects: Mutex<Objects>,
    has_policies: Condvar,
    changed: Sender<()>,
}

/// Pods and namespaces are of no interest until there is a policy.
fn is_needed(collection: &str, objects: &Objects) -> bool {
    collection == POLICIES || objects.get(POLICIES).is_some_and(|it| !it.is_empty())
}

fn uid(object: &Value) -> String {
    object["metadata"]["uid"].text().to_owned()
}

impl Known {
    fn follow(&self, collection: &'static str) {
        loop {
            let is_idle = |objects: &mut Objects| !is_needed(collection, objects);
            let woken = self.has_policies.wait_while(lock(&self.objects), is_idle);
            drop(woken.unwrap_or_else(PoisonError::into_inner));
            // Every watch ends with an error at the client's time limit.
            if self.list_and_watch(collection).is_err() {
                thread::sleep(PAUSE * 3);
            }
        }
    }

    fn list_and_watch(&self, collection: &'static str) -> Result<()> {
        let list = self.api.get(collection)?;
        let items = list["items"].items().iter();
        self.edit(collection, |all| {
            *all = items.map(|it| (uid(it), it.clone())).collect();
        })?;
        let version = list["metadata"]["resourceVersion"].text();
        let path = format!("{collection}?resourceVersion={version}");
        for event in self.api.watch(&path)? {
            let mut event = event?;
            let object = event["object"].take();
            ensure!(event["type"] != "ERROR", "{object}");
            self.edit(collection, |all| {
                if event["type"] == "DELETED" {
                    all.remove(&uid(&object));
                } else {
                    all.insert(uid(&object), object);
                }
            })?;
            if !is_needed(collection, &lock(&self.objects)) {
                break;
            }
        }
        Ok(())
    }

    fn edit(
        &self,
        collection: &'static str,
        change: impl FnOnce(&mut BTreeMap<String, Value>),
    ) -> Result<()> {
        change(lock(&self.objects).entry(collection).or_default());
        self.has_policies.notify_all();
        Ok(self.changed.send(())?)
    }

    fn rules(&self, is_ipv6: bool) -> String {
        let objects = lock(&self.objects);
        let all = |collection| {
            objects
                .get(collection)
                .into_iter()
                .flat_map(BTreeMap::values)
        };
        Cluster::new(all(POLICIES), all(PODS), all(NAMESPACES), is_ipv6).rules()
    }
}

/// One family's `mangle` table. It sees a packet after a Service's address is replaced and before
/// the sender's is, and ahead of `filter`, where kube-proxy accepts whatever it has redirected.
struct Table {
    restore: Command,
    is_ipv6: bool,
    rules: String,
}

impl Table {
    fn hook(sandbox: &Sandbox, is_ipv6: bool) -> Result<Self> {
        let version = if is_ipv6 { "ip6" } else { "ip" };
        // Two pods of the node share a bridge. The setting belongs to the network namespace.
        let setting = format!("/proc/sys/net/bridge/bridge-nf-call-{version}tables");
        let is_bridge_filtered = std::fs::read_to_string(setting).is_ok_and(|it| it.trim() == "1");
        ensure!(is_bridge_filtered, "the node needs the module br_netfilter");

        let programs = sandbox.tool(&catalog::iptables())?;
        let mut restore = Command::new(programs.join(format!("{version}tables-restore")));
        restore.args(["--noflush", "--wait"]);
        let mut table = Self {
            restore,
            is_ipv6,
            rules: String::new(),
        };
        let hooks = [("FORWARD", EGRESS), ("FORWARD", INGRESS), ("INPUT", EGRESS)]
            .map(|(hook, chain)| format!("-A {hook} -m conntrack --ctstate NEW -j {chain}\n"));
        table.commit(&hooks.concat())?;
        Ok(table)
    }

    fn replace(&mut self, rules: String) -> Result<()> {
        if rules != self.rules {
            self.commit(&rules)?;
            self.rules = rules;
        }
        Ok(())
    }

    /// Empties both chains and adds `rules`, in one transaction.
    fn commit(&mut self, rules: &str) -> Result<()> {
        let input = format!("*mangle\n:{EGRESS} - [0:0]\n:{INGRESS} - [0:0]\n{rules}COMMIT\n");
        let said = self.restore.finish(&input)?;
        ensure!(said.code == Some(0), "iptables: {}", said.stderr);
        Ok(())
    }
}
