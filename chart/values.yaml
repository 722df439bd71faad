# docs/install.md explains these values, and values.schema.json checks them.

# The image from hack/image or the Dockerfile. It is also the default of config.helperImage.
image:
  repository: localhost/podsyncer
  # The chart's appVersion if empty.
  tag: ""
  # Takes the tag's place.
  digest: ""
  pullPolicy: IfNotPresent

# For the chart's own pods. A tenant's pods use those of the namespace's default service account.
imagePullSecrets: []

# podsyncer's configuration file: see docs/configuration.md.
config: {}

syncer:
  # One syncs, and all serve logs and exec.
  replicas: 1
  # Grants a ClusterRole to read the host's Nodes, so that virtual ones show real labels, taints and capacity.
  readNodes: false
  # Measured: 11 MiB idle, 28 MiB with 2,100 pods, and under 3 ms of CPU for each pod.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  # The kubelet endpoint and the webhook.
  service:
    type: ClusterIP
    annotations: {}
  # For files that `config` names, such as tlsCertFile.
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# Name a Secret with a kubeconfig to attach to a virtual cluster that exists. `controlPlane` and `dns` are then unused.
existingCluster:
  secretName: ""
  key: kubeconfig

controlPlane:
  # The host's --service-cluster-ip-range. If empty, it is read from a host of 1.33 or later.
  serviceCIDR: ""
  # The host's --service-node-port-range.
  nodePortRange: 30000-32767
  # The server in the tenant's kubeconfig. The default suits `kubectl port-forward`.
  url: https://localhost:8443
  service:
    type: ClusterIP
    annotations: {}
  certificates:
    # An upgrade renews them once half of this has passed.
    days: 730
    # More names and addresses for the API server's certificate.
    extraNames: []
  storage:
    size: 5Gi
    # The host's default class if empty.
    className: ""
  # The requests cover what was measured in a nearly empty cluster. Raise them as it grows.
  etcd:
    image: registry.k8s.io/etcd:3.6.5-0
    extraArgs: []
    resources:
      requests: {cpu: 25m, memory: 160Mi}
      limits: {memory: 1Gi}
  apiServer:
    image: registry.k8s.io/kube-apiserver:v1.34.3
    extraArgs: []
    resources:
      requests: {cpu: 100m, memory: 320Mi}
      limits: {memory: 2Gi}
  controllerManager:
    image: registry.k8s.io/kube-controller-manager:v1.34.3
    extraArgs: []
    resources:
      requests: {cpu: 25m, memory: 64Mi}
      limits: {memory: 1Gi}
  # The Job that applies the syncer's RBAC and CoreDNS to the virtual cluster.
  setup:
    image: registry.k8s.io/kubectl:v1.34.3
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 256Mi}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# CoreDNS, as a workload of the virtual cluster.
dns:
  enabled: true
  image: registry.k8s.io/coredns/coredns:v1.12.1
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# Who the chart's pods run as. Set each to null where the host assigns them.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# These two need the Prometheus Operator. `labels` are for its selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Confines the tenant's pods and its control plane to each other, DNS, and the rules below.
networkPolicy:
  enabled: false
  # Who else may reach the tenant's pods, such as an ingress controller.
  ingress: []
  # What else they and the control plane may reach: by default, public IPv4 addresses.
  egress:
  - to:
    - ipBlock:
        cidr: 0.0.0.0/0
        except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]

# For the whole namespace, the chart's own pods included.
resourceQuota:
  enabled: false
  hard:
    pods: 100
    requests.cpu: 8
    requests.memory: 16Gi
    requests.storage: 100Gi
    services.loadbalancers: 0
    services.nodeports: 0
  # A LimitRange gives these to containers that state none, which the quota would refuse.
  defaultRequests: {cpu: 10m, memory: 32Mi}
  defaultLimits: {}
