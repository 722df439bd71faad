# Lets podsyncer refuse the tenant's writes while etcd is nearly full.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsyncer:store
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [podsyncer-store-full]
  verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podsyncer:store
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "podsyncer:store"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: podsyncer}
