//! The keys, by where they are written.

use crate::digest;

/// What every key begins with.
pub const PREFIX: &str = "podsyncer.dev/";

/// Whether only the syncer may set this label or annotation on the host.
pub fn is_reserved(key: &str) -> bool {
    key.starts_with(PREFIX)
}

// What a tenant writes, to ask for something.

/// Label of a virtual namespace: with the value `skip`, its objects are checked only after they are
/// stored.
pub const ADMISSION: &str = "podsyncer.dev/admission";
/// Annotation of a virtual pod: `true` asks for a checkpoint.
pub const CHECKPOINT: &str = "podsyncer.dev/checkpoint";
/// Annotation of a virtual pod or namespace: what a debug container inherits unless it says.
pub const DEBUG_INHERIT: &str = "podsyncer.dev/debug-inherit";
/// Annotation of the same: its time limit unless it gives one.
pub const DEBUG_TTL: &str = "podsyncer.dev/debug-ttl";
/// Annotation of a virtual pod, namespace, Service, Ingress or route: whether it holds off
/// automatic sleep.
pub const KEEP_AWAKE: &str = "podsyncer.dev/keep-awake";
/// Annotation of a virtual claim: `reuse` asks for an earlier namesake's kept data, and `ignore`
/// for an empty volume.
pub const KEPT_DATA: &str = "podsyncer.dev/kept-data";
/// Annotation of a virtual claim whose data is nowhere: `true` asks for an empty volume. It is then
/// removed.
pub const START_EMPTY: &str = "podsyncer.dev/start-empty";
/// Annotation of a virtual pod: the debug containers to end, with commas between, or `*`.
pub const STOP_DEBUG: &str = "podsyncer.dev/stop-debug";
/// Annotation of a virtual pod: the containers that wait for the API server, or `*`.
pub const WAIT_FOR_API: &str = "podsyncer.dev/wait-for-api";
/// Annotation of a virtual pod: the resources that the API server must serve before they start.
pub const WAIT_FOR_RESOURCES: &str = "podsyncer.dev/wait-for-resources";
/// Annotation of a virtual pod: how long they wait.
pub const WAIT_TIMEOUT: &str = "podsyncer.dev/wait-timeout";

// On every copy.

/// Label: the virtual cluster's name. On the virtual record of the pairing, it is an annotation.
pub const CLUSTER: &str = "podsyncer.dev/cluster";
/// Label: the original's namespace.
pub const NAMESPACE: &str = "podsyncer.dev/namespace";
/// Annotation: the original's name.
pub const NAME: &str = "podsyncer.dev/name";
/// Annotation: the original's UID.
pub const UID: &str = "podsyncer.dev/uid";
/// Annotation: a copy's own name, where that does not follow from its original's.
pub const HOST_NAME: &str = "podsyncer.dev/host-name";
/// Annotation: which labels are the tenant's, so that one it removes can be told from one the host
/// added.
pub const SENT_LABELS: &str = "podsyncer.dev/sent-labels";
/// Annotation: the same for annotations.
pub const SENT_ANNOTATIONS: &str = "podsyncer.dev/sent-annotations";
/// Annotation: the keys and lists that were last sent in the other fields, as JSON, if they fit in
/// 64 KiB. Without it, all that the copy has counts as sent.
pub const SENT_FIELDS: &str = "podsyncer.dev/sent-fields";
/// Annotation: digests of the differences on which the host insists.
pub const HOST_KEEPS: &str = "podsyncer.dev/host-keeps";
/// Annotation of a copy that holds data: why it has no original.
pub const KEPT: &str = "podsyncer.dev/kept";
/// Annotation: the Secrets and ConfigMaps that it uses though no virtual pod may say so, each as
/// `Kind/name`.
pub const NEEDS: &str = "podsyncer.dev/needs";
/// Annotation of a checkpoint or a resource definition: a digest of what it was made from.
pub const SOURCE: &str = "podsyncer.dev/source";

// On a host pod, and its token Secret.

/// Annotation: which scheduling gates are the tenant's.
pub const SENT_GATES: &str = "podsyncer.dev/sent-gates";
/// Annotation: the fields that the operator's patches set at its creation, such as `labels/team` or
/// `image/app`.
pub const PATCHED: &str = "podsyncer.dev/patched";
/// Annotation: a digest of each virtual image together with the other one that the host runs for
/// it.
pub const REWRITTEN_IMAGES: &str = "podsyncer.dev/rewritten-images";
/// Annotation, as JSON: a digest of its node affinity, why nodes were left out, and its share of
/// the tenant's resources.
pub const PLACEMENT: &str = "podsyncer.dev/placement";
/// Annotation, as JSON: its synced volumes.
pub const VOLUME_SYNCS: &str = "podsyncer.dev/volume-syncs";
/// Annotation, as JSON: it was started from a checkpoint, and no virtual pod has adopted it.
pub const STAND_IN: &str = "podsyncer.dev/stand-in";
/// Annotation, as JSON: how often its containers had started before it, in an earlier host pod.
pub const ADOPTED: &str = "podsyncer.dev/adopted";
/// Annotation: `kubectl debug --copy-to` made its original, with a container of this name.
pub const DEBUGGER: &str = "podsyncer.dev/debugger";
/// Readiness gate of such a pod whose containers are held. Nothing sets the condition.
pub const RELEASED: &str = "podsyncer.dev/Released";
/// Label: the host has kept its node cordoned for so long that no disruption budget selects it.
pub const OVERDUE: &str = "podsyncer.dev/drain-overdue";
/// Annotation of a token Secret: when its first token expires. A default token's own `exp` says a
/// year.
pub const EXPIRES_AT: &str = "podsyncer.dev/expires-at";
/// Annotation of a token Secret: when its tokens are due for renewal.
pub const RENEW_AT: &str = "podsyncer.dev/renew-at";

/// Annotation: the virtual value of a field that the downward API reads.
pub fn field(path: &str) -> String {
    format!("{PREFIX}field-{}", digest::stable(&[path], 8))
}

const SESSION: &str = "podsyncer.dev/session-";

/// Annotation: when a user's `attach` or `exec` was last open in one of its containers.
pub fn session(action: &str, container: &str) -> String {
    format!("{SESSION}{action}-{}", digest::stable(&[container], 8))
}

/// Whether a key is such an annotation's.
pub fn is_session(key: &str) -> bool {
    key.starts_with(SESSION)
}

/// Label: a label of its virtual namespace, for the namespace selectors of affinities and network
/// policies.
pub fn namespace_label(key: &str) -> String {
    if key == NAMESPACE_NAME {
        NAMESPACE.into()
    } else {
        format!("{PREFIX}ns-{}", digest::stable(&[key], 8))
    }
}

/// What each [`tenant_label`] begins with. These are not reserved, since their values are the
/// tenant's.
const TENANT_LABEL: &str = "label.podsyncer.dev/";

/// Label: one of its original's, under a key that means nothing to a controller on the host.
pub fn tenant_label(key: &str) -> String {
    format!("{TENANT_LABEL}{}", digest::stable(&[key], 16))
}

/// Whether a key is such a label's.
pub fn is_tenant_label(key: &str) -> bool {
    key.starts_with(TENANT_LABEL)
}

/// The label in which Kubernetes repeats a namespace's name.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

// On a host claim.

/// Annotation: the UID of the virtual cluster whose tenant may delete it.
pub const CLUSTER_UID: &str = "podsyncer.dev/cluster-uid";
/// Annotation: its original's deletion was seen.
pub const DELETED: &str = "podsyncer.dev/deleted";
/// Annotation: its virtual volume's reclaim policy is not `Delete`.
pub const RETAIN: &str = "podsyncer.dev/retain";
/// Annotation: its virtual volume's name. It is written before that volume is made, so a volume
/// that is missing was lost. Until then, the name is `pvc-` and the original's UID.
pub const VOLUME: &str = "podsyncer.dev/volume";
/// Annotation while a restore has not finished filling it: its original's UID. It then has no other
/// mark.
pub const FILLING: &str = "podsyncer.dev/filling";

// On other copies.

/// Annotation of an Ingress, a route or a custom resource: the virtual Services it leads to, as
/// `namespace/name`.
pub const BACKENDS: &str = "podsyncer.dev/backends";
/// Annotation of the same: the Secrets that the host makes for it, by their virtual names.
pub const MAKES: &str = "podsyncer.dev/makes";
/// Annotation of a NetworkPolicy: a digest of the operator's bounds and ingress controllers that
/// were cut into it.
pub const BOUNDS: &str = "podsyncer.dev/bounds";
/// Annotation of a Service: a digest of the spec with which its original was parked.
/// It begins with `recovered-` if it was written afterwards.
pub const PARKED: &str = "podsyncer.dev/parked";
/// A label that no pod has, for a selector that must match nothing.
pub const NO_POD: &str = "podsyncer.dev/no-pod";

// What podsyncer writes in the virtual cluster.

/// Condition, always False: a change to the object was refused.
pub const SYNCED: &str = "podsyncer.dev/Synced";
/// Condition of a pod: its host pod was stopped for sleep, or to get the data of a later
/// VolumeSync.
pub const ASLEEP: &str = "podsyncer.dev/Asleep";
/// Finalizer of a snapshot or a custom resource: it has a copy.
pub const HOST_COPY: &str = "podsyncer.dev/host-copy";
/// Annotation of a Service while it is parked: the spec to turn back to.
pub const RESTORE_SPEC: &str = "podsyncer.dev/restore-spec";
/// Annotation of a Node: the keys of the taints that are the host's, and `cordon` if the host
/// cordoned it.
pub const SENT_TAINTS: &str = "podsyncer.dev/sent-taints";
/// Annotation of a Node: the extended resources that are the host's.
pub const SENT_RESOURCES: &str = "podsyncer.dev/sent-resources";
/// Label of an object that shows one of the host's: `shared` or `made`. A tenant who removes it
/// owns the object.
pub const FROM_HOST: &str = "podsyncer.dev/from-host";
/// Annotation beside it: the key under which the object is shown. So a tenant's copy of it is the
/// tenant's own.
pub const SHOWN_AS: &str = "podsyncer.dev/shown-as";
/// Annotation of a runtime class: pods that name none get it.
pub const IS_DEFAULT_CLASS: &str = "podsyncer.dev/is-default-class";
/// TLS option of a Gateway's listener: its certificate stays on the host.
pub const CERTIFICATE: &str = "podsyncer.dev/certificate";
/// Match condition of a tenant's webhook whose Service has no ready pod.
pub const STARTING: &str = "podsyncer.dev/starting";
/// Taint of the Node by which `doctor` tries the kubelet endpoint.
pub const DOCTOR: &str = "podsyncer.dev/doctor";

// The pairing, and the leader's Lease.

/// Annotation of the virtual record of the pairing: the host namespace.
pub const HOST_NAMESPACE: &str = "podsyncer.dev/host-namespace";
/// Annotation of that record: the pairing's id.
pub const PAIRING: &str = "podsyncer.dev/pairing";
/// Annotation of the host's record, while a command waits for a running syncer to answer: the
/// pairing's id.
pub const ROLL_CALL: &str = "podsyncer.dev/roll-call";
/// Annotation of the host's record: the format that all host objects have been brought up to.
pub const MIGRATED: &str = "podsyncer.dev/migrated";
/// Annotation of the host's record: those of `maxHostObjects` that the tenant has reached.
pub const LIMITS_REACHED: &str = "podsyncer.dev/limits-reached";
/// Annotation of the Lease: a replica is waiting for it.
pub const STANDBY: &str = "podsyncer.dev/standby";

// On a chart release's objects.

/// Label: the release's name.
pub const RELEASE: &str = "podsyncer.dev/release";
/// Label: the part of the release, such as `control-plane` or `syncer`.
pub const COMPONENT: &str = "podsyncer.dev/component";
/// Label of the pods to which the API's Service leads: the control plane's or, in their absence,
/// the syncer's.
pub const SERVES_API: &str = "podsyncer.dev/serves-api";
/// Annotation of the syncer's pods: the configuration file.
pub const CONFIG: &str = "podsyncer.dev/config";
/// Annotation of the syncer's Deployment while a restore has it stopped: the replicas to go back
/// to.
pub const RESTORING: &str = "podsyncer.dev/restoring";
/// Annotation of the syncer's Deployment: until when an upgrade has the turn, unless it renews it.
pub const UPGRADING: &str = "podsyncer.dev/upgrading";
/// Annotation of the control plane's StatefulSet, unless the tenant is awake: its state, as JSON.
pub const SLEEP: &str = "podsyncer.dev/sleep";
/// Annotation of that StatefulSet: about when the tenant was last in use.
pub const LAST_USED: &str = "podsyncer.dev/last-used";
/// Annotation of that StatefulSet: when the tenant expires.
pub const TENANT_EXPIRES: &str = "podsyncer.dev/tenant-expires";
/// Annotation of that StatefulSet: its replicas while it is awake.
pub const REPLICAS: &str = "podsyncer.dev/replicas";
/// Annotation of the release's objects for the virtual cluster: their digest. On that StatefulSet
/// it follows the release's revision, and asks the syncer to apply them.
pub const SETUP: &str = "podsyncer.dev/setup";
/// Annotation of that StatefulSet: the syncer's answer, as JSON.
pub const SETUP_OUTCOME: &str = "podsyncer.dev/setup-outcome";
/// Annotation of the StatefulSet: the value `oidc.scopes`, with spaces between them.
pub const OIDC_SCOPES: &str = "podsyncer.dev/oidc-scopes";
/// Annotation of the control plane's pods: the quota in bytes that their memory allows. An outside
/// etcd has none.
pub const ETCD_QUOTA: &str = "podsyncer.dev/etcd-quota";
/// Annotation of the control plane's pod while its etcd takes no writes: why.
pub const STORE_FULL: &str = "podsyncer.dev/store-full";
/// Annotation of the chart's ResourceQuota: the resources of which the tenant may have none, so
/// that all their room is for the chart's own objects.
pub const FORBIDDEN: &str = "podsyncer.dev/forbidden";
/// Annotation of etcd's claim: the virtual cluster's name.
pub const CLUSTER_NAME: &str = "podsyncer.dev/cluster-name";
/// Label of a namespace that `create` made: the tenant that it was for.
pub const CREATED_FOR: &str = "podsyncer.dev/created-for";
/// Label of a pod that reads or fills a volume for `backup` or `restore`: the run of the command
/// that made it.
pub const TRANSFER: &str = "podsyncer.dev/transfer";
/// Annotation of the Secret `-authority`, as JSON: what the keys were made for.
pub const KEYS: &str = "podsyncer.dev/keys";
/// Annotation of the Secrets `-credentials` and `-kubeconfig`: when the first certificate expires.
pub const EXPIRES: &str = "podsyncer.dev/expires";
/// Annotation of `-credentials`: when that certificate is renewed.
pub const RENEW_AFTER: &str = "podsyncer.dev/renew-after";
/// Annotation of `-credentials`: the control plane has yet to be restarted for these files.
pub const RESTART: &str = "podsyncer.dev/restart";
/// Annotation of a pod: when its keys last changed.
pub const KEYS_RENEWED: &str = "podsyncer.dev/keys-renewed";
