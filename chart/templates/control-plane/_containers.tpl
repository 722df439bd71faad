{{/* The control plane's three containers. */}}

{{- define "podsyncer.serviceCIDR" -}}
{{- $range := .Values.controlPlane.serviceCIDR -}}
{{- if and (not $range) (.Capabilities.APIVersions.Has "networking.k8s.io/v1/ServiceCIDR") -}}
{{- $range = lookup "networking.k8s.io/v1" "ServiceCIDR" "" "kubernetes" | dig "spec" "cidrs" list | join "," -}}
{{- end -}}
{{ required "set controlPlane.serviceCIDR to the host's --service-cluster-ip-range; it can be read only from a live host of 1.33 or later" $range }}
{{- end }}

{{/* Takes the root, a component's values and the capability that it keeps. */}}
{{- define "podsyncer.planeContainer" -}}
{{- $values := index . 1 -}}
image: {{ $values.image | quote }}
{{- with $values.extraArgs }}
args: {{ toJson . }}
{{- end }}
resources: {{ include "podsyncer.resources" (list (first .) $values.resources) }}
securityContext: {{- include "podsyncer.containerSecurity" (index . 2) | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/*
Takes a component's values, its GOMAXPROCS, and further variables of the chart's. Go collects garbage sooner than by
default, and does not size itself for all the cores of a large node. A variable in the values replaces either setting.
*/}}
{{- define "podsyncer.env" -}}
{{- $env := concat (slice . 2) ((first .).env | default list) -}}
{{- $names := dict -}}
{{- range $env }}{{ $_ := set $names .name true }}{{ end -}}
{{- range $name, $value := dict "GOGC" 30 "GOMAXPROCS" (index . 1) -}}
{{- if not (hasKey $names $name) }}{{ $env = append $env (dict "name" $name "value" (toString $value)) }}{{ end -}}
{{- end }}
env: {{ toJson $env }}
{{- end }}

{{/* Empty unless the data is in an etcd outside the release. */}}
{{- define "podsyncer.hasExternalEtcd" -}}
{{- if (.Values.controlPlane.externalEtcd).endpoints }}true{{ end -}}
{{- end }}

{{/* The way into an outside etcd for `podsyncer backup` and `restore`, which can only forward a pod's port. */}}
{{- define "podsyncer.etcdGateway" -}}
name: etcd
command:
- etcd
- gateway
- start
- --listen-addr=127.0.0.1:2379
- {{ printf "--endpoints=%s" (first .Values.controlPlane.externalEtcd.endpoints) | quote }}
# By default, one failed dial closes the way for up to a minute.
- --retry-delay=1s
{{ include "podsyncer.planeContainer" (list . (set (pick .Values.controlPlane.etcd "image") "resources" .Values.syncer.resources) "") }}
{{- end }}

{{/*
Loopback keeps the tenant's pods out, and a CA of its own whatever a tenant can make its API server call or sign.
The one open port serves only health and metrics.
*/}}
{{- define "podsyncer.etcd" -}}
{{- /* Running out of space is no reason to restart. */ -}}
{{- $health := dict "path" "/health?exclude=NOSPACE&serializable=true" "port" 2381 -}}
{{- $values := include "podsyncer.etcdValues" . | fromJson -}}
{{- $quota := printf "%s-control-plane-quota" (include "podsyncer.name" .) -}}
name: etcd
command:
- etcd
- --name=default
- --data-dir=/var/lib/etcd/data
- --listen-client-urls=https://127.0.0.1:2379
- --advertise-client-urls=https://127.0.0.1:2379
- --listen-peer-urls=https://127.0.0.1:2380
- --initial-advertise-peer-urls=https://127.0.0.1:2380
- --initial-cluster=default=https://127.0.0.1:2380
- --client-cert-auth=true
- --trusted-ca-file=/pki/etcd-ca.crt
- --cert-file=/pki/etcd.crt
- --key-file=/pki/etcd.key
- --peer-client-cert-auth=true
- --peer-trusted-ca-file=/pki/etcd-ca.crt
- --peer-cert-file=/pki/etcd.crt
- --peer-key-file=/pki/etcd.key
- --listen-metrics-urls=http://0.0.0.0:2381
# etcd keeps the writes since its last snapshot in memory, reads them all at a start, and counts them but not their bytes.
- --snapshot-count=100
# Even a single member waits for an election when it starts. This is the least that etcd allows.
- --election-timeout=500
{{ include "podsyncer.planeContainer" (list . $values "") }}
{{- include "podsyncer.env" (list $values 2) }}
envFrom:
- configMapRef: {name: {{ $quota }}}
# The syncer makes this one if the data leaves no room to delete objects.
- configMapRef: {name: {{ $quota }}-{{ include "podsyncer.etcdQuota" . }}, optional: true}
{{- /* The API server would not start until a startup probe had passed. */}}
readinessProbe: {{- include "podsyncer.liveness" $health | nindent 2 }}
livenessProbe: {{- include "podsyncer.liveness" $health | nindent 2 }}
  initialDelaySeconds: 220
volumeMounts:
- {name: data, mountPath: /var/lib/etcd}
- {name: etcd-pki, mountPath: /pki, readOnly: true}
{{- include "podsyncer.items" .Values.controlPlane.etcd.volumeMounts }}
{{- end }}

{{- define "podsyncer.apiServer" -}}
name: kube-apiserver
command:
- kube-apiserver
- --advertise-address=$(POD_IP)
- --secure-port=6443
{{- if include "podsyncer.hasExternalEtcd" . }}
{{- $etcd := .Values.controlPlane.externalEtcd }}
- --etcd-servers={{ join "," $etcd.endpoints }}
- --etcd-prefix={{ $etcd.prefix | default (printf "/podsyncer/%s/%s" .Release.Namespace .Release.Name) }}
{{- if $etcd.secretName }}
- --etcd-cafile=/external-etcd/ca.crt
- --etcd-certfile=/external-etcd/tls.crt
- --etcd-keyfile=/external-etcd/tls.key
{{- end }}
{{- else }}
- --etcd-servers=https://127.0.0.1:2379
- --etcd-cafile=/pki/etcd-ca.crt
- --etcd-certfile=/pki/etcd-client.crt
- --etcd-keyfile=/pki/etcd-client.key
{{- end }}
- --service-cluster-ip-range={{ include "podsyncer.serviceCIDR" . }}
- --service-node-port-range={{ .Values.controlPlane.nodePortRange }}
- --authorization-mode=RBAC
- --profiling=false
# Otherwise it waits a minute for open watches and streams when it stops.
- --shutdown-watch-termination-grace-period=1s
- --shutdown-send-retry-after=true
# The syncer decides what may run, by config.podSecurity.
- --allow-privileged=true
- --client-ca-file=/pki/client-cas.crt
{{- include "podsyncer.oidcFlags" . }}
- --token-auth-file=/pki/static-tokens.csv
- --tls-cert-file=/pki/serving.crt
- --tls-private-key-file=/pki/serving.key
- --kubelet-client-certificate=/pki/kubelet-caller.crt
- --kubelet-client-key=/pki/kubelet-caller.key
{{- if include "podsyncer.verifiesSyncer" . }}
- --kubelet-certificate-authority=/pki/kubelet-ca.crt
{{- end }}
{{- /* The first one signs. Tokens from the others stay valid. */}}
{{- $own := printf "https://kubernetes.default.svc.%s" (include "podsyncer.clusterDomain" .) }}
{{- $issuers := append (.Values.controlPlane.issuers | default list) $own | uniq }}
{{- range $issuers }}
- {{ printf "--service-account-issuer=%s" . | quote }}
{{- end }}
- {{ printf "--service-account-jwks-uri=%s/openid/v1/jwks" (first $issuers | trimSuffix "/") | quote }}
- --service-account-key-file=/pki/service-accounts.pub
- --service-account-signing-key-file=/pki/service-accounts.key
- --proxy-client-cert-file=/pki/front-proxy-client.crt
- --proxy-client-key-file=/pki/front-proxy-client.key
- --requestheader-client-ca-file=/pki/front-proxy-ca.crt
- --requestheader-allowed-names=front-proxy-client
- --requestheader-username-headers=X-Remote-User
- --requestheader-group-headers=X-Remote-Group
- --requestheader-extra-headers-prefix=X-Remote-Extra-
{{- if include "podsyncer.audits" . }}
- --audit-policy-file=/audit/policy.yaml
- --audit-webhook-config-file=/audit/kubeconfig
- --audit-webhook-batch-max-wait=1s
- --audit-webhook-initial-backoff=1s
# The syncer takes at most 1 MiB in a request.
- --audit-webhook-truncate-enabled=true
- --audit-webhook-truncate-max-batch-size=1000000
- --audit-webhook-truncate-max-event-size=250000
{{- end }}
{{ include "podsyncer.planeContainer" (list . .Values.controlPlane.apiServer "NET_BIND_SERVICE") }}
{{- include "podsyncer.env" (list .Values.controlPlane.apiServer 4 (fromYaml "{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}")) }}
ports:
- {name: https, containerPort: 6443}
{{- $ready := dict "path" "/readyz" "port" 6443 "scheme" "HTTPS" }}
startupProbe: {{- include "podsyncer.startup" $ready | nindent 2 }}
readinessProbe:
  httpGet: {{ toJson $ready }}
  periodSeconds: 3
  timeoutSeconds: 10
  failureThreshold: 5
livenessProbe: {{- include "podsyncer.liveness" (dict "path" "/livez?exclude=etcd" "port" 6443 "scheme" "HTTPS") | nindent 2 }}
volumeMounts:
- {name: api-server-pki, mountPath: /pki, readOnly: true}
{{- if include "podsyncer.audits" . }}
- {name: audit, mountPath: /audit, readOnly: true}
{{- end }}
{{- if (.Values.oidc).ca }}
- {name: podsyncer-oidc, mountPath: /oidc, readOnly: true}
{{- end }}
{{- if (.Values.controlPlane.externalEtcd).secretName }}
- {name: external-etcd, mountPath: /external-etcd, readOnly: true}
{{- end }}
{{- include "podsyncer.items" .Values.controlPlane.apiServer.volumeMounts }}
{{- end }}

{{- define "podsyncer.controllerManager" -}}
name: kube-controller-manager
command:
- kube-controller-manager
- --kubeconfig=/pki/controller-manager-token.kubeconfig
- --use-service-account-credentials=true
# At the default of 30, it takes seconds to get its controllers their tokens. The steady rate stays at 20 calls a second.
- --kube-api-burst=200
- --leader-elect={{ include "podsyncer.hasExternalEtcd" . | default "false" }}
- --profiling=false
# Those that manage real machines and volumes are off.
- --controllers=*,-nodeipam,-nodelifecycle,-persistentvolume-binder,-attachdetach,-persistentvolume-expander,-ttl,-taint-eviction-controller
- --root-ca-file=/pki/ca.crt
- --service-account-private-key-file=/pki/service-accounts.key
- --cluster-signing-cert-file=/pki/client-ca.crt
- --cluster-signing-key-file=/pki/client-ca.key
{{ include "podsyncer.planeContainer" (list . .Values.controlPlane.controllerManager "") }}
{{- include "podsyncer.env" (list .Values.controlPlane.controllerManager 2) }}
livenessProbe: {{- include "podsyncer.liveness" (dict "path" "/healthz" "port" 10257 "scheme" "HTTPS") | nindent 2 }}
volumeMounts:
- {name: controller-manager-pki, mountPath: /pki, readOnly: true}
{{- include "podsyncer.items" .Values.controlPlane.controllerManager.volumeMounts }}
{{- end }}
