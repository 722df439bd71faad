# Lets podsyncer show the tenant its quota on the host.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "podsyncer:quota", namespace: kube-system}
rules:
- apiGroups: [""]
  resources: [resourcequotas]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [resourcequotas/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "podsyncer:quota", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "podsyncer:quota"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: podsyncer}
