{{- if not (or .Values.existingCluster.secretName (include "podsyncer.hasExternalEtcd" .)) }}
# Not a flag, so that the syncer can extend it without changing an object of the chart's.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "podsyncer.metadata" (list . "control-plane" "control-plane-quota") | nindent 2 }}
data:
  ETCD_QUOTA_BACKEND_BYTES: {{ include "podsyncer.etcdQuota" . | quote }}
  {{- if not (contains "snapshot-catchup-entries" (join " " .Values.controlPlane.etcd.extraArgs)) }}
  # By default etcd keeps 5,000 more writes in memory, for followers. Before 3.6 it ignores this, and refuses the flag.
  ETCD_SNAPSHOT_CATCHUP_ENTRIES: "10"
  {{- end }}
{{- end }}
