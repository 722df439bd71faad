{{- if not .Values.existingCluster.secretName }}
{{- include "podsyncer.credentials" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "podsyncer.metadata" (list . "control-plane" "authority") | nindent 2 }}
  annotations:
    # It stays with the claim: the tokens and kubeconfigs of that cluster are worthless without it.
    helm.sh/resource-policy: keep
data: {{- toYaml .authority | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "podsyncer.metadata" (list . "control-plane" "credentials") | nindent 2 }}
  annotations: {{- toYaml .issued | nindent 4 }}
data: {{- toYaml .credentials | nindent 2 }}
---
# Alone in its Secret, so that a tenant can be allowed to read just this.
apiVersion: v1
kind: Secret
metadata:
  {{- include "podsyncer.metadata" (list . "tenant" "kubeconfig") | nindent 2 }}
  annotations: {{- pick .issued "podsyncer.dev/expires" | toYaml | nindent 4 }}
data:
  kubeconfig: {{ get .credentials "admin.kubeconfig" }}
{{- end }}
