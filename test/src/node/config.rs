//! The configuration files of a node's programs.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::PAUSE_IMAGE;
use crate::ControlPlane;
use crate::sandbox::Machine;
use crate::tools::catalog;

pub fn containerd(machine: &Machine) -> Result<PathBuf> {
    let sandbox = machine.sandbox;
    let directory = sandbox.state(&machine.id)?;
    let networks = sandbox.state(&format!("{}/networks", machine.id))?;
    let ranges: Vec<_> = machine
        .pods
        .iter()
        .map(|range| json!([{"subnet": range}]))
        .collect();
    let ipam = json!({"type": "host-local", "ranges": ranges});
    let bridge = json!({"type": "bridge", "bridge": "pods0", "isDefaultGateway": true, "hairpinMode": true, "ipam": ipam});
    let host_ports = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge, host_ports]});
    fs::write(networks.join("pods.conflist"), network.to_string())?;

    // A JSON string is a TOML string too.
    let [root, plugins, networks] = [
        directory.join("containerd"),
        sandbox.tool(&catalog::cni())?,
        networks,
    ]
    .map(|path| json!(path));
    let config = format!(
        r#"version = 2
root = {root}
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
# Lowering a score takes CAP_SYS_RESOURCE, which root may lack.
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {plugins}
conf_dir = {networks}
"#
    );
    let file = directory.join("containerd.toml");
    fs::write(&file, config)?;
    Ok(file)
}

pub fn kubelet(machine: &Machine, host: &ControlPlane) -> Result<PathBuf> {
    let sandbox = machine.sandbox;
    let directory = sandbox.state(&machine.id)?;
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": host.authority_file()}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": machine.create_cgroup()?,
        "resolvConf": sandbox.resolver()?,
        "clusterDNS": [sandbox.families[0].dns],
        "clusterDomain": "cluster.local",
        "volumePluginDir": directory.join("volume-plugins"),
        "maxPods": 250,
        // Mounted files follow their sources within seconds, not a minute.
        "syncFrequency": "3s",
        // The node is a guest: the machine's swap, disks and limits are not its business.
        "failSwapOn": false,
        "evictionHard": {"memory.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": false,
        "oomScoreAdj": 0,
        "featureGates": {"KubeletInUserNamespace": true},
    });
    let file = directory.join("kubelet.json");
    fs::write(&file, config.to_string())?;
    Ok(file)
}
