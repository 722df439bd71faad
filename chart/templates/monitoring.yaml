{{- if .Values.serviceMonitor.enabled }}
{{- $metadata := include "podsyncer.metadata" (list . "metrics" "syncer") | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- merge $metadata (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "podsyncer.selector" (list . "metrics") | nindent 6 }}
  endpoints:
  - port: metrics
    interval: {{ .Values.serviceMonitor.interval }}
    # The alerts find syncers by this prefix, and tell tenants apart by job and namespace.
    relabelings:
    - {action: replace, targetLabel: job, replacement: podsyncer-{{ include "podsyncer.name" . }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $metadata := include "podsyncer.metadata" (list . "metrics" "syncer") | fromYaml }}
{{- $groups := (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- merge $metadata (dict "labels" .Values.prometheusRule.labels) | toYaml | nindent 2 }}
spec:
  groups: {{- $groups | default list | toYaml | nindent 4 }}
{{- end }}
