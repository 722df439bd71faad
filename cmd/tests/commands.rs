//! The commands that need no cluster, through the real program.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const POD: &str = "apiVersion: v1
kind: Pod
metadata:
  name: web
  creationTimestamp: null
spec:
  containers:
  - {name: app, image: nginx, resources: {limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 0.5}}}
  volumes:
  - name: key
    secret: {secretName: key, defaultMode: 0440}
";

struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

fn run(arguments: &[&str], variables: &[(&str, &str)], input: &[u8]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_podsyncer"));
    command
        .args(arguments)
        .env_clear()
        .envs(variables.iter().copied());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("start");
    // It may refuse the input before it has read it all.
    let _ = child.stdin.take().expect("a pipe").write_all(input);
    let output = child.wait_with_output().expect("wait");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code(),
        out: text(&output.stdout),
        err: text(&output.stderr),
    }
}

fn translate(input: impl AsRef<[u8]>) -> Ran {
    run(&["translate", "-f", "-", "-o", "json"], &[], input.as_ref())
}

fn items(ran: &Ran) -> Vec<Value> {
    let list: Value = serde_json::from_str(&ran.out).expect(&ran.err);
    list["items"].as_array().expect("items").clone()
}

fn names(ran: &Ran) -> Vec<String> {
    items(ran)
        .iter()
        .map(|item| format!("{} {}", item["kind"], item["metadata"]["name"]).replace('"', ""))
        .collect()
}

fn configured(config: &str, flags: &[&str], variables: &[(&str, &str)], input: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().expect("a file");
    std::fs::write(&file, config).expect("write");
    let path = file.path().to_string_lossy();
    run(
        &[
            &["translate", "--config", &path, "-f", "-", "-o", "json"],
            flags,
        ]
        .concat(),
        variables,
        input.as_bytes(),
    )
}

#[test]
fn pod_is_the_same_however_it_was_saved() {
    let wanted = items(&translate(POD));
    let secret = &wanted[0]["spec"]["volumes"][0]["secret"];
    assert_eq!(
        *secret,
        json!({"secretName": "key-x-default-x-demo", "defaultMode": 0o440})
    );

    let json: Value = serde_saphyr::from_str(&POD.replace("0440", "288")).unwrap();
    let bare =
        json!({"metadata": json["metadata"], "spec": json["spec"], "status": {"phase": "Running"}});
    let wide = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{POD}")
            .encode_utf16()
            .flat_map(bytes)
            .collect::<Vec<_>>()
    };
    let texts = [
        format!("\u{feff}{}", POD.replace('\n', "\r\n")),
        format!("# made by hand\n---\n---\n{POD}---\n# nothing\n"),
        POD.replace("0440", "0o440"),
        format!("\u{feff}{json:#}").replace("  ", "\t"),
        json!({"kind": "List", "items": [json]}).to_string(),
        json!({"kind": "PodList", "items": [bare]}).to_string(),
    ];
    for form in texts
        .map(String::into_bytes)
        .into_iter()
        .chain([wide(u16::to_le_bytes), wide(u16::to_be_bytes)])
    {
        assert_eq!(
            items(&translate(&form)),
            wanted,
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
}

#[test]
fn workloads_become_their_pods_and_claims_and_the_rest_is_explained() {
    let template =
        "{spec: {containers: [{name: app, image: app, envFrom: [{configMapRef: {name: used}}]}]}}";
    let ran = translate(format!(
        "{{kind: Deployment, apiVersion: apps/v1, metadata: {{name: web, namespace: shop}}, spec: {{template: {template}}}}}
---
{{kind: CronJob, metadata: {{name: tidy}}, spec: {{jobTemplate: {{spec: {{template: {template}}}}}}}}}
---
{{kind: StatefulSet, metadata: {{name: db}}, spec: {{template: {template}, volumeClaimTemplates: [{{metadata: {{name: data}}}}]}}}}
---
{{kind: ConfigMap, metadata: {{name: used}}}}
---
{{kind: Secret, metadata: {{name: unused}}}}
---
{{kind: Service, apiVersion: serving.knative.dev/v1, metadata: {{name: other}}}}"
    ));
    let wanted = [
        "Pod web-xxxxx-x-shop-x-demo",
        "Pod tidy-xxxxx-x-default-x-demo",
        "PersistentVolumeClaim data-db-0-x-default-x-demo",
        "Pod db-0-x-default-x-demo",
        "ConfigMap used-x-default-x-demo",
    ];
    assert_eq!(
        (ran.code, names(&ran)),
        (Some(0), wanted.map(String::from).into())
    );
    assert!(
        ran.err.contains("Secret default/unused: no pod")
            && ran.err.contains("Service default/other"),
        "{}",
        ran.err
    );
}

#[test]
fn refusal_names_the_field_and_the_rest_is_still_printed() {
    let ran = translate(format!(
        "{}  hostNetwork: true\n---\n{POD}",
        POD.replace("web", "bold")
    ));
    assert_eq!(
        (ran.code, names(&ran)),
        (Some(1), vec!["Pod web-x-default-x-demo".into()])
    );
    assert!(
        ran.err.starts_with("refused: Pod default/bold: ") && ran.err.contains("spec.hostNetwork"),
        "{}",
        ran.err
    );
}

#[test]
fn text_is_still_text_when_the_output_is_read_again() {
    let texts = [
        "yes",
        "n",
        "off",
        "0644",
        "1e3",
        "1_000",
        "12:30",
        "null",
        "~",
        "",
        " a",
        "a: b",
        "a\n---\nb\n",
        "\x1b[2J",
        "0x1f",
        "2001-01-01",
    ];
    let data: Value = texts
        .iter()
        .enumerate()
        .map(|(at, text)| (format!("k{at}"), json!(text)))
        .collect();
    let map = json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": data});
    let printed = run(&["translate", "-f", "-"], &[], map.to_string().as_bytes()).out;
    assert_eq!(items(&translate(&printed))[0]["data"], data, "{printed}");
}

#[test]
fn bad_input_gets_one_line_with_its_cause() {
    let laughs = (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
        text + &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)
    });
    for (input, cause) in [
        ("#".repeat((16 << 20) + 1), "limit of 16 MiB"),
        ("[".repeat(100_000), "limit of 100 levels"),
        ("[".repeat(110) + &"]".repeat(110), "limit of 100 levels"),
        ("- ".repeat(5000), "limit of 100 levels"),
        (laughs, "alias"),
        (String::new(), "no objects"),
        ("just words".into(), "no kind"),
        ("kind: Pod\nmetadata: {name: a\nspec: x".into(), "line "),
        (
            POD.replace("image: nginx", "image: nginx, env: [{name: A, value: 1}]"),
            "spec.containers[0].env[0].value",
        ),
        (
            "{kind: Pod, metadata: {name: a}, spec: [1]}".into(),
            "Pod default/a: spec",
        ),
        (
            "{kind: Job, metadata: {name: a}}".into(),
            "no spec.template.spec",
        ),
        (POD.replace("Pod", "POD"), r#"nearest valid one is "Pod""#),
        (
            "{kind: Deploymnet, metadata: {name: a}}".into(),
            r#"nearest valid one is "Deployment""#,
        ),
        (
            POD.replace("name: web", "name: My Pod"),
            "metadata.name must",
        ),
        (
            POD.replace("name: web", "name: web\n  namespace: a.b"),
            "metadata.namespace must",
        ),
    ] {
        let ran = translate(&input);
        assert!(
            ran.code == Some(1) && ran.err.lines().count() == 1 && ran.err.contains(cause),
            "{cause}: {}",
            ran.err
        );
    }
}

#[test]
fn flag_beats_environment_beats_file() {
    let name = |flags: &[&str], variables: &[_]| {
        names(&configured("name: file", flags, variables, POD)).concat()
    };
    let variable = [("PODSYNCER_NAME", "variable")];
    let seen = [
        name(&[], &[]),
        name(&[], &variable),
        name(&["--name=flag"], &variable),
    ];
    assert_eq!(
        seen,
        ["file", "variable", "flag"].map(|source| format!("Pod web-x-default-x-{source}"))
    );

    let budget = "{kind: PodDisruptionBudget, metadata: {name: a}, spec: {minAvailable: 1}}";
    let copies = |flags| {
        names(&configured(
            "syncDisruptionBudgets: true",
            flags,
            &[],
            budget,
        ))
        .len()
    };
    assert_eq!(
        [copies(&[]), copies(&["--sync-disruption-budgets=false"])],
        [1, 0]
    );
}

#[test]
fn file_shapes_the_pod_and_its_debug_containers() {
    let config = "denyLabels: [cost*]\nruntimeClass: gvisor\nimageRewrites: [{from: docker.io, to: mirror.test}]\ntolerations:\n";
    let pod = POD.replace("creationTimestamp: null", "labels: {costs: none, app: web}")
        + "  ephemeralContainers: [{name: debug, image: busybox}]";
    let pod = &items(&configured(config, &[], &[], &pod))[0];
    assert_eq!(
        [
            &pod["metadata"]["labels"]["costs"],
            &pod["metadata"]["labels"]["app"]
        ],
        [&Value::Null, &json!("web")]
    );
    assert_eq!(pod["spec"]["runtimeClassName"], "gvisor");
    assert_eq!(
        pod["spec"]["ephemeralContainers"][0]["image"],
        "mirror.test/library/busybox"
    );
}

#[test]
fn mistake_in_the_file_is_named_with_its_line() {
    for (mistake, words) in [
        (
            "nodeSelecter: {}",
            &["line 2:", r#"nearest valid one is "nodeSelector""#][..],
        ),
        (
            "host-namespace: a",
            &["line 2:", r#"nearest valid one is "hostNamespace""#],
        ),
        (
            "imageRewrites:\n- form: a",
            &["line 3:", r#"nearest valid one is "from""#],
        ),
        (
            "tolerations:\n- key: a\n  effect: NoSchedul",
            &["line 4:", r#""NoSchedule""#],
        ),
        (
            "podSecurity: strict",
            &["line 2: podSecurity", "restricted"],
        ),
        ("logFormat: jsno", &["line 2: logFormat", r#""json""#]),
        ("kubeletPort: 70000", &["line 2: kubeletPort", "65535"]),
        (
            "nodeSelector: {pool: a b}",
            &["line 2: nodeSelector", "not a valid label"],
        ),
        (
            "tolerations: [{operator: Equal}]",
            &["line 2: tolerations", "needs a key"],
        ),
        (
            "storageClassMap: {a: B B}",
            &["line 2: storageClassMap", "B B"],
        ),
        (
            "patches: [{selector: {matchExpressions: [{key: a, operator: In}]}}]",
            &["line 2: patches", "need values"],
        ),
        ("leaderElect: [a]", &["line 2: leaderElect"]),
        (
            "denyEndpointRanges: [10.0.0.0/8, ten]",
            &["line 2: denyEndpointRanges", "ten"],
        ),
        ("nodeSelector: [a]", &["line 2:", "nodeSelector"]),
        (
            "patches:\n- jsonPatch: [{op: ad, path: /a}]",
            &["line 3:", "add"],
        ),
        (
            "runtimeClass: gVisor",
            &["line 2: runtimeClass", "lower-case"],
        ),
        ("hostNamespace: 010", &["line 2: hostNamespace", "quotes"]),
        (
            "imageRewrites:\n- {from: docker.io/*, to: a.test}",
            &["line 3:", "wildcard"],
        ),
        (
            "imageRewrites:\n- {from: docker.io, to: 'https://a.test'}",
            &["line 3:", "scheme"],
        ),
        ("name: twice", &["line 2:", "name"]),
    ] {
        let ran = configured(&format!("name: demo\n{mistake}"), &[], &[], POD);
        assert!(
            ran.code == Some(1) && ran.err.lines().count() == 1,
            "{mistake}: {}",
            ran.err
        );
        assert!(
            words.iter().all(|word| ran.err.contains(word)),
            "{mistake}: {}",
            ran.err
        );
    }
}

#[test]
fn version_help_and_completions_are_printed() {
    let out = |arguments: &[&str]| run(arguments, &[], b"").out;
    assert_eq!(
        out(&["--version"]),
        concat!("podsyncer ", env!("CARGO_PKG_VERSION"), "\n")
    );
    for command in [
        "run",
        "translate",
        "doctor",
        "pods",
        "cleanup",
        "completions",
    ] {
        assert!(
            out(&[command, "--help"])
                .split("Examples:")
                .nth(1)
                .is_some_and(|rest| rest.contains(command))
        );
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            out(&["completions", shell]).contains("host-namespace"),
            "{shell}"
        );
    }
}

#[test]
fn connect_names_no_user_without_a_role() {
    let ran = run(&["connect", "demo", "--user", "alice", "--print"], &[], b"");
    assert!(
        ran.code == Some(2) && ran.err.contains("--role") && ran.out.is_empty(),
        "{}",
        ran.err
    );
}
