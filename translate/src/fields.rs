//! Every field that podsyncer reads or writes, declared once. A misspelt one does not compile, and
//! a test checks each against Kubernetes' schema.
//!
//! `spec[PodSpec::nodeName]` reads a field, or writes it. A place begins with a kind, or with a
//! name declared here.

pub use model::json::{Json, each, each_mut, same};
pub use model::{Field, Path, names};

model::fields! {
    AnyObject in Pod { metadata, spec, status }
    Metadata in Pod.metadata { annotations, generateName, labels }
    Condition in PodCondition { lastTransitionTime, message, observedGeneration, reason, status, type_ = type }
    Selector in LabelSelector { matchExpressions, matchLabels }
    Requirement in Selector.matchExpressions.* { key, operator, values }
    Reference in Event.involvedObject { fieldPath, namespace }
    Admission in AdmissionRequest {
        dryRun, namespace, object, oldObject, operation, subResource, uid, plural = resource.resource, group = resource.group, name,
        username = userInfo.username,
    }

    PodSpec in Pod.spec {
        activeDeadlineSeconds, affinity, automountServiceAccountToken, containers, dnsConfig, dnsPolicy,
        enableServiceLinks, ephemeralContainers, evictionResponders, hostAliases, hostNetwork, hostPID, hostname, hostnameOverride, imagePullSecrets, initContainers, nodeName,
        nodeSelector, overhead, preemptionPolicy, priority, priorityClassName, readinessGates, resourceClaims, resources,
        restartPolicy, runtimeClassName, schedulingGates, schedulingGroup, securityContext, serviceAccount, serviceAccountName,
        setHostnameAsFQDN, shareProcessNamespace, subdomain, terminationGracePeriodSeconds, tolerations,
        topologySpreadConstraints, volumes,
        claimTemplateNames = resourceClaims.*.resourceClaimTemplateName, fsGroup = securityContext.fsGroup,
        claimNames = resourceClaims.*.resourceClaimName, runAsUser = securityContext.runAsUser,
        volumeImages = volumes.*.image.reference, projectedVolumes = volumes.*.projected, projections = volumes.*.projected.sources.*,
    }
    Container in PodSpec.containers.* {
        args, command, env, envFrom, image, imagePullPolicy, lifecycle, livenessProbe, name, readinessProbe, resizePolicy, resources,
        ports, restartPolicy, restartPolicyRules, securityContext, startupProbe, stdin, stdinOnce, terminationMessagePath, tty,
        volumeDevices, volumeMounts,
    }
    DebugContainer in PodSpec.ephemeralContainers.* { targetContainerName }
    Security in Container.securityContext {
        allowPrivilegeEscalation, appArmorProfile, privileged, runAsGroup, runAsNonRoot, runAsUser, seccompProfile,
        add = capabilities.add, drop = capabilities.drop,
    }
    Resources in Container.resources { limits, requests }
    Probe in Container.startupProbe { exec, failureThreshold, httpGet, initialDelaySeconds, periodSeconds, tcpSocket, timeoutSeconds }
    HttpGet in Probe.httpGet { host, httpHeaders, path, port, protocol, scheme }
    ContainerPort in Container.ports.* { containerPort }
    EnvVar in Container.env.* { name, value, valueFrom, fieldPath = valueFrom.fieldRef.fieldPath }
    ResourceRef in ValueFrom.resourceFieldRef { containerName }
    ValueFrom in EnvVar.valueFrom { configMapKeyRef, fieldRef, fileKeyRef, resourceFieldRef, secretKeyRef }
    EnvFrom in Container.envFrom.* { configMapRef, prefix, secretRef }
    Mount in Container.volumeMounts.* { mountPath, mountPropagation, subPath, subPathExpr }
    Device in Container.volumeDevices.* { devicePath }
    Exec in Probe.exec { command }
    Affinity in PodSpec.affinity { nodeAffinity }
    NodeAffinity in Affinity.nodeAffinity {
        preferred = preferredDuringSchedulingIgnoredDuringExecution,
        required = requiredDuringSchedulingIgnoredDuringExecution,
        terms = requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms,
    }
    Preference in PreferredSchedulingTerm { preference, weight }
    ClaimSource in Volume.persistentVolumeClaim { readOnly }
    EmptyDir in Volume.emptyDir { medium }
    ResizeRule in Container.resizePolicy.* { restartPolicy }
    Volume in PodSpec.volumes.* {
        configMap, csi, downwardAPI, emptyDir, ephemeral, hostPath, image, name, persistentVolumeClaim, projected,
        secret, claimName = persistentVolumeClaim.claimName, sources = projected.sources,
    }
    Projection in Volume.projected.sources.* { clusterTrustBundle, configMap, downwardAPI, secret, serviceAccountToken }
    BundleSource in Projection.clusterTrustBundle { labelSelector, name, optional, path, signerName, user }
    BundleSpec in ClusterTrustBundle.spec { signerName, trustBundle }
    TokenSource in Projection.serviceAccountToken { audience, expirationSeconds, path, user }
    DnsConfig in PodSpec.dnsConfig { nameservers, options, searches }
    Toleration in PodSpec.tolerations.* { effect, key, operator, tolerationSeconds, value }
    Binding in Binding { node = target.name }
    Gate in PodSpec.readinessGates.* { conditionType }
    PodTerm in PodAffinityTerm {
        labelSelector, matchLabelKeys, mismatchLabelKeys, namespaceSelector, namespaces,
        expressions = labelSelector.matchExpressions,
    }
    NodeTerm in NodeSelectorTerm { matchExpressions, matchFields }
    Projected in Volume.projected { defaultMode, defaultUser, sources }
    KeyToPath in Volume.secret.items.* { mode, user }

    PodStatus in Pod.status {
        conditions, containerStatuses, ephemeralContainerStatuses, extendedResourceClaimStatus, hostIP, hostIPs,
        initContainerStatuses, message, nodeAllocatableResourceClaimStatuses, nominatedNodeName, observedGeneration, phase, podIP, podIPs, qosClass, reason,
        resize, resourceClaimStatuses, startTime,
    }
    PodIp in PodStatus.podIPs.* { ip }
    ContainerStatus in PodStatus.containerStatuses.* {
        allocatedResources, containerID, image, imageID, lastState, name, ready, resources, restartCount, started,
        state, volumeMounts, ended = state.terminated, lastEnded = lastState.terminated, gid = user.linux.gid,
        uid = user.linux.uid,
    }
    State in ContainerStatus.state { running, terminated, waiting, runningSince = running.startedAt }
    Waiting in State.waiting { message, reason }
    Ended in State.terminated { containerID, exitCode, finishedAt, message, reason }

    ServiceSpec in Service.spec {
        allocateLoadBalancerNodePorts, clusterIP, clusterIPs, externalIPs, externalTrafficPolicy, healthCheckNodePort,
        ipFamilies, ipFamilyPolicy, loadBalancerClass, loadBalancerIP, ports, selector, type_ = type,
    }
    RangeSpec in ServiceCIDR.spec { cidrs }
    Port in ServiceSpec.ports.* { name, nodePort, port, protocol, targetPort }
    ServiceStatus in Service.status { conditions, loadBalancer, ingress = loadBalancer.ingress }
    Ingress in ServiceStatus.loadBalancer.ingress.* { hostname, ip, ports }
    BudgetStatus in PodDisruptionBudget.status { desiredHealthy, expectedPods, observedGeneration }
    Slice in EndpointSlice { addressType, endpoints, ports }
    Endpoint in EndpointSlice.endpoints.* { addresses, conditions, hostname, nodeName, zone }
    Webhook in MutatingWebhook { clientConfig, failurePolicy, matchConditions }

    ClaimSpec in PersistentVolumeClaim.spec {
        accessModes, dataSource, dataSourceRef, resources, selector, storageClassName, volumeAttributesClassName,
        volumeMode, volumeName, requests = resources.requests, storage = resources.requests.storage,
    }
    ClaimStatus in PersistentVolumeClaim.status { capacity, conditions, phase }
    DataSource in ClaimSpec.dataSourceRef { apiGroup, kind, namespace }
    VolumeSpec in PersistentVolume.spec {
        capacity, claimRef, csi, persistentVolumeReclaimPolicy, storageClassName, claimUid = claimRef.uid,
        driver = csi.driver,
    }
    VolumeStatus in PersistentVolume.status { phase }
    StorageClass in StorageClass { allowVolumeExpansion, provisioner, reclaimPolicy, volumeBindingMode }
    IngressClassSpec in IngressClass.spec { controller }
    PriorityClass in PriorityClass { globalDefault, preemptionPolicy, value }
    RuntimeClass in RuntimeClass { handler, overhead }
    SyncSpec in VolumeSync.spec { credentialsSecret, passwordSecret, podSelector, volume }
    SyncStatus in VolumeSync.status { locations }

    NodeSpec in Node.spec { taints, unschedulable }
    Taint in NodeSpec.taints.* { effect, key, value }
    NodeStatus in Node.status {
        addresses, allocatable, capacity, conditions, daemonEndpoints, declaredFeatures, nodeInfo, bootID = nodeInfo.bootID,
        kubeletPort = daemonEndpoints.kubeletEndpoint.Port,
    }
    NodeAddress in NodeStatus.addresses.* { address, type_ = type }
    NodeCondition in NodeStatus.conditions.* { lastHeartbeatTime, lastTransitionTime, reason, status, type_ = type }
    NodeInfo in NodeStatus.nodeInfo {
        architecture, containerRuntimeVersion, kernelVersion, kubeletVersion, operatingSystem, osImage,
    }

    ConfigData in Secret { binaryData, data, immutable, stringData, type_ = type }
    Event in Event {
        count, eventTime, firstTimestamp, involvedObject, lastTimestamp, message, reason, reportingComponent, series,
        source, type_ = type,
    }
    EventSource in Event.source { component, host }
    Series in Event.series { count, lastObservedTime }
    TokenSpec in TokenRequest.spec { audiences, boundObjectRef }
    SetSpec in StatefulSet.spec { replicas }
    SetStatus in StatefulSet.status { observedGeneration }
    JobSpec in Job.spec { template }
    CronJobSpec in CronJob.spec { jobSpec = jobTemplate.spec }
    BudgetSpec in PodDisruptionBudget.spec { minAvailable, selector, unhealthyPodEvictionPolicy }
}

impl PodStatus {
    /// Whether a pod with this status is Succeeded or Failed.
    pub fn is_terminal(status: &serde_json::Value) -> bool {
        matches!(status[Self::phase].text(), "Succeeded" | "Failed")
    }
}
