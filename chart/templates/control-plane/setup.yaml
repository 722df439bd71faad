{{- /*
What the syncer applies to the virtual cluster. An annotation of the control plane's StatefulSet asks it to, on each install
and upgrade.
*/}}
{{- if not .Values.existingCluster.secretName }}
{{- $metadata := include "podsyncer.metadata" (list . "setup" "setup") }}
{{- $digest := include "podsyncer.setupDigest" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {podsyncer.dev/setup: {{ quote $digest }}}
data: {{- include "podsyncer.setupFiles" . | nindent 2 }}
---
# A Secret, because Secrets may be among the manifests.
apiVersion: v1
kind: Secret
metadata:
  {{- $metadata | nindent 2 }}
  annotations: {podsyncer.dev/setup: {{ quote $digest }}}
data:
  manifests.json: {{ include "podsyncer.manifests" . | b64enc | quote }}
{{- else if .Values.manifests }}
{{- fail "manifests needs the chart's own control plane; with existingCluster, apply them yourself" }}
{{- end }}
