apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - secretbox:
      keys: [{name: first, secret: "KEY"}]
  # Reads the Secrets that were written before.
  - identity: {}
