{{- if not .Values.existingCluster.secretName }}
{{- $name := include "podsyncer.name" . }}
{{- $self := list . "control-plane" }}
{{- $replicas := int (.Values.controlPlane.replicas | default 1) }}
{{- $isExternal := include "podsyncer.hasExternalEtcd" . }}
{{- if and (gt $replicas 1) (not $isExternal) }}
{{- fail "controlPlane.replicas above 1 needs controlPlane.externalEtcd.endpoints" }}
{{- end }}
{{- /* The audit files are read only at start. */}}
{{- $annotations := dict "podsyncer.dev/audit" (include "podsyncer.auditFiles" . | sha256sum) }}
{{- if not $isExternal }}
{{- $_ := set $annotations "podsyncer.dev/etcd-quota" (include "podsyncer.etcdQuota" .) }}
{{- end }}
{{- with (.Values.oidc).ca }}
{{- $_ := set $annotations "podsyncer.dev/oidc-ca" . }}
{{- end }}
{{- $servers := list (include (ternary "podsyncer.etcd" "podsyncer.etcdGateway" (not $isExternal)) .) (include "podsyncer.apiServer" .) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "podsyncer.metadata" (append $self "control-plane") | nindent 2 }}
  annotations:
    # What it is scaled to after sleep.
    podsyncer.dev/replicas: {{ quote $replicas }}
    {{- /* Under `helm template` the revision is always 1. */}}
    {{- $inputs := list .Values .Chart.Version | toJson | sha256sum | trunc 5 }}
    podsyncer.dev/setup: {{ printf "%d-%s-%s" .Release.Revision $inputs (include "podsyncer.setupDigest" .) | quote }}
    {{- with (.Values.oidc).scopes }}
    # For `podsyncer connect --oidc`.
    podsyncer.dev/oidc-scopes: {{ join " " . | quote }}
    {{- end }}
spec:
  {{- /*
  Left to its default where possible, or an upgrade or a GitOps tool would wake the tenant. With an outside etcd, it may
  have to come down from 2.
  */}}
  {{- if or (gt $replicas 1) (and $isExternal (not (include "podsyncer.afterIdle" .))) }}
  replicas: {{ $replicas }}
  {{- end }}
  serviceName: {{ $name }}-control-plane
  # Otherwise a pod that a bad flag keeps from starting is not replaced when the flag is corrected.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "podsyncer.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "podsyncer.labels" $self | nindent 8 }}
        podsyncer.dev/serves-api: "true"
      annotations:
        {{- merge $annotations .Values.controlPlane.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "podsyncer.podSettings" (list . .Values.controlPlane) | nindent 6 }}
      {{- if gt $replicas 1 }}
      {{- include "podsyncer.spread" $self | nindent 6 }}
      {{- end }}
      # The clients of an API server that is slow to stop are better served by the next one.
      terminationGracePeriodSeconds: 10
      {{- if semverCompare ">=1.29-0" .Capabilities.KubeVersion.Version }}
      # As sidecars, they stop after the controller manager, and etcd last.
      initContainers:
      {{- range $servers }}
      - restartPolicy: Always
        {{- . | nindent 8 }}
      {{- end }}
      containers:
      {{- else }}
      containers:
      {{- range $servers }}
      - {{ . | indent 8 | trim }}
      {{- end }}
      {{- end }}
      - {{ include "podsyncer.controllerManager" . | indent 8 | trim }}
      volumes:
      {{- if not $isExternal }}
      - name: data
        persistentVolumeClaim: {claimName: {{ $name }}-etcd}
      {{- end }}
      {{- with (.Values.controlPlane.externalEtcd).secretName }}
      - name: external-etcd
        secret: {secretName: {{ quote . }}}
      {{- end }}
      {{- include "podsyncer.items" .Values.controlPlane.volumes | indent 6 }}
      {{- if include "podsyncer.audits" . }}
      - name: audit
        configMap: {name: {{ $name }}-audit}
      {{- end }}
      {{- if (.Values.oidc).ca }}
      # From the pod itself, so that a new CA replaces the pod. The file is read only at start.
      - name: podsyncer-oidc
        downwardAPI:
          items:
          - {path: ca.crt, fieldRef: {fieldPath: "metadata.annotations['podsyncer.dev/oidc-ca']"}}
      {{- end }}
      {{- /* Each container gets only the keys that it uses. */}}
      {{- range $volume, $secrets := dict
        "etcd-pki" (dict
          "authority" (list "etcd-ca.crt")
          "credentials" (list "etcd.crt" "etcd.key"))
        "api-server-pki" (dict
          "authority" (list
            "client-ca.crt" "client-cas.crt" "etcd-ca.crt" "front-proxy-ca.crt" "kubelet-ca.crt" "service-accounts.key" "service-accounts.pub")
          "credentials" (list
            "ca.crt" "serving.crt" "serving.key" "etcd-client.crt" "etcd-client.key" "kubelet-caller.crt" "kubelet-caller.key"
            "front-proxy-client.crt" "front-proxy-client.key" "static-tokens.csv"))
        "controller-manager-pki" (dict
          "authority" (list "client-ca.crt" "client-ca.key" "service-accounts.key")
          "credentials" (list "ca.crt" "controller-manager-token.kubeconfig"))
      }}
      - name: {{ $volume }}
        projected:
          sources:
          {{- range $secret, $files := $secrets }}
          - secret:
              name: {{ $name }}-{{ $secret }}
              items:
              {{- range $files }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
          {{- end }}
      {{- end }}
{{- if gt $replicas 1 }}
---
{{ include "podsyncer.disruptionBudget" $self }}
{{- end }}
{{- else if (.Values.oidc).issuerURL }}
{{- fail "oidc configures the chart's own API server, so it can't be combined with existingCluster" }}
{{- end }}
