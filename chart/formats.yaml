# The form of each text value. These are not in values.schema.json, because Helm would answer a mistake with the pattern.
#
#   values    paths, in which * stands for each key or item
#   pattern   what the text must match
#   seconds   for a duration in place of a pattern: the least and the most. It may also be empty
#   mustBe    the same in words, for the error
#   example   a valid text, for the error
- values: [image.digest]
  pattern: '^(sha256:[0-9a-f]{64})?$'
  mustBe: a SHA-256 digest
  example: sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855
- values: [config.name]
  pattern: '^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$'
  mustBe: at most 63 lower-case letters, digits and '-', with a letter or digit at each end
  example: team-a
- values: [config.clusterDomain]
  pattern: '^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$'
  mustBe: a DNS name in lower case
  example: cluster.local
- values: [config.metricsAddress]
  pattern: ':[0-9]+$'
  mustBe: an address with a port
  example: "[::]:8080"
- values: [controlPlane.serviceCIDR]
  pattern: '^([0-9a-fA-F.:]+/[0-9]{1,3}(,[0-9a-fA-F.:]+/[0-9]{1,3})?)?$'
  mustBe: a range of addresses, or two with a comma between
  example: 10.96.0.0/12
- values: [controlPlane.nodePortRange]
  pattern: '^[0-9]{1,5}-[0-9]{1,5}$'
  mustBe: a range of ports
  example: 30000-32767
- values: [controlPlane.url]
  pattern: '^https://[^/ ]+$'
  mustBe: an HTTPS URL with no path and no final slash
  example: https://demo.example.com
- values: [controlPlane.issuers.*]
  pattern: '^https://[^ ,?#$]+$'
  mustBe: an HTTPS URL with no query, fragment, space, comma or dollar sign
  example: https://issuer.example.com/demo
- values: [oidc.issuerURL]
  pattern: '^(https://[^ ?#$@]+)?$'
  mustBe: an HTTPS URL with no user, query, fragment, space or dollar sign
  example: https://login.example.com
- values: [oidc.ca]
  pattern: '^$|-----BEGIN CERTIFICATE-----'
  mustBe: certificates in PEM
  example: a text that begins with -----BEGIN CERTIFICATE-----
- values: [controlPlane.externalEtcd.endpoints.*]
  pattern: '^https?://[^/, ]+:[0-9]+$'
  mustBe: a URL with a port and no path
  example: https://etcd.example.com:2379
- values: [controlPlane.externalEtcd.prefix]
  pattern: '^(/[A-Za-z0-9._-]+)*$'
  mustBe: a path of letters, digits, '.', '_' and '-' that begins with a slash and does not end with one
  example: /tenants/demo
- values: [controlPlane.certificates.lifetime]
  seconds: [300, 315360000]
  mustBe: a duration from 5m to 3650d
  example: 30d
- values: [controlPlane.certificates.extraNames.*]
  pattern: '^[A-Za-z0-9*.:-]+$'
  mustBe: a DNS name or an IP address
  example: api.example.com
- values:
  - controlPlane.etcd.extraArgs.*
  - controlPlane.apiServer.extraArgs.*
  - controlPlane.controllerManager.extraArgs.*
  pattern: '^-'
  mustBe: a flag, with its value after '='
  example: --v=2
- values: [controlPlane.service.loadBalancerSourceRanges.*, syncer.service.loadBalancerSourceRanges.*]
  pattern: '^[0-9a-fA-F.:]+/[0-9]{1,3}$'
  mustBe: a range of addresses
  example: 192.0.2.0/24
- values: [sleep.afterIdle]
  seconds: [1, 315360000]
  mustBe: a duration from 1s to 3650d
  example: 1d12h
# Prometheus reads this one.
- values: [serviceMonitor.interval]
  pattern: '^([0-9]+(ms|s|m|h|d))+$'
  mustBe: a duration
  example: 30s
- values:
  - controlPlane.storage.size
  - controlPlane.etcd.resources.*.*
  - controlPlane.apiServer.resources.*.*
  - controlPlane.controllerManager.resources.*.*
  - syncer.resources.*.*
  - backup.resources.*.*
  - dns.resources.*.*
  - resourceQuota.hard.*
  - resourceQuota.defaultRequests.*
  - resourceQuota.defaultLimits.*
  pattern: '^[0-9]+(\.[0-9]+)?([mkMGTPE]|[KMGTPE]i)?$'
  mustBe: a number, with no unit or one of m, k, M, G, T, Ki, Mi, Gi and Ti
  example: 5Gi
