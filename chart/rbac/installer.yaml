# What the role `admin` lacks to install a tenant: RBAC lets nobody give the syncer a right that they don't have.
# Bind both in the tenant's host namespace; see docs/install.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsyncer-installer
rules:
- apiGroups: [""]
  resources: [pods/ephemeralcontainers, pods/resize, pods/status]
  verbs: [patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, patch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [metrics.k8s.io]
  resources: [pods]
  verbs: [list]
