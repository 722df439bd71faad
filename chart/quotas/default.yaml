# The tenant's limits while resourceQuota.enabled is unset. They stop a runaway, and refuse no pod for stating no resources.
pods: 1000
configmaps: 2000
secrets: 3000
services: 500
endpointslices: 3000
services.loadbalancers: 5
services.nodeports: 30
count/ingresses.networking.k8s.io: 500
count/httproutes.gateway.networking.k8s.io: 500
count/grpcroutes.gateway.networking.k8s.io: 500
count/volumesnapshots.snapshot.storage.k8s.io: 500
count/resourceclaims.resource.k8s.io: 2000
count/networkpolicies.networking.k8s.io: 2000
count/poddisruptionbudgets.policy: 1000
persistentvolumeclaims: 500
requests.storage: 2Ti
