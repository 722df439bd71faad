{{- /* What podsyncer needs for config.sync.customResources. This is a template, which the syncer applies. */ -}}
{{- $objects := include "podsyncer.customRules" (list . (splitList " " "get list watch patch") "") | fromJsonArray -}}
{{- $statuses := include "podsyncer.customRules" (list . (list "patch") "/status") | fromJsonArray -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsyncer:custom-resources
rules: {{ concat $objects $statuses | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podsyncer:custom-resources
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podsyncer:custom-resources"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: podsyncer}
