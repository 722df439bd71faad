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
{{- if not .Values.existingCluster.secretName }}
{{- $name := include "podsyncer.name" . }}
{{- $metadata := include "podsyncer.metadata" (list . "metrics" "control-plane") | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- merge $metadata (dict "labels" .Values.serviceMonitor.labels) | toYaml | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "podsyncer.selector" (list . "control-plane") | nindent 6 }}
  endpoints:
  - port: api-server
    interval: {{ .Values.serviceMonitor.interval }}
    scheme: https
    authorization:
      credentials: {name: {{ $name }}-credentials, key: metrics.token}
    tlsConfig:
      serverName: kubernetes
      ca:
        secret: {name: {{ $name }}-credentials, key: ca.crt}
    relabelings:
    - {action: replace, targetLabel: job, replacement: virtual-apiserver-{{ $name }}}
    # These histograms are tens of thousands of series for each tenant. Their sums and counts stay.
    metricRelabelings:
    - {action: drop, sourceLabels: [__name__], regex: .*_bucket}
  - port: etcd-metrics
    interval: {{ .Values.serviceMonitor.interval }}
    relabelings:
    - {action: replace, targetLabel: job, replacement: virtual-store-{{ $name }}}
{{- end }}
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
