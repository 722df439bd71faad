{{- if not (or .Values.existingCluster.secretName (include "podsyncer.hasExternalEtcd" .)) }}
# Not from a claim template, which no upgrade could make larger.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "podsyncer.metadata" (list . "control-plane" "etcd") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    # By this, `podsyncer delete --delete-claims` finds the tenant's claims when the release is gone.
    podsyncer.dev/cluster-name: {{ include "podsyncer.cluster" . | quote }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.controlPlane.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.controlPlane.storage.size | quote }}
{{- end }}
