# What sync.volumeSnapshots adds to host.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podsyncer-snapshots
rules:
# Made from the code by `UPDATE_DOCS=1 hack/test generated`.
- apiGroups: [snapshot.storage.k8s.io]
  resources: [volumesnapshots]
  verbs: [get, list, watch, create, patch, delete]
# End of the generated part.
