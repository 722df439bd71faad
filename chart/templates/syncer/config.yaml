apiVersion: v1
kind: ConfigMap
metadata: {{- include "podsyncer.metadata" (list . "syncer" "syncer") | nindent 2 }}
data:
  podsyncer.yaml: | {{- include "podsyncer.config" . | nindent 4 }}
