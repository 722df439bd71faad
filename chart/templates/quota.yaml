{{- $hard := include "podsyncer.limits" . | fromJson }}
{{- if or $hard .Values.resourceQuota.enabled }}
{{- $metadata := include "podsyncer.metadata" (list . "tenant" "tenant") }}

{{- /* The chart's own Services and Ingress come on top of the tenant's. */}}
{{- $tenantsOwn := deepCopy $hard }}
{{- $own := list .Values.syncer.service.type (ternary .Values.controlPlane.service.type "" (not .Values.existingCluster.secretName)) }}
{{- range $key, $types := dict "services.loadbalancers" (list "LoadBalancer") "services.nodeports" (list "LoadBalancer" "NodePort") }}
{{- range $own }}
{{- if and (hasKey $hard $key) (has . $types) }}
{{- $_ := set $hard $key (add1 (get $hard $key)) }}
{{- end }}
{{- end }}
{{- end }}
{{- $ingresses := "count/ingresses.networking.k8s.io" }}
{{- if and .Values.controlPlane.ingress.enabled (include "podsyncer.count" (get $hard $ingresses)) }}
{{- $_ := set $hard $ingresses (include "podsyncer.count" (get $hard $ingresses) | atoi | add1) }}
{{- end }}
{{- /* Where the tenant may have none, `podsyncer list` must not take those for a full quota. */}}
{{- $forbidden := list }}
{{- range $key, $limit := $tenantsOwn }}
{{- if and (eq (toString $limit) "0") (ne (toString (get $hard $key)) "0") }}
{{- $forbidden = append $forbidden $key }}
{{- end }}
{{- end }}

{{- /* The syncer holds the tenant to these counts. The rest is room for DNS, the chart, and Helm's record of each revision. */}}
{{- range $key, $room := dict "configmaps" 15 "pods" 25 "secrets" 50 "services" 15 }}
{{- with include "podsyncer.count" (get $hard $key) }}
{{- $_ := set $hard $key (add (atoi .) $room) }}
{{- end }}
{{- end }}
{{- /* The host makes slices of its own, also for the control plane, so only the syncer counts these. */}}
{{- $_ := unset $hard "endpointslices" }}

{{- /* The chart's pods are told from the tenant's by a priority class that the tenant can't get. */}}
{{- $config := .Values.config }}
{{- $tenants := concat (list $config.priorityClass) (values ($config.priorityClassMap | default dict)) (toStrings ($config.allowPriorityClasses | default list)) }}
{{- $classes := list .Values.syncer.priorityClassName .Values.controlPlane.priorityClassName }}
{{- with include "podsyncer.priorityClass" . }}
{{- $classes = concat $classes (list . (printf "%s.keys" .)) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- dict "name" . "labels" (fromYaml $metadata).labels | toYaml | nindent 2 }}
description: Keeps a virtual cluster's own pods out of its tenant's quota.
value: 0
---
{{- end }}
{{- $exempt := list }}
{{- range $classes | compact | uniq }}
{{- if not (has . $tenants) }}{{ $exempt = append $exempt . }}{{ end }}
{{- end }}
{{- $ofPods := dict }}
{{- range $key, $limit := ternary $hard dict (not (empty $exempt)) }}
{{- if regexMatch "^((count/)?pods|(requests\\.|limits\\.)?(cpu|memory))$" $key }}
{{- $_ := set $ofPods $key $limit }}
{{- end }}
{{- end }}
{{- with $ofPods }}
{{- range keys . }}{{ $_ := unset $hard . }}{{ end }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "podsyncer.metadata" (list $ "tenant" "tenant-pods") | nindent 2 }}
spec:
  hard: {{- toYaml . | nindent 4 }}
  scopeSelector:
    matchExpressions:
    - {scopeName: PriorityClass, operator: NotIn, values: {{ toJson $exempt }}}
---
{{- end }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- $metadata | nindent 2 }}
  {{- with $forbidden }}
  annotations: {podsyncer.dev/forbidden: {{ join "," . | quote }}}
  {{- end }}
spec:
  hard: {{- toYaml $hard | nindent 4 }}
{{- if or (include "podsyncer.limitsContainers" .) .Values.resourceQuota.defaultLimits }}
---
apiVersion: v1
kind: LimitRange
metadata: {{- $metadata | nindent 2 }}
spec:
  limits:
  - type: Container
    {{- with .Values.resourceQuota.defaultRequests }}
    defaultRequest: {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with .Values.resourceQuota.defaultLimits }}
    default: {{- toYaml . | nindent 6 }}
    {{- end }}
{{- end }}
{{- end }}
