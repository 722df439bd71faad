{{- if .Values.resourceQuota.enabled }}
{{- $metadata := include "podsyncer.metadata" (list . "tenant" "tenant") }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- $metadata | nindent 2 }}
spec:
  hard: {{- toYaml .Values.resourceQuota.hard | nindent 4 }}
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
