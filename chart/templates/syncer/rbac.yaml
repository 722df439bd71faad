{{- $name := printf "%s-syncer" (include "podsyncer.name" .) }}
{{- $metadata := include "podsyncer.metadata" (list . "syncer" "syncer") }}
{{- $rules := (.Files.Get "rbac/host.yaml" | fromYaml).rules }}
{{- range $key := list "httpRoutes" "ingresses" "resourceClaims" "volumeSnapshots" }}
{{- if (get ($.Values.config.sync | default dict) $key | default dict).enabled }}
{{- $rules = concat $rules ($.Files.Get (printf "rbac/host-%s.yaml" $key) | fromYaml).rules }}
{{- end }}
{{- end }}
{{- $rules = concat $rules (include "podsyncer.withdrawalRules" (list . $name $rules) | fromJsonArray) }}
{{- $rules = concat $rules (include "podsyncer.customRules" (list . (splitList " " "get list watch create patch delete") "") | fromJsonArray) }}
{{- /* It shows the tenant its quota. */}}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "resourcequotas") "verbs" (list "list" "watch")) }}
{{- /* A namespace's administrator has this right, and so may grant it, only where the host has the API. */}}
{{- if or .Values.syncer.readNodes (.Capabilities.APIVersions.Has "metrics.k8s.io/v1beta1") }}
{{- $rules = concat $rules (.Files.Get "rbac/host-metrics.yaml" | fromYaml).rules }}
{{- end }}
{{- if not .Values.existingCluster.secretName }}
{{- /* It renews the control plane's certificates, reports its backups, and scales it for sleep. */}}
{{- $prefix := include "podsyncer.name" . }}
{{- $keys := list (printf "%s-authority" $prefix) (printf "%s-credentials" $prefix) (printf "%s-kubeconfig" $prefix) }}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $keys "verbs" (list "update")) }}
{{- $rules = append $rules (dict "apiGroups" (list "batch") "resources" (list "cronjobs") "verbs" (list "get")) }}
{{- $sets := dict "apiGroups" (list "apps") "resources" (list "statefulsets") }}
{{- $rules = append $rules (merge (dict "verbs" (list "get" "list" "watch")) $sets) }}
{{- $rules = append $rules (merge (dict "resourceNames" (list (printf "%s-control-plane" $prefix)) "verbs" (list "patch")) $sets) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.syncer.readNodes }}
{{- /* Releases in two namespaces may have one name. */}}
{{- $global := dict "name" (printf "podsyncer:%s:%s" .Release.Namespace .Release.Name) "labels" (fromYaml $metadata).labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $global | nindent 2 }}
rules: {{- (.Files.Get "rbac/host-nodes.yaml" | fromYaml).rules | toYaml | nindent 0 }}
{{- with include "podsyncer.definitions" . | fromJsonArray }}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: {{ toJson . }}, verbs: [get]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- toYaml $global | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $global.name | quote }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
