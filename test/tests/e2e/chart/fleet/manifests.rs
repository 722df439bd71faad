//! The value `manifests`.

use anyhow::{Result, ensure};
use podsyncer_lab::command::Run;
use serde_json::{Value, json};

use crate::chart::operator::Operator;

const TEXT: &str = "{{ .Release.Name }} <a&b> $(HOME) \"é\"\n---\n  no: 010\n";

/// Each comes before what it needs.
pub fn objects() -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    json!([
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "welcome"}, "data": {"text": TEXT}},
        {
            "apiVersion": "example.com/v1", "kind": "Octopus",
            "metadata": {"name": "first", "namespace": "shop"}, "spec": {"arms": 8_000_000},
        },
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}},
        {
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "octopodes.example.com"},
            "spec": {
                "group": "example.com", "scope": "Namespaced", "versions": [version],
                "names": {"kind": "Octopus", "plural": "octopodes"},
            },
        },
    ])
}

/// It does not wait: they must be there when the command returns.
pub fn are_there(operator: &Operator) -> Result<()> {
    let user = operator.user();
    let text = user.get("configmaps/welcome")?["data"]["text"].take();
    ensure!(text == TEXT, "{text}");
    let arms = [
        "get",
        "octopodes/first",
        "-n=shop",
        "-o=jsonpath={.spec.arms}",
    ];
    let arms = user.kubectl(&arms).read()?;
    ensure!(arms == "8000000", "{arms}");
    Ok(())
}

pub fn bad_one_fails_the_upgrade_and_the_rest_return(operator: &Operator) -> Result<()> {
    let user = operator.user();
    user.kubectl(&["delete", "configmap", "welcome"]).read()?;
    let mut wanted = objects();
    wanted[2]["spec"] = json!({"finalisers": []});
    let values = operator.values(&json!({"manifests": wanted}))?;
    operator.fails(&["upgrade", &values], "finalisers")?;
    are_there(operator)
}
