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
  # While the tenant sleeps, the syncer gives its own pods this label.
  selector:
    podsyncer.dev/release: {{ quote .Release.Name }}
    podsyncer.dev/serves-api: "true"
  ports:
  - name: https
    port: 443
    targetPort: 6443
    {{- with .Values.controlPlane.service.nodePort }}
    nodePort: {{ int . }}
    {{- end }}
---
# The StatefulSet's own Service, by which Prometheus finds its pods.
apiVersion: v1
kind: Service
metadata: {{- include "podsyncer.metadata" (append $self "control-plane") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: {{ le (int .Values.controlPlane.replicas) 1 }}
  selector: {{- include "podsyncer.selector" $self | nindent 4 }}
  ports:
  - {name: api-server, port: 6443}
  {{- if not (include "podsyncer.hasExternalEtcd" .) }}
  - {name: etcd-metrics, port: 2381}
  {{- end }}
{{- end }}
