{{- if .Values.resourceQuota.enabled }}
{{- $metadata := include "podsyncer.metadata" (list . "tenant" "tenant") }}
{{- /* The chart's own Services come on top of the tenant's. */}}
{{- $hard := deepCopy .Values.resourceQuota.hard }}
{{- $own := list .Values.syncer.service.type (ternary .Values.controlPlane.service.type "" (not .Values.existingCluster.secretName)) }}
{{- range $key, $types := dict "services.loadbalancers" (list "LoadBalancer") "services.nodeports" (list "LoadBalancer" "NodePort") }}
{{- range $own }}
{{- if and (hasKey $hard $key) (has . $types) }}
{{- $_ := set $hard $key (add1 (get $hard $key)) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- $metadata | nindent 2 }}
spec:
  hard: {{- toYaml $hard | nindent 4 }}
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
