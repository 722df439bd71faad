{{- /* In each other namespace, a Role for just the objects that the tenant is shown. */}}
{{- $sync := .Values.config.sync | default dict }}
{{- $sources := list }}
{{- range $key, $resource := dict "configMaps" "configmaps" "secrets" "secrets" "services" "services" }}
{{- range get ($sync.fromHost | default dict) $key | default list }}
{{- $sources = append $sources (list "" $resource .from) }}
{{- end }}
{{- end }}
{{- /* A Gateway works without being read, so this needs no more rights than the operator is known to have. */}}
{{- if and ($sync.httpRoutes).enabled .Values.syncer.readNodes }}
{{- range $sync.httpRoutes.gateways }}
{{- $sources = append $sources (list "gateway.networking.k8s.io" "gateways" .) }}
{{- end }}
{{- end }}
{{- $rules := dict }}
{{- range $sources }}
{{- $parts := splitList "/" (last .) }}
{{- if eq (len $parts) 2 }}
{{- $rule := dict "apiGroups" (list (first .)) "resources" (list (index . 1)) "resourceNames" (rest $parts) "verbs" (list "get" "list" "watch") }}
{{- $its := append (get $rules (first $parts) | default list) $rule }}
{{- /* A policy must name the addresses of a Service that has no selector, and its slices can have any name. */}}
{{- if eq (index . 1) "services" }}
{{- $its = append $its (dict "apiGroups" (list "discovery.k8s.io") "resources" (list "endpointslices") "verbs" (list "list" "watch")) | uniq }}
{{- end }}
{{- $_ := set $rules (first $parts) $its }}
{{- end }}
{{- end }}
{{- range $namespace, $its := $rules }}
{{- $labels := (include "podsyncer.metadata" (list $ "syncer" "syncer") | fromYaml).labels }}
{{- $metadata := dict "name" (printf "podsyncer:%s:%s" $.Release.Namespace $.Release.Name) "namespace" $namespace "labels" $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $its | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $metadata.name }}}
subjects:
- {kind: ServiceAccount, name: {{ include "podsyncer.name" $ }}-syncer, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
