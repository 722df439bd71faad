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
  {{- include "podsyncer.exposure" (list .Values.controlPlane.service "controlPlane.service") | nindent 2 }}
  selector: {{- include "podsyncer.selector" $self | nindent 4 }}
  ports:
  - name: https
    port: 443
    targetPort: 6443
    {{- with .Values.controlPlane.service.nodePort }}
    nodePort: {{ int . }}
    {{- end }}
---
# The syncer's --api-endpoint. What this name resolves to becomes an endpoint, which a cluster IP can't be.
apiVersion: v1
kind: Service
metadata: {{- include "podsyncer.metadata" (append $self "control-plane") | nindent 2 }}
spec:
  clusterIP: None
  # The syncer learns a sole pod's address while that pod starts. Of several, only those that are ready count.
  publishNotReadyAddresses: {{ le (int .Values.controlPlane.replicas) 1 }}
  selector: {{- include "podsyncer.selector" $self | nindent 4 }}
  ports:
  - {name: api-server, port: 6443}
  {{- if not (include "podsyncer.hasExternalEtcd" .) }}
  - {name: etcd-metrics, port: 2381}
  {{- end }}
{{- end }}
