# The tenant's limits with resourceQuota.enabled=true.
pods: 100
configmaps: 500
secrets: 1000
services: 200
endpointslices: 1000
services.loadbalancers: 0
services.nodeports: 0
requests.cpu: 8
requests.memory: 16Gi
requests.storage: 100Gi
requests.ephemeral-storage: 100Gi
