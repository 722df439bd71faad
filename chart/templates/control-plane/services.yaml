{{- if not .Values.existingCluster.secretName }}
{{- $self := list . "control-plane" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "podsyncer.metadata" (append $self "api") | nindent 2 }}
  {{- with .Values.controlPlane.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.controlPlane.service.type }}
  selector: {{- include "podsyncer.selector" $self | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: 6443}
---
# The syncer's --api-endpoint. What this name resolves to becomes an endpoint, which a cluster IP can't be.
apiVersion: v1
kind: Service
metadata: {{- include "podsyncer.metadata" (append $self "control-plane") | nindent 2 }}
spec:
  clusterIP: None
  # The syncer learns a new pod's address while that pod starts.
  publishNotReadyAddresses: true
  selector: {{- include "podsyncer.selector" $self | nindent 4 }}
  ports:
  - {name: https, port: 6443}
{{- end }}
