# What sync.httpRoutes adds to host.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsyncer-routes
rules:
# Made from the code by `UPDATE_DOCS=1 hack/test generated`.
- apiGroups: [gateway.networking.k8s.io]
  resources: [grpcroutes, httproutes]
  verbs: [get, list, watch, create, patch, delete]
# End of the generated part.
