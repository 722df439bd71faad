"""An operator that runs a pod for each Site, publishes its address, and holds it by a finalizer."""

import json
import os
import ssl
import urllib.request

import kopf

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


def call(method, path, body, content_type="application/json"):
    with open(f"{ACCOUNT}/token") as token:
        headers = {"Authorization": f"Bearer {token.read()}", "Content-Type": content_type}
    url = f"https://{os.environ['KUBERNETES_SERVICE_HOST']}{path}"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers, method=method)
    urllib.request.urlopen(request, context=ssl.create_default_context(cafile=f"{ACCOUNT}/ca.crt")).close()


def patch_site(namespace, name, change):
    path = f"/apis/example.com/v1/namespaces/{namespace}/sites/{name}"
    call("PATCH", path, change, "application/merge-patch+json")


@kopf.on.create("example.com", "sites")
def run(name, namespace, spec, body, **_):
    pod = {"metadata": {"name": name, "labels": {"site": name}}, "spec": spec["pod"]}
    kopf.adopt(pod)
    call("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
    kopf.info(body, reason="Started", message="made its pod")


@kopf.on.field("v1", "pods", labels={"site": kopf.PRESENT}, field="status.podIP")
def publish(name, namespace, new, **_):
    patch_site(namespace, name, {"status": {"address": new}})


@kopf.on.delete("v1", "pods", labels={"site": kopf.PRESENT})
def release(name, namespace, **_):
    print(f"released {namespace}/{name}", flush=True)
