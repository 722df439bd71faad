# The part of host.yaml that sync.networkPolicies needs, for a Role that lacks it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsyncer-network-policies
rules:
# Made from the code by `UPDATE_DOCS=1 hack/test generated`.
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch, delete]
# End of the generated part.
