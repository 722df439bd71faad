# docs/values.md explains these values, and values.schema.json checks them.

# The image from hack/image or the Dockerfile. It is also the default of config.helperImage.
image:
  repository: localhost/podsyncer
  # If empty, the chart's appVersion is used.
  tag: ""
  # If set, it is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For the chart's own pods, and the default of config.helperPullSecrets. A tenant's pod that has no pull Secret of its own
# uses those of the host namespace's default service account.
imagePullSecrets: []

# podsyncer's configuration file: see docs/configuration.md.
config: {}

syncer:
  # Only one replica syncs at a time. Every replica serves logs and exec.
  replicas: 1
  # Grants a ClusterRole to read the host's Nodes and classes. Turn it off if you may not create a ClusterRole.
  readNodes: true
  # The request is for an idle tenant. docs/performance.md has the figures for a busy one.
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 256Mi}
  # The Service through which the virtual API server reaches podsyncer, for logs, exec and the webhook.
  service:
    type: ClusterIP
    annotations: {}
  # Use these to mount files that `config` names, such as tlsCertFile.
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

# To attach to an existing virtual cluster, name a Secret that holds its kubeconfig. The chart then ignores
# `controlPlane` and `dns`.
existingCluster:
  secretName: ""
  key: kubeconfig

controlPlane:
  # The host's --service-cluster-ip-range. If empty, the chart reads it from the host, which must be 1.33 or later.
  serviceCIDR: ""
  # The host's --service-node-port-range.
  nodePortRange: 30000-32767
  # The server in the tenant's kubeconfig. The default suits `kubectl port-forward`.
  url: https://localhost:8443
  service:
    type: ClusterIP
    annotations: {}
    # If 0, the host chooses one.
    nodePort: 0
    loadBalancerSourceRanges: []
  # Each of these two routes the DNS name in `url` to the API server, and needs a controller that passes TLS through.
  ingress:
    enabled: false
    className: ""
    # Besides those with which ingress-nginx passes TLS through.
    annotations: {}
  tlsRoute:
    enabled: false
    parentRefs: []
  # More than one needs externalEtcd.
  replicas: 1
  # An etcd that you run, in place of the chart's own.
  externalEtcd:
    # Such as https://etcd-0.example:2379.
    endpoints: []
    # A Secret with ca.crt, tls.crt and tls.key.
    secretName: ""
    # If empty, /podsyncer/<namespace>/<release>.
    prefix: ""
    # With networkPolicy.enabled: where it is, as the peers of an egress rule.
    peers: []
  certificates:
    # How long the certificates last. The syncer renews each when half of this time has passed.
    days: 730
    # The same in minutes or hours, such as 90m. If set, it is used instead of `days`.
    lifetime: ""
    # A Secret with the tls.crt and tls.key of your own CA, which then signs the API server's certificate.
    caSecret: ""
    # More names and addresses for the virtual API server's certificate.
    extraNames: []
  storage:
    size: 5Gi
    # If empty, the host's default storage class is used.
    className: ""
  # The resource requests below were measured in a nearly empty virtual cluster. Raise them as the cluster grows.
  # etcd's quota follows from the three memory limits and the storage size: see docs/values.md.
  etcd:
    image: registry.k8s.io/etcd:3.6.5-0
    extraArgs: []
    env: []
    volumeMounts: []
    resources:
      requests: {cpu: 20m, memory: 48Mi}
      limits: {memory: 2Gi}
  apiServer:
    image: registry.k8s.io/kube-apiserver:v1.34.3
    extraArgs: []
    env: []
    volumeMounts: []
    resources:
      requests: {cpu: 40m, memory: 192Mi}
      limits: {memory: 3Gi}
  controllerManager:
    image: registry.k8s.io/kube-controller-manager:v1.34.3
    extraArgs: []
    env: []
    volumeMounts: []
    resources:
      requests: {cpu: 15m, memory: 48Mi}
      limits: {memory: 1Gi}
  # For the volumeMounts above. The folder `examples` shows an audit policy and encryption at rest.
  volumes: []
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

# See docs/sleep.md.
sleep:
  # How long the tenant may be idle before its pods and control plane are stopped, such as 1h. If empty, for ever.
  afterIdle: ""

# Backs the tenant up to a restic repository: see docs/restores.md.
backup:
  # In cron's form, such as "17 3 * * *". If empty, there are no backups.
  schedule: ""
  # A Secret with RESTIC_REPOSITORY, RESTIC_PASSWORD and whatever else restic needs in its environment.
  secretName: ""
  # How many of the latest backups are kept.
  keep: 14
  # Whether the data in the tenant's claims is backed up too.
  includeVolumes: true
  # Puts the tenant to sleep for each backup, so that no volume changes while it is read.
  sleep: false
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 1Gi}
  # For a repository on a volume.
  volumes: []
  volumeMounts: []

# CoreDNS, as a workload of the virtual cluster.
dns:
  enabled: true
  image: registry.k8s.io/coredns/coredns:v1.12.1
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# The user and groups that the chart's pods run as. On OpenShift, 65532 is left out. If another host assigns these
# itself, set each to null.
podSecurityContext:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532

# serviceMonitor and prometheusRule need the Prometheus Operator. Set `labels` to match the Operator's selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# Lets the tenant's pods and the virtual control plane reach only each other, DNS, and what the rules below allow.
networkPolicy:
  enabled: false
  # Who else may reach the tenant's pods, such as an ingress controller.
  ingress: []
  # What else the tenant's pods and the control plane may reach: by default, public IPv4 addresses.
  egress:
  - to:
    - ipBlock:
        cidr: 0.0.0.0/0
        except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]

# The tenant's quota in the host namespace.
resourceQuota:
  enabled: false
  hard:
    pods: 100
    requests.cpu: 8
    requests.memory: 16Gi
    requests.storage: 100Gi
    requests.ephemeral-storage: 100Gi
    configmaps: 500
    # Each pod's token is a Secret too.
    secrets: 1000
    services: 200
    services.loadbalancers: 0
    services.nodeports: 0
  # Gives the chart's pods a PriorityClass, by which the quota leaves them out. If null, it follows syncer.readNodes,
  # which needs cluster-wide rights too.
  createPriorityClass: null
  # A LimitRange gives these defaults to containers that state no resources. The quota would otherwise refuse them.
  defaultRequests: {cpu: 10m, memory: 32Mi}
  defaultLimits: {}
