{{- /*
Refuses a namespace that is another tenant's. It then creates the virtual cluster's keys in the cluster, before anything
that mounts them. From then on the syncer renews them. Helm never sees one, so a rendering holds no key and a rollback
brings none back.
*/}}
{{- $hasPlane := not .Values.existingCluster.secretName }}
{{- $name := include "podsyncer.name" . }}
{{- $self := list . "keys" }}
{{- $metadata := include "podsyncer.metadata" (append $self "keys") | fromYaml }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade,pre-rollback" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $first := merge (dict "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook)) $metadata }}
{{- $placement := omit .Values.syncer "affinity" }}
{{- if and (include "podsyncer.priorityClass" .) (not $placement.priorityClassName) }}
{{- $_ := set $placement "priorityClassName" (printf "%s.keys" (include "podsyncer.priorityClass" .)) }}
# The release's own class may not exist yet.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {{- set (omit $first "namespace") "name" $placement.priorityClassName | toYaml | nindent 2 }}
value: 0
---
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $first | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $first | nindent 2 }}
rules:
# To see who else is in the namespace.
- apiGroups: [""]
  resources: [configmaps, persistentvolumeclaims, pods, secrets]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list]
{{- if $hasPlane }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ $name }}-authority, {{ $name }}-credentials, {{ $name }}-kubeconfig]
  verbs: [update]
- apiGroups: [""]
  resources: [services]
  verbs: [get]
# To have the pods take up new keys.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch, delete]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $first | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-keys}
subjects:
- {kind: ServiceAccount, name: {{ $name }}-keys, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- merge (dict "annotations" (merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook)) $metadata | toYaml | nindent 2 }}
spec:
  backoffLimit: 1
  template:
    metadata:
      labels: {{- include "podsyncer.labels" $self | nindent 8 }}
      annotations: {{ toJson .Values.syncer.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}-keys
      {{- include "podsyncer.podSettings" (list . $placement) | nindent 6 }}
      containers:
      - name: keys
        args:
        - keys
        - {{ quote .Release.Name }}
        - --namespace={{ .Release.Namespace }}
        {{- if $hasPlane }}
        - {{ quote $name }}
        - {{ include "podsyncer.keys" . | fromYaml | toJson | quote }}
        {{- else }}
        - --attached={{ include "podsyncer.cluster" . }}
        {{- end }}
        {{- include "podsyncer.ownContainer" (list . .Values.syncer.resources) | nindent 8 }}
