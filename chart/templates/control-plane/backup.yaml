{{- if and (.Values.backup).schedule (not .Values.existingCluster.secretName) }}
{{- $name := include "podsyncer.name" . }}
{{- $self := list . "backup" }}
{{- $metadata := include "podsyncer.metadata" (append $self "backup") }}
{{- /* Only an explicit false leaves data out of a backup. A missing value must not. */}}
{{- $hasVolumes := ne (toString .Values.backup.includeVolumes) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
- apiGroups: [""]
  resources: [configmaps, pods, secrets]
  verbs: [get, list]
# To run etcd alone while the tenant sleeps.
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
- apiGroups: [""]
  resources: [pods]
  resourceNames: [{{ $name }}-maintenance]
  verbs: [delete]
- apiGroups: [""]
  resources: [pods/portforward]
  verbs: [get, create]
- apiGroups: [apps]
  resources: [deployments, statefulsets]
  verbs: [get, list]
{{- if $hasVolumes }}
# To read each claim in a pod of its own, or in the pod that has it.
- apiGroups: [""]
  resources: [events, persistentvolumeclaims]
  verbs: [get, list]
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [get, create]
- apiGroups: [""]
  resources: [pods/ephemeralcontainers]
  verbs: [patch]
{{- end }}
{{- if .Values.backup.sleep }}
- apiGroups: [apps]
  resources: [statefulsets]
  resourceNames: [{{ $name }}-control-plane]
  verbs: [patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-backup}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-backup, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- $metadata | nindent 2 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 2
      # Large volumes take hours. A Job that hangs would keep all later ones from starting.
      activeDeadlineSeconds: 82800
      template:
        metadata:
          labels: {{- include "podsyncer.labels" $self | nindent 12 }}
          annotations: {{ toJson .Values.syncer.podAnnotations }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}-backup
          {{- include "podsyncer.podSettings" (list . (omit .Values.syncer "affinity")) | nindent 10 }}
          containers:
          - name: backup
            args:
            - backup
            - {{ quote .Release.Name }}
            - --namespace={{ .Release.Namespace }}
            - --restic
            - --keep={{ int (dig "keep" 14 .Values.backup) }}
            {{- if not $hasVolumes }}
            - --no-volumes
            {{- end }}
            {{- if .Values.backup.sleep }}
            - --sleep
            {{- end }}
            {{- include "podsyncer.ownContainer" (list . .Values.backup.resources) | nindent 12 }}
            envFrom:
            - secretRef: {name: {{ required "backup.secretName must name a Secret with RESTIC_REPOSITORY and RESTIC_PASSWORD" .Values.backup.secretName | quote }}}
            volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- include "podsyncer.items" .Values.backup.volumeMounts | indent 12 }}
          volumes:
          - {name: tmp, emptyDir: {}}
          {{- include "podsyncer.items" .Values.backup.volumes | indent 10 }}
{{- end }}
