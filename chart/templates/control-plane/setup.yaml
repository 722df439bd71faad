{{- /*
Applies the syncer's RBAC and CoreDNS to the virtual cluster, on each install and upgrade. As a hook it would wait,
under --wait, for a syncer that waits for it. As an init container it would let a tenant's broken admission webhook
keep the API server or the syncer from starting.
*/}}
{{- if not .Values.existingCluster.secretName }}
{{- $name := include "podsyncer.name" . }}
{{- $self := list . "setup" }}
{{- $metadata := include "podsyncer.metadata" (append $self "setup") }}
{{- $plane := .Values.controlPlane }}
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data:
  # kubectl applies them by name, and these are in the order of need.
  1-quota.yaml: | {{- .Files.Get "virtual/quota.yaml" | trim | nindent 4 }}
  1-syncer.yaml: | {{- .Files.Get "rbac/virtual.yaml" | trim | nindent 4 }}
  2-store.yaml: | {{- .Files.Get "virtual/store.yaml" | trim | nindent 4 }}
  2-users.yaml: | {{- tpl (.Files.Get "virtual/users.yaml") . | trim | nindent 4 }}
  {{- if (.Values.config.sync).customResources }}
  2-custom.yaml: | {{- tpl (.Files.Get "virtual/custom.yaml") . | trim | nindent 4 }}
  {{- end }}
  {{- if .Values.dns.enabled }}
  3-dns.yaml: | {{- tpl (.Files.Get "virtual/dns.yaml") . | trim | nindent 4 }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
- apiGroups: [apps]
  resources: [statefulsets]
  resourceNames: [{{ $name }}-control-plane]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-setup}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-setup, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
{{- /* A Job can't be changed, and under `helm template` the revision is always 1. */}}
{{- $inputs := list .Values .Chart.Version | toJson | sha256sum | trunc 5 }}
metadata: {{- include "podsyncer.metadata" (append $self (printf "setup-%d-%s" .Release.Revision $inputs)) | nindent 2 }}
  # Flux does real upgrades, and its drift correction would make the Job again once that has expired.
  annotations: {helm.toolkit.fluxcd.io/driftDetection: disabled}
spec:
  backoffLimit: 20
  {{- /* A GitOps tool would make a deleted Job again, and so wake the tenant. `helm template` is no upgrade. */}}
  {{- if and .Release.IsUpgrade (not (include "podsyncer.afterIdle" .)) }}
  # Helm deletes the last revision's Job, but not that of an upgrade that failed.
  ttlSecondsAfterFinished: 86400
  {{- end }}
  template:
    metadata:
      labels: {{- include "podsyncer.labels" $self | nindent 8 }}
    spec:
      restartPolicy: OnFailure
      serviceAccountName: {{ $name }}-setup
      {{- include "podsyncer.podSettings" (list . (omit $plane "affinity")) | nindent 6 }}
      initContainers:
      # kubectl does not retry a refused connection, and a kubelet's retries soon come minutes apart.
      - name: wait
        command: [kubectl, rollout, status, statefulset/{{ $name }}-control-plane]
        {{- include "podsyncer.planeContainer" (list . $plane.setup "") | nindent 8 }}
      containers:
      - name: apply
        command:
        - kubectl
        - apply
        - --kubeconfig=/credentials/kubeconfig
        - --server-side
        - --force-conflicts
        - --field-manager=podsyncer-setup
        - --filename=/manifests
        {{- include "podsyncer.planeContainer" (list . $plane.setup "") | nindent 8 }}
        volumeMounts:
        - {name: credentials, mountPath: /credentials, readOnly: true}
        - {name: manifests, mountPath: /manifests, readOnly: true}
      volumes:
      - name: credentials
        secret:
          secretName: {{ $name }}-credentials
          items: [{key: setup-token.kubeconfig, path: kubeconfig}]
      - name: manifests
        configMap: {name: {{ $name }}-setup}
{{- end }}
