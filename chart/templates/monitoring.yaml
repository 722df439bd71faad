{{- if .Values.serviceMonitor.enabled }}
{{- $metadata := include "podsyncer.metadata" (list . "metrics" "syncer") | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- merge $metadata (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  # The job is `podsyncer` for every release, so one set of rules and one dashboard serve them all.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "podsyncer.selector" (list . "metrics") | nindent 6 }}
  endpoints:
  - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}}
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
