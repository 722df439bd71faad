# Who changed what, and who entered which pod. No object's content is logged.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  resources: [{group: coordination.k8s.io}, {resources: [events]}]
- level: Metadata
  resources: [{resources: [pods/attach, pods/exec, pods/portforward, nodes/proxy]}]
- level: Metadata
  verbs: [create, update, patch, delete, deletecollection]
