apiVersion: v2
name: podsyncer
description: A virtual Kubernetes cluster whose pods run in one namespace of this one
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
keywords: [multi-tenancy, virtual-cluster]
annotations:
  licenses: Apache-2.0
