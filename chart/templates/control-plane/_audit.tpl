{{/* The API server tells the syncer who debugs what. Flags do that, so a tenant's administrator can't stop it. */}}

{{/* Empty unless it does. An API server has one audit policy, so an operator's own audit flags switch this off. */}}
{{- define "podsyncer.audits" -}}
{{- if not (or .Values.existingCluster.secretName (regexMatch "(^| )--audit-" (join " " .Values.controlPlane.apiServer.extraArgs))) -}}
true
{{- end -}}
{{- end }}

{{/* sleep.afterIdle. Only audit events show whether a tenant is idle. */}}
{{- define "podsyncer.afterIdle" -}}
{{- with (.Values.sleep).afterIdle -}}
{{- if not (include "podsyncer.audits" $) -}}
{{- fail "sleep.afterIdle needs the chart's own control plane and audit policy, so no existingCluster and no --audit- flags" -}}
{{- end -}}
{{ . }}
{{- end -}}
{{- end }}

{{/* The client certificate is the one for etcd, because a tenant can't get one from that CA. */}}
{{- define "podsyncer.auditFiles" -}}
policy.yaml: |
  apiVersion: audit.k8s.io/v1
  kind: Policy
  omitStages: [RequestReceived]
  rules:
  - level: Request
    verbs: [patch, update]
    resources: [{resources: [pods/ephemeralcontainers]}]
  - level: Metadata
    resources: [{resources: [pods/attach, pods/exec, pods/portforward, nodes/proxy]}]
  {{- /* The rest shows when the tenant was last used. Pods make most calls, so theirs are sent only if sleep depends on it. */}}
  {{- if not (include "podsyncer.afterIdle" .) }}
  - level: None
    userGroups: ["system:serviceaccounts"]
  {{- end }}
  - level: None
    users: [podsyncer, podsyncer-metrics, "system:anonymous", "system:apiserver", "system:kube-controller-manager"]
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*, /metrics*]
  - level: Metadata
kubeconfig: |
  apiVersion: v1
  kind: Config
  clusters:
  - name: syncer
    cluster:
      server: https://{{ include "podsyncer.address" (list . "syncer") }}:{{ include "podsyncer.kubeletPort" . }}/audit
      {{- if include "podsyncer.verifiesSyncer" . }}
      certificate-authority: /pki/kubelet-ca.crt
      {{- else }}
      insecure-skip-tls-verify: true
      {{- end }}
  users:
  - name: api-server
    user: {client-certificate: /pki/etcd-client.crt, client-key: /pki/etcd-client.key}
  contexts:
  - name: audit
    context: {cluster: syncer, user: api-server}
  current-context: audit
{{- end }}
