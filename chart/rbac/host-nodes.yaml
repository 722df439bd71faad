# Optional: with this, virtual Nodes show the host's labels, taints and capacity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podsyncer-nodes
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
