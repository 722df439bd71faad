# Writes the virtual API server's audit log to its container's output. First create the policy:
#
#   kubectl --namespace demo create configmap audit-policy --from-file=policy.yaml=audit-policy.yaml
#
# An API server has one audit policy, so this replaces the chart's. podsyncer's own log of debug sessions then takes
# users' names from admission requests, which a tenant's administrator can switch off.
controlPlane:
  volumes:
  - name: audit-policy
    configMap: {name: audit-policy}
  apiServer:
    extraArgs: [--audit-policy-file=/etc/audit/policy.yaml, --audit-log-path=-]
    volumeMounts:
    - {name: audit-policy, mountPath: /etc/audit, readOnly: true}
