{{- if include "podsyncer.audits" . }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "podsyncer.metadata" (list . "control-plane" "audit") | nindent 2 }}
data: {{- include "podsyncer.auditFiles" . | nindent 2 }}
{{- end }}
