apiVersion: v1
kind: Service
metadata:
  {{- include "podsyncer.metadata" (list . "syncer" "syncer") | nindent 2 }}
  {{- with .Values.syncer.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- include "podsyncer.exposure" (list .Values.syncer.service "syncer.service") | nindent 2 }}
  {{- if and (gt (int .Values.syncer.replicas) 1) (ne .Values.syncer.service.type "LoadBalancer") }}
  # A stream and the news of who opened it must reach the same replica, to make one audit record.
  sessionAffinity: ClientIP
  {{- end }}
  selector: {{- include "podsyncer.selector" (list . "syncer") | nindent 4 }}
  ports:
  - name: kubelet
    port: {{ include "podsyncer.kubeletPort" . }}
    targetPort: kubelet
    {{- with .Values.syncer.service.nodePort }}
    nodePort: {{ int . }}
    {{- end }}
---
# Apart from the other, so that a load balancer in front of that one does not publish the metrics.
apiVersion: v1
kind: Service
metadata: {{- include "podsyncer.metadata" (list . "metrics" "metrics") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "podsyncer.selector" (list . "syncer") | nindent 4 }}
  ports:
  - {name: metrics, port: {{ include "podsyncer.metricsPort" . }}, targetPort: metrics}
