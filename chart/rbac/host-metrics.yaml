# Optional: with this, `kubectl top` and autoscaling work in the virtual cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsyncer-metrics
rules:
- apiGroups: [metrics.k8s.io]
  resources: [pods]
  verbs: [list]
