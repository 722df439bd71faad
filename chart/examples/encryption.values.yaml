# Encrypts the tenant's Secrets in etcd, and so in backups. First create the configuration, with a key of your own:
#
#   sed "s|KEY|$(head -c 32 /dev/urandom | base64)|" encryption-config.yaml > config.yaml
#   kubectl --namespace demo create secret generic encryption --from-file=config.yaml
#
# No backup holds that key, so keep config.yaml somewhere safe.
controlPlane:
  volumes:
  - name: encryption
    secret: {secretName: encryption}
  apiServer:
    extraArgs: [--encryption-provider-config=/etc/encryption/config.yaml]
    volumeMounts:
    - {name: encryption, mountPath: /etc/encryption, readOnly: true}
