# values.schema.json and formats.yaml check these values. The comment above each key is its text in
# docs/reference/values.md: after changing one, run `UPDATE_DOCS=1 hack/test reference`.

# podsyncer's image, from `hack/image` or the Dockerfile. It is also the default of `config.helperImage`.
image:
  # The image's name, without a tag.
  repository: localhost/podsyncer
  # If empty, the chart's `appVersion` is used.
  tag: ""
  # If set, it is used instead of the tag.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent

# Pull Secrets for the chart's pods, and the default of `config.helperPullSecrets`. A tenant's pod can use them only for
# images whose names begin with `image.repository`. To lend a Secret for any image, use `config.lendPullSecrets`.
imagePullSecrets: []

# The tenant's labels, by which `podsyncer upgrade --selector` chooses it. They are on the syncer's Deployment, and a
# change restarts nothing.
labels: {}

# podsyncer's configuration file: see docs/reference/configuration.md. `podsyncer create` and `upgrade` check it, and so
# does the syncer when it starts. The chart itself sets `hostNamespace`, `leaderElect`, `chartPrefix`, `sleepAfterIdle`
# and the two kubeconfigs. A change replaces only the syncer's pods, except that the control plane restarts too if you
# change `clusterDomain` or `kubeletPort`, or set or unset `tlsCertFile`. With your own `tlsCertFile`, the API server
# checks the syncer's certificate for streams only if you pass `--kubelet-certificate-authority`, for `kubectl top` only
# if it covers `podsyncer-metrics.kube-system.svc`, and never for audit events.
config: {}

# The Deployment that runs podsyncer. `nodeSelector`, `tolerations` and `affinity` here place only that. To place the
# tenant's pods, use `config`.
syncer:
  # 2 adds a standby and a PodDisruptionBudget, and 0 stops the syncer. Only one replica syncs at a time, but each
  # serves logs and exec.
  replicas: 1
  # Grants a ClusterRole to read the host's Nodes, classes and the definitions of synced kinds. Turn it off if you may
  # not create a ClusterRole.
  readNodes: true
  # The request is for an idle tenant. The memory limit bounds the objects that are synced: see
  # docs/performance.md#memory.
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 256Mi}
  # The Service through which the virtual API server reaches podsyncer, for logs, exec and the webhook.
  service:
    # `ClusterIP`, `NodePort` or `LoadBalancer`.
    type: ClusterIP
    # The Service's annotations.
    annotations: {}
  # Volumes for the files that `config` names, such as `tlsCertFile`.
  volumes: []
  # Where those volumes are mounted.
  volumeMounts: []
  # The pods' annotations.
  podAnnotations: {}
  # The pods' PriorityClass on the host.
  priorityClassName: ""
  # The pods' node selector.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity.
  affinity: {}

# Attaches to a virtual cluster that you run: see docs/install.md#use-your-own-control-plane. The chart then ignores
# `controlPlane` and `dns`. If its API server runs outside the host, set `syncer.service.type` to `LoadBalancer`, and
# then `config.advertiseAddress` to that Service's address. If the kubeconfig's server is a cluster IP of the host, or a
# name that resolves to one, set `config.apiEndpoint` to the name and port of a headless Service for the API server's
# pods. The tenant's pods may exchange traffic with the addresses behind that name. If the API server calls webhooks from
# others, add those to `networkPolicy.ingress`.
existingCluster:
  # A Secret with the syncer's kubeconfig. That must embed its credentials, and name a server that the host's pods can
  # reach. `doctor` and `pods` need to reach it too, from where you run them.
  secretName: ""
  # The kubeconfig's key in that Secret.
  key: kubeconfig

# The StatefulSet that runs etcd, kube-apiserver and kube-controller-manager in one pod. The resource requests were
# measured in a nearly empty virtual cluster, so raise them as it grows.
#
# The chart sets etcd's quota so that the control plane can restart with whatever it has accepted. The quota is the
# least of an eighth of etcd's memory limit, a twelfth of the API server's, a quarter of the controller manager's, and a
# quarter of `storage.size`. That is 256 MiB by default, so to store twice as much, double the three memory limits. See
# docs/day-two.md#when-the-store-is-full.
#
# The containers run with `GOGC=30` and a `GOMAXPROCS` of 2, or 4 for the API server. That saves memory, and costs some
# CPU under load. For a busy tenant, set either in that container's `env`.
controlPlane:
  # The host's `--service-cluster-ip-range`. `podsyncer create` finds it. If it is empty, the chart reads it from a live
  # host of 1.33 or later, if you may read `servicecidrs`.
  serviceCIDR: ""
  # The host's `--service-node-port-range`. `podsyncer create` finds it.
  nodePortRange: 30000-32767
  # The server in the tenant's kubeconfig. Its name is also put on the API server's certificate. The default suits
  # `kubectl port-forward`.
  url: https://localhost:8443
  # Public issuers of service-account tokens, for a cloud's workload identity. New tokens get the first. Keep a former
  # one in the list for as long as its tokens are in use. Serve `/.well-known/openid-configuration` and
  # `/openid/v1/jwks` under that URL, with what `kubectl get --raw` gives for them. If the list is empty, the issuer is
  # `https://kubernetes.default.svc.<clusterDomain>`, whose tokens are always accepted.
  issuers: []
  # The API server's Service.
  service:
    # `ClusterIP`, `NodePort` or `LoadBalancer`.
    type: ClusterIP
    # The Service's annotations.
    annotations: {}
    # A fixed node port, which then belongs in `url` too. If 0, the host chooses one.
    nodePort: 0
    # The addresses that a load balancer admits.
    loadBalancerSourceRanges: []
  # An Ingress for the DNS name in `url`. Its controller must pass TLS through.
  ingress:
    # Creates the Ingress.
    enabled: false
    # Its IngressClass.
    className: ""
    # Added to the default annotations, which suit ingress-nginx with `--enable-ssl-passthrough`.
    annotations: {}
  # A TLSRoute for the DNS name in `url`.
  tlsRoute:
    # Creates the TLSRoute.
    enabled: false
    # Gateways that have a listener in Passthrough mode, such as `[{name: public, namespace: gateways}]`.
    parentRefs: []
  # The number of API servers. More than one needs `externalEtcd`.
  replicas: 1
  # An etcd that you run, in place of the chart's own. Tenants can share one that requires client certificates. Their
  # pods could reach one that does not. Its space is yours to manage. The data does not follow when you set this on an
  # existing tenant: back the tenant up, and pass these values to `podsyncer restore` with `-f`.
  externalEtcd:
    # Such as `https://etcd-0.example.com:2379`. `create`, `backup`, `restore` and `delete` use the first.
    endpoints: []
    # A Secret with `ca.crt`, `tls.crt` and `tls.key`. If etcd has authentication on, the user that the certificate
    # names must read and write the keys that begin with `<prefix>/`. With no more rights than that, the API server does
    # not compact, so turn on etcd's `--auto-compaction-retention`.
    secretName: ""
    # If empty, `/podsyncer/<namespace>/<release>`. `create` refuses a prefix that already holds data. If you remove the
    # release or its namespace without `podsyncer delete`, the data stays there. To delete it, run `create --reuse-data`
    # and then `delete --delete-claims`.
    prefix: ""
    # Where etcd is, as the peers of an egress rule. If empty, the control plane may reach its ports at any address.
    peers: []
  # The syncer renews each certificate when half of its life has passed, and restarts nothing. podsyncer's own CAs last
  # ten years, and so does the certificate with which the API server calls the syncer. After five, it extends them and
  # restarts the control plane. The CAs keep their keys.
  certificates:
    # How long the certificates last.
    days: 730
    # The same as a duration, such as `90m` or `30d`. If set, it is used instead of `days`. It must be at least `5m`,
    # because a kubelet takes up to 90 s to update a mounted Secret.
    lifetime: ""
    # A Secret with the `tls.crt` and `tls.key` of your own CA, with an RSA, P-256 or P-384 key. It signs the API
    # server's certificate and no user's, and its key is never copied. When you set or change it, the control plane
    # restarts and earlier kubeconfigs no longer trust it. So connect again, and restart the tenant's pods that call the
    # API.
    caSecret: ""
    # More names and addresses for the API server's certificate, which already covers the Service `kubernetes`.
    extraNames: []
  storage:
    # The size of etcd's claim.
    size: 5Gi
    # If empty, the host's default storage class is used.
    className: ""
  etcd:
    # The container's image.
    image: registry.k8s.io/etcd:3.6.5-0
    # More flags. To choose etcd's quota yourself, put `--quota-backend-bytes` here.
    extraArgs: []
    # More environment variables.
    env: []
    # Mounts of `controlPlane.volumes`.
    volumeMounts: []
    # The container's requests and limits.
    resources:
      requests: {cpu: 20m, memory: 48Mi}
      limits: {memory: 2Gi}
  apiServer:
    # To upgrade the virtual cluster's Kubernetes, change the images under `controlPlane`, one minor release at a time.
    image: registry.k8s.io/kube-apiserver:v1.34.3
    # More flags. With an `--audit-` flag of your own, the syncer gets no audit events, so `sleep.afterIdle` is refused
    # and a tenant can hide users' names from the audit log.
    extraArgs: []
    # More environment variables.
    env: []
    # Mounts of `controlPlane.volumes`.
    volumeMounts: []
    # The container's requests and limits.
    resources:
      requests: {cpu: 40m, memory: 192Mi}
      limits: {memory: 3Gi}
  controllerManager:
    # The container's image.
    image: registry.k8s.io/kube-controller-manager:v1.34.3
    # More flags.
    extraArgs: []
    # More environment variables.
    env: []
    # Mounts of `controlPlane.volumes`.
    volumeMounts: []
    # The container's requests and limits.
    resources:
      requests: {cpu: 15m, memory: 48Mi}
      limits: {memory: 1Gi}
  # Volumes for the containers' `volumeMounts`. The folder `chart/examples` has values files for an audit policy and for
  # encryption at rest. Helm replaces a list and does not add to it, so to have both, join their lists in one file.
  volumes: []
  # Has no effect, since the syncer itself applies its RBAC, CoreDNS and the `manifests`.
  setup: {}
  # The pods' annotations.
  podAnnotations: {}
  # The pods' PriorityClass on the host.
  priorityClassName: ""
  # The pods' node selector.
  nodeSelector: {}
  # The pods' tolerations.
  tolerations: []
  # The pods' affinity.
  affinity: {}

# Stops an idle tenant until its next request: see docs/day-two.md#sleep.
sleep:
  # How long the tenant may be idle, such as `1h` or `2d`. If empty, it sleeps only on command. Setting it restarts the control
  # plane. With one API server, the chart leaves the StatefulSet's `replicas` out, so a GitOps tool sees no drift.
  # Otherwise have the tool ignore that field, or it wakes the tenant. It must patch the StatefulSet and not replace it,
  # because the state is in an annotation there.
  afterIdle: ""

# A CronJob that backs the tenant up to a restic repository, and creates that if need be: see
# docs/backups.md#scheduled-backups. Each run reads all the data, and restic stores what has changed.
backup:
  # In cron's form, such as `17 3 * * *`. If empty, there are no backups.
  schedule: ""
  # A Secret with `RESTIC_REPOSITORY`, `RESTIC_PASSWORD` and whatever else restic needs in its environment, such as
  # `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`.
  secretName: ""
  # How many of this tenant's latest backups are kept. 0 keeps all, as an append-only store must.
  keep: 14
  # Whether the data in the tenant's claims is backed up too.
  includeVolumes: true
  # Puts the tenant to sleep for each backup, so that no volume changes while it is read.
  sleep: false
  # The container's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 1Gi}
  # For a repository on a volume.
  volumes: []
  # Where those volumes are mounted.
  volumeMounts: []

# Sign-in through OpenID Connect: see docs/people.md#sign-in-through-oidc. Such users and their groups get the prefix
# `oidc:`. A change restarts the control plane, except one of `roles`, `scopes` or `egress`.
oidc:
  # The issuer, exactly as its tokens name it. If empty, there is no such sign-in.
  issuerURL: ""
  # The client for which a token must be issued.
  clientID: ""
  # The claim with the user's name, such as `email`.
  usernameClaim: sub
  # The claim with the user's groups.
  groupsClaim: groups
  # The scopes that `podsyncer connect --oidc` asks for besides `openid`, such as `[email, groups]`.
  scopes: []
  # The CA of the issuer's certificate, in PEM. If empty, the public CAs are trusted.
  ca: ""
  # For an issuer at a private address: egress rules like those of `networkPolicy.egress`, for the control plane alone.
  egress: []
  # The issuer's groups that have each role, in all namespaces.
  roles:
    # Those with `view`.
    view: []
    # Those with `edit`.
    edit: []
    # Those with `ci`.
    ci: []
    # Those with `admin`.
    admin: []

# Whether whoever has the role `admin` or `edit` in a namespace of the virtual cluster may add debug containers there.
editorsMayDebug: true

# Objects that are applied to the virtual cluster before `podsyncer create` returns, and on each upgrade or restore.
# That overwrites a tenant's changes to the fields that they set. They are not templates. Namespaces and
# CustomResourceDefinitions go first, so the objects that need them may be in the same list. An object that you take out of
# the list stays in the cluster.
manifests: []

# CoreDNS, as a workload of the virtual cluster.
dns:
  # If you switch it off later, CoreDNS stays installed and the tenant manages it.
  enabled: true
  # The container's image.
  image: registry.k8s.io/coredns/coredns:v1.12.1
  # The number of CoreDNS pods.
  replicas: 1
  # The container's requests and limits.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# The user and groups that the chart's pods run as. On OpenShift, 65532 is left out. If another host assigns these
# itself, set each to `null`.
podSecurityContext:
  # The user.
  runAsUser: 65532
  # The group.
  runAsGroup: 65532
  # The group that owns mounted volumes.
  fsGroup: 65532

# Has the Prometheus Operator scrape the syncer as the job `podsyncer-<release>`, the API server as
# `virtual-apiserver-<release>` and etcd as `virtual-store-<release>`.
serviceMonitor:
  # Needs the Prometheus Operator.
  enabled: false
  # The time between scrapes.
  interval: 30s
  # Labels that match the Operator's selector.
  labels: {}
# Installs the alerts of docs/reference/metrics.md#alerts. They cover every virtual cluster, so enable them in only one
# release.
prometheusRule:
  # Needs the Prometheus Operator.
  enabled: false
  # Labels that match the Operator's selector.
  labels: {}

# Lets the tenant's pods reach only each other, their API server, DNS, shared Services and what the rules below allow,
# and holds the control plane to much the same. The tenant's own policies can narrow that, and never widen it. The host's
# network plugin must enforce NetworkPolicies. See docs/more-kinds.md#networkpolicy.
networkPolicy:
  # Isolates the tenant. If you confine it with policies of your own, turn this off: policies add up.
  enabled: true
  # Who else may reach the tenant's pods, such as the host's Prometheus, as the rules of a NetworkPolicy.
  ingress: []
  # Who may reach a port that the tenant exposes by a NodePort, a load balancer, an Ingress or a route: by default,
  # anyone. With `[]`, or with `config.sync.networkPolicies.enabled: false`, only `ingress` counts.
  exposed: [{}]
  # What else the tenant's pods and the control plane may reach: by default, public addresses. If the host's pods or
  # nodes have such, as is usual on IPv6, except their ranges. Add a rule for a private address that they need, such as
  # a database, a VolumeSync's store or an OIDC issuer. Helm replaces this list, so repeat what you keep.
  egress:
  - to:
    - ipBlock:
        cidr: 0.0.0.0/0
        except: [0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 168.63.129.16/32, 169.254.0.0/16, 172.16.0.0/12,
          192.0.0.0/24, 192.168.0.0/16, 198.18.0.0/15, 224.0.0.0/3]
    - ipBlock: {cidr: "2000::/3"}
    - ipBlock:
        cidr: "64:ff9b::/96"
        except: ["64:ff9b::a00:0/104", "64:ff9b::6440:0/106", "64:ff9b::a9fe:0/112", "64:ff9b::ac10:0/108",
          "64:ff9b::c0a8:0/112"]
  # Where they may reach port 53, as the peers of a rule. The tenant's DNS asks its node's resolver, and the control plane
  # the host's DNS. The chart can't know their addresses, so the default is any pod that is no tenant's, any address that
  # is not link-local, and the link-local resolvers of the clouds and of NodeLocal DNSCache. Narrow it to yours.
  resolvers:
  - namespaceSelector: {}
    podSelector: {matchExpressions: [{key: podsyncer.dev/cluster, operator: DoesNotExist}]}
  - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
  - ipBlock: {cidr: "::/0", except: ["fe80::/10"]}
  - ipBlock: {cidr: 169.254.169.252/30}
  - ipBlock: {cidr: 169.254.20.10/32}
  - ipBlock: {cidr: 169.254.25.10/32}

# The tenant's quota in the host namespace: see docs/day-two.md#the-quota. To leave room for the chart's pods, an upgrade
# and DNS, the syncer holds the tenant to its number of pods, Services, EndpointSlices, Secrets and ConfigMaps, and the
# ResourceQuota is a little higher.
resourceQuota:
  # If `null`, the limits are generous, and only on objects, node ports, load balancers and storage. `true` chooses strict
  # ones, also on CPU and memory. `false` creates no quota, for an operator who may not, or has their own.
  enabled: null
  # Limits on top of those, such as `{pods: 50, requests.cpu: 8}`. `null` lifts one. CoreDNS and etcd's claim count, and
  # each pod's token counts as a Secret.
  hard: {}
  # With a quota on CPU or memory, gives the chart's pods a PriorityClass by which it leaves them out. If `null`, it
  # follows `syncer.readNodes`, which needs cluster-wide rights too. Without those rights, give
  # `syncer.priorityClassName` and `controlPlane.priorityClassName` a class that is not the host's default and that
  # `config` does not offer to the tenant.
  createPriorityClass: null
  # For containers that state no requests, if the quota would otherwise refuse them. If these would exceed a pod's own
  # `resources`, such containers request zero. podsyncer's helper always does in such a pod, so a LimitRange of your own
  # with a `min` refuses it.
  defaultRequests: {cpu: 10m, memory: 32Mi}
  # For containers that state no limits. They must not exceed a pod's own limit.
  defaultLimits: {}
