# What --sync-disruption-budgets adds to host.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsyncer-budgets
rules:
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch, delete]
