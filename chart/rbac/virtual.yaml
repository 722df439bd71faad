# What podsyncer needs in the virtual cluster, granted to the user `podsyncer`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsyncer
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, delete]
- apiGroups: [""]
  resources: [pods/binding, serviceaccounts/token]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status, services/status, persistentvolumeclaims/status, persistentvolumes/status, nodes/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps, secrets, namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [persistentvolumes, nodes]
  verbs: [get, list, watch, create, patch, delete]
# For `podsyncer doctor`.
- apiGroups: [""]
  resources: [nodes/proxy]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [get, create, patch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get, create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [get, list, watch, create, patch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# For --sync-disruption-budgets.
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
# For VolumeSyncs. RBAC can't limit a create to one name.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [create]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [volumesyncs.podsyncer.dev]
  verbs: [get, patch]
- apiGroups: [podsyncer.dev]
  resources: [volumesyncs]
  verbs: [get, list]
- apiGroups: [podsyncer.dev]
  resources: [volumesyncs/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podsyncer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podsyncer}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: podsyncer}
