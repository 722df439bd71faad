//! The operator's policy under `debug:`.

use anyhow::Result;
use podsyncer_lab::image::{DISTROLESS, IMAGE};
use podsyncer_lab::objects::{Fields, IDLE, app, pod};
use podsyncer_lab::{Case, Setup};
use serde_json::json;

use super::{assert_says, configure, debug, output, refusal, until_state};

tests! {
    Setup::NODE.own_tenant() => [operator_chooses_debug_images_capabilities_and_inheriting],
}

fn operator_chooses_debug_images_capabilities_and_inheriting(case: &Case) -> Result<()> {
    let policy = json!({"debug": {
        "allowImages": ["lab.test/toolbox:*", "example.com/tools/*"],
        "allowCapabilities": ["NET_ADMIN", "NET_RAW"],
        "images": {"toolbox": IMAGE},
        "inherit": false,
        "hold": false,
    }});
    configure(case, &policy.to_string(), &[])?;
    case.run(&pod("web", app()))?;

    let other_image = format!("--image={DISTROLESS}");
    assert_says(
        &refusal(case, "web", &other_image)?,
        &[
            DISTROLESS,
            "toolbox, lab.test/toolbox:*, example.com/tools/*",
        ],
    );
    assert_says(
        &refusal(case, "web", "--env PODSYNCER_INHERIT=env")?,
        &["PODSYNCER_INHERIT", "switched inheriting off"],
    );
    assert_says(
        &refusal(case, "web", "--profile=sysadmin")?,
        &["privileged", "--profile=netadmin"],
    );
    let script = "ip link set lo mtu 9000 && cat /sys/class/net/lo/mtu";
    assert_eq!(
        output(
            case,
            "web",
            "net",
            "--image=toolbox --profile=netadmin",
            script
        )?
        .1,
        "9000"
    );
    debug(
        case,
        "web",
        "debugger",
        "--image=toolbox --copy-to=copy",
        IDLE,
    )?;
    case.until_ready("copy")?;
    for (flags, cause) in [
        (
            format!("{other_image} --env PODSYNCER_TTL=1h"),
            "does not allow the image",
        ),
        ("--env PODSYNCER_HOLD=all".into(), "switched holding off"),
    ] {
        assert_says(
            &refusal(case, "web", &format!("--copy-to=other {flags}"))?,
            &[cause],
        );
    }

    let capable = app().with(
        json!({"name": "debugger", "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}),
    );
    assert_says(
        &format!("{:?}", case.create("pods", &pod("capable", capable)).err()),
        &["NET_ADMIN"],
    );

    case.skip_admission()?;
    debug(case, "web", "unchecked", &other_image, IDLE)?;
    assert_eq!(
        until_state(case, "web", "unchecked", "terminated")?["reason"],
        "PolicyRefused"
    );
    assert_eq!(
        case.host.get(&case.host_path("pods/web"))?["spec"]["ephemeralContainers"].names(),
        ["net"]
    );
    Ok(())
}
