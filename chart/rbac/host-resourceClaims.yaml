# What sync.resourceClaims adds to host.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsyncer-resource-claims
rules:
# Made from the code by `UPDATE_DOCS=1 hack/test generated`.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get, list, watch, create, patch, delete]
# End of the generated part.
