{{/* What follows from resourceQuota. */}}

{{/* The tenant's limits, as a JSON object. It is empty if the quota is off. */}}
{{- define "podsyncer.limits" -}}
{{- $enabled := .Values.resourceQuota.enabled -}}
{{- $limits := dict -}}
{{- if or $enabled (kindIs "invalid" $enabled) -}}
{{- $limits = .Files.Get (ternary "quotas/default.yaml" "quotas/strict.yaml" (not $enabled)) | fromYaml -}}
{{- range $resource, $limit := .Values.resourceQuota.hard -}}
{{- $_ := set $limits $resource $limit -}}
{{- if kindIs "invalid" $limit }}{{ $_ := unset $limits $resource }}{{ end -}}
{{- end -}}
{{- end -}}
{{ toJson $limits }}
{{- end }}

{{/* Whether the quota is on what containers ask for. Only then must each state requests, and the chart's be left out. */}}
{{- define "podsyncer.limitsContainers" -}}
{{- $isSo := .Values.resourceQuota.enabled -}}
{{- range keys (include "podsyncer.limits" . | fromJson) -}}
{{- $isSo = or $isSo (regexMatch "^(requests\\.|limits\\.)?(cpu|memory|ephemeral-storage)$" .) -}}
{{- end -}}
{{- if $isSo }}true{{ end -}}
{{- end }}

{{/* The counts to which the syncer holds the tenant, as a JSON list for `maxHostObjects`. */}}
{{- define "podsyncer.maxHostObjects" -}}
{{- $counts := list -}}
{{- range $resource, $count := pick (include "podsyncer.limits" . | fromJson) "configmaps" "endpointslices" "pods" "secrets" "services" -}}
{{- with include "podsyncer.count" $count }}{{ $counts = append $counts (printf "%s=%s" $resource .) }}{{ end -}}
{{- end -}}
{{ toJson $counts }}
{{- end }}
