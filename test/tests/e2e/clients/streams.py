"""Opens each kind of stream to the pod `web` with Kubernetes' client for Python."""

import json
import os
import time

from kubernetes import client, config
from kubernetes.stream import portforward, stream, ws_client

config.load_kube_config()
api = client.CoreV1Api()
pod = ("web", os.environ["NAMESPACE"])


def connect(call, **options):
    return stream(call, *pod, stdin=True, stdout=True, _preload_content=False, **options)


def execute(script, *arguments, **options):
    command = ["sh", "-c", script, *arguments]
    return connect(api.connect_get_namespaced_pod_exec, container="app", command=command, **options)


process = execute('head -n 1 | tr a-z A-Z; echo "[$0]" >&2; exit 3', "a b&c", stderr=True)
process.write_stdin("typed\n")
process.run_forever()
print("exec:", process.read_stdout().strip(), process.read_stderr().strip(), process.returncode)

terminal = execute("until stty size 2>&1 | grep 43; do sleep 0.1; done", tty=True)
terminal.write_channel(ws_client.RESIZE_CHANNEL, json.dumps({"Height": 43, "Width": 132}))
print("terminal:", terminal.readline_stdout(timeout=120).strip())

shell = connect(api.connect_get_namespaced_pod_attach, container="shell")
shell.write_stdin("echo process $$\n")
print("attach:", shell.readline_stdout(timeout=120))
shell.close()

tunnel = portforward(api.connect_get_namespaced_pod_portforward, *pod, ports="8080,9")
socket = tunnel.socket(8080)
socket.sendall(b"GET / HTTP/1.0\r\n\r\n")
for line in socket.makefile():
    if line == "web\n":
        print("forward:", line.strip())
        break
while not tunnel.error(9):
    time.sleep(0.05)
print("closed port:", "refused" if "connection refused" in tunnel.error(9) else tunnel.error(9))
tunnel.close()
