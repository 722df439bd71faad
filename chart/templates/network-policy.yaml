{{- if .Values.networkPolicy.enabled }}
{{- $hasPlane := not .Values.existingCluster.secretName }}
{{- $tenant := dict "matchLabels" (dict "podsyncer.dev/cluster" (include "podsyncer.cluster" .)) | toJson }}
{{- $plane := dict "matchLabels" (include "podsyncer.selector" (list . "control-plane") | fromYaml) | toJson }}
{{- $syncer := dict "matchLabels" (include "podsyncer.selector" (list . "syncer") | fromYaml) | toJson }}
{{- /* Any pod that is no tenant's. */}}
{{- $others := "[{namespaceSelector: {}, podSelector: {matchExpressions: [{key: podsyncer.dev/cluster, operator: DoesNotExist}]}}]" }}
{{- $dns := include "podsyncer.dnsRule" . }}
{{- /* Policies add up, so rules from here would cancel a tenant's own. If those are synced, the syncer writes all rules. */}}
{{- if include "podsyncer.syncsPolicies" . }}
{{- $earlier := lookup "networking.k8s.io/v1" "NetworkPolicy" .Release.Namespace (printf "%s-tenant" (include "podsyncer.name" .)) }}
{{- if ($earlier.spec).egress }}
# The rules that this upgrade removes. The syncer takes this copy for its own, and deletes it once its policies stand.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: podsyncer-{{ include "podsyncer.cluster" . }}.handover
  namespace: {{ quote .Release.Namespace }}
  labels: {{ (fromJson $tenant).matchLabels | toJson }}
  annotations: {helm.sh/hook: pre-upgrade}
spec: {{ toJson $earlier.spec }}
{{- end }}
{{- else }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podsyncer.metadata" (list . "tenant" "tenant") | nindent 2 }}
spec:
  podSelector: {{ $tenant }}
  policyTypes: [Ingress, Egress]
  ingress:
  - from:
    - podSelector: {{ $tenant }}
    {{- if $hasPlane }}
    # For the tenant's webhooks and extension API servers.
    - podSelector: {{ $plane }}
    {{- end }}
  {{- range .Values.networkPolicy.ingress }}
  - {{ toJson . }}
  {{- end }}
  egress:
  - to: [{podSelector: {{ $tenant }}}]
  - {{ $dns }}
  {{- if $hasPlane }}
  - to: [{podSelector: {{ $plane }}}]
    ports: [{port: 6443}]
  {{- end }}
  {{- range .Values.networkPolicy.egress }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podsyncer.metadata" (list . "syncer" "syncer") | nindent 2 }}
spec:
  podSelector: {{ $syncer }}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: {{ include "podsyncer.kubeletPort" . }}}]
    {{- if $hasPlane }}
    from: [{podSelector: {{ $plane }}}]
  # The API's requests, while the tenant sleeps.
  - ports: [{port: 6443}]
    {{- end }}
  - ports: [{port: {{ include "podsyncer.metricsPort" . }}}]
    from: {{ $others }}
{{- if $hasPlane }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "podsyncer.metadata" (list . "control-plane" "control-plane") | nindent 2 }}
spec:
  podSelector: {{ $plane }}
  policyTypes: [Ingress, Egress]
  ingress:
  - ports: [{port: 6443}]
  - ports: [{port: 2381}]
    from: {{ $others }}
  # A tenant can aim a webhook anywhere, so its API server may reach little more than its pods may.
  egress:
  - to: [{podSelector: {{ $tenant }}}]
  - {{ $dns }}
  # It finds the syncer by name, and a policy goes by the port on which the host's DNS pods listen, which need not be 53.
  - to:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}, matchExpressions: [{key: podsyncer.dev/cluster, operator: DoesNotExist}]}
  - to: [{podSelector: {{ $syncer }}}]
    ports: [{port: {{ include "podsyncer.kubeletPort" . }}}]
  {{- with (.Values.controlPlane.externalEtcd).endpoints }}
  - to: {{ $.Values.controlPlane.externalEtcd.peers | default list | toJson }}
    ports:
    {{- range . }}
    - port: {{ regexFind ":[0-9]+/?$" . | trimAll ":/" | default 443 }}
    {{- end }}
  {{- end }}
  {{- range concat (.Values.networkPolicy.egress | default list) ((.Values.oidc).egress | default list) }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
