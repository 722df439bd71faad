{{- if not .Values.existingCluster.secretName }}
# Not from a claim template, which no upgrade could make larger.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "podsyncer.metadata" (list . "control-plane" "etcd") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.controlPlane.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.controlPlane.storage.size | quote }}
{{- end }}
