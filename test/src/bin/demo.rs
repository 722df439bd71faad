//! Opens a shell in a distroless pod of a virtual cluster, and then shows how such a cluster works.
//! Start it with `hack/demo`.

use std::env;
use std::fs::{self, Permissions};
use std::io::{IsTerminal, Write, stdin, stdout};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use podsyncer_lab::image::{DISTROLESS, IMAGE};
use podsyncer_lab::lab::NODE_HOST;
use podsyncer_lab::plane::{CURRENT, Purpose};
use podsyncer_lab::sandbox::NodeNeed;
use podsyncer_lab::tools::catalog;
use podsyncer_lab::{ControlPlane, Flavor, Node, Sandbox, Tenant, dns, syncer, wait};

const SERVER: &str = "echo Hello from $HOSTNAME > /tmp/index.html; echo Listening on 8080; exec httpd -f -p 8080 -h /tmp";

fn main() -> Result<()> {
    syncer::program()?;
    let sandbox = Sandbox::enter(&[CURRENT], NodeNeed::Required)?;
    let host = step(
        &format!("Starting the host's control plane (Kubernetes {CURRENT})"),
        || ControlPlane::start(sandbox, "host", NODE_HOST, Purpose::Host),
    )?;
    let node = step(
        "Starting its node (containerd, kubelet, kube-proxy, scheduler)",
        || Node::start(sandbox, &host),
    )?;
    let plane = step(
        "Starting a virtual control plane, with no scheduler and no machines",
        || {
            let plane = ControlPlane::start(sandbox, "virtual", Flavor::CURRENT, Purpose::Virtual)?;
            wait::retry("the default account", || {
                plane
                    .api
                    .get("/api/v1/namespaces/default/serviceaccounts/default")
            })?;
            Ok(plane)
        },
    )?;
    let tenant = step("Starting podsyncer", || {
        Tenant::start(sandbox, "demo", plane.into(), Arc::new(host), Some(&node))
    })?;
    step("Running CoreDNS in the virtual cluster", || {
        dns::install(sandbox, &tenant.plane.api)
    })?;

    let desk = Desk::new(sandbox, &tenant)?;
    debug_distroless(&desk)?;
    tour(&desk)?;
    if stdin().is_terminal() && stdout().is_terminal() {
        open_shell(&desk, &tenant, &sandbox.logs())?;
    }
    println!("\nStopping everything.");
    Ok(())
}

fn step<T>(title: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    print!("{title} ... ");
    stdout().flush()?;
    let began = Instant::now();
    let outcome = work();
    println!(
        "{}",
        if outcome.is_ok() {
            format!("{:.1} s", began.elapsed().as_secs_f32())
        } else {
            "failed".into()
        }
    );
    outcome
}

fn tour(desk: &Desk) -> Result<()> {
    println!("\n# The tenant runs another pod.");
    desk.show(
        &format!("kubectl run web --image={IMAGE} -- sh -c '{SERVER}'"),
        "",
    )?;
    desk.show(
        "kubectl wait --for=condition=Ready --timeout=90s pod/web",
        "",
    )?;
    desk.show("kubectl get pods -o wide", "")?;
    desk.show("kubectl logs web", "")?;

    println!("\n# It really runs on the host, in the tenant's one namespace there.");
    desk.show("host-kubectl get pods -o wide", "")?;

    println!(
        "\n# A Service has the same address on both sides, and the tenant's own CoreDNS knows its name."
    );
    desk.show(
        "kubectl expose pod web --name=hello --port=80 --target-port=8080",
        "",
    )?;
    desk.show("host-kubectl get services", "")?;
    // The node takes a moment to route a new Service.
    desk.show("kubectl exec web -- curl -s -m 2 --retry 25 --retry-delay 1 --retry-all-errors http://hello", "")?;

    println!(
        "\n# The tenant debugs the pod. The debug container sees the server's process and shares its network."
    );
    let debug = format!(
        "kubectl debug web -qi --image={IMAGE} --target=web --profile=general -c debugger -- sh"
    );
    desk.show(&debug, "ps\ncurl -sS localhost:8080\n")?;

    println!("\n# podsyncer added that container to the host's pod.");
    desk.show(
        "host-kubectl get pods -o custom-columns='POD:.metadata.name,DEBUG:.spec.ephemeralContainers[*].name'",
        "",
    )
}

fn debug_distroless(desk: &Desk) -> Result<()> {
    println!("\n# This pod has no shell, is not root, and gets its password from a Secret.");
    desk.show(
        "kubectl create secret generic db --from-literal=PASSWORD=sesame",
        "",
    )?;
    let container = format!(
        r#"{{"name":"api","image":"{DISTROLESS}","envFrom":[{{"secretRef":{{"name":"db"}}}}],"securityContext":{{"runAsUser":65532}}}}"#
    );
    desk.show(
        &format!(r#"kubectl run api --image={DISTROLESS} --overrides='{{"spec":{{"containers":[{container}]}}}}'"#),
        "",
    )?;
    desk.show(
        "kubectl wait --for=condition=Ready --timeout=90s pod/api",
        "",
    )?;

    println!(
        "\n# Stock kubectl gets a shell in it all the same, with its user, variables and files."
    );
    desk.show(
        "kubectl exec -i api -- sh",
        "echo a shell as $(id -u), with $PASSWORD\nls /bin /www\n",
    )?;

    println!(
        "\n# A debug container inherits its variables, mounts and user, and so can read its files. It ends by itself."
    );
    let options = "--env PODSYNCER_INHERIT=all --env PODSYNCER_TTL=5s";
    let debug = format!(
        "kubectl debug api -qi --image={IMAGE} --target=api --profile=baseline {options} -c look -- sh"
    );
    desk.show(
        &debug,
        "echo user $(id -u) has the password $PASSWORD\ncat /proc/1/root/www/index.html\ntrap '' TERM HUP; sleep 1d\n",
    )?;
    desk.show("kubectl events --for=pod/api --types=Warning", "")?;
    desk.show("kubectl get pod api", "")
}

fn open_shell(desk: &Desk, tenant: &Tenant, logs: &Path) -> Result<()> {
    println!(
        "
Both clusters are yours until you leave this shell. It runs as root, with no route out of the lab.
  kubectl        the tenant's cluster ($VIRTUAL_KUBECONFIG)
  host-kubectl   the host, in the namespace {} ($HOST_KUBECONFIG)
  {IMAGE} is the image to use, and the logs are in {}
Try: kubectl debug web -it --image={IMAGE} --target=web --profile=general
",
        tenant.host_namespace,
        logs.display(),
    );
    // The shell's exit code is that of the last command typed, which says nothing about the demo.
    desk.command("bash")
        .arg("--norc")
        .env("PS1", "podsyncer demo$ ")
        .env("HISTFILE", "")
        .status()?;
    Ok(())
}

/// An environment in which `kubectl` reaches the virtual cluster and `host-kubectl` the host.
struct Desk {
    variables: Vec<(&'static str, std::ffi::OsString)>,
}

impl Desk {
    fn new(sandbox: &Sandbox, tenant: &Tenant) -> Result<Self> {
        let directory = sandbox.state("desk")?;
        symlink(
            sandbox.tool(&catalog::kubectl())?.join("kubectl"),
            directory.join("kubectl"),
        )?;
        let namespace = &tenant.host_namespace;
        let script = format!(
            "#!/bin/sh\nKUBECONFIG=$HOST_KUBECONFIG exec kubectl --namespace={namespace} \"$@\"\n"
        );
        fs::write(directory.join("host-kubectl"), script)?;
        fs::set_permissions(
            directory.join("host-kubectl"),
            Permissions::from_mode(0o755),
        )?;

        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(
            std::iter::once(directory.clone()).chain(env::split_paths(&inherited)),
        )?;
        let variables = vec![
            ("PATH", path),
            ("KUBECACHEDIR", directory.join("cache").into()),
            ("KUBECONFIG", tenant.plane.api.kubeconfig().into()),
            ("VIRTUAL_KUBECONFIG", tenant.plane.api.kubeconfig().into()),
            ("HOST_KUBECONFIG", tenant.host.api.kubeconfig().into()),
        ];
        Ok(Self { variables })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Prints a command line and runs it, typing `input` into it.
    fn show(&self, line: &str, input: &str) -> Result<()> {
        println!("$ {line}");
        for typed in input.lines() {
            println!("> {typed}");
        }
        let mut child = self
            .command("sh")
            .args(["-c", line])
            .stdin(Stdio::piped())
            .spawn()?;
        let mut keyboard = child.stdin.take().context("no standard input")?;
        keyboard.write_all(input.as_bytes())?;
        drop(keyboard);
        let status = wait::retry(line, || child.try_wait()?.context("it is still running"))?;
        ensure!(status.success(), "`{line}` ended with {status}");
        Ok(())
    }
}
