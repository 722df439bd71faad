//! The release archive, used as someone who has no checkout would use it.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use podsyncer_lab::command::Run;
use podsyncer_lab::image::IMAGE;
use podsyncer_lab::objects::{app, pod};
use podsyncer_lab::{Case, Setup, syncer, wait};

tests! {
    Setup::NODE.own_tenant() => [unpacked_release_runs_a_pod_and_debugs_it],
}

fn unpacked_release_runs_a_pod_and_debugs_it(case: &Case) -> Result<()> {
    let lab_syncer = &case.tenant()?.syncer;
    let directory = tempfile::tempdir()?;
    let here = |program: &Path| {
        let mut command = Command::new(program);
        command.current_dir(&directory);
        command
    };
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../hack/release");
    let archive = here(&script)
        .arg(".")
        .env("PODSYNCER", syncer::program()?)
        .read()?;
    let name = format!(
        "podsyncer-{}-{}-linux",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::ARCH
    );
    assert!(archive.ends_with(&format!("/{name}.tar.gz\n")), "{archive}");
    here("sha256sum".as_ref())
        .args(["--check", &format!("{name}.tar.gz.sha256")])
        .read()?;
    here("tar".as_ref()).args(["-xf", archive.trim()]).read()?;

    let unpacked = directory.path().join(name);
    for file in [
        "LICENSE",
        "README.md",
        "docs/config.schema.json",
        "chart/monitoring/alerts.yaml",
    ] {
        assert!(unpacked.join(file).is_file(), "the archive lacks {file}");
    }
    let helper = here(&unpacked.join("podsyncer-helper")).finish("")?;
    assert!(helper.stderr.contains("podsyncer-helper"), "{helper:?}");

    lab_syncer.stop()?;
    let mut command = here(&unpacked.join("podsyncer"));
    command
        .env_clear()
        .args(lab_syncer.command(&[])?.get_args());
    let _released = case
        .sandbox
        .spawn(&format!("{}-release", case.namespace), &mut command)?;
    case.run(&pod("web", app()))?;
    let flags = ["--image", IMAGE, "--container=shell", "--profile=general"];
    case.kubectl(&["debug", "web"])
        .args(flags)
        .args(["--", "hostname"])
        .read()?;
    wait::until_eq("the debug container's log", &"web\n", || {
        case.logs("web", "shell")
    })
}
