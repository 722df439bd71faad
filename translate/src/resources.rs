//! The resources that more than one part of podsyncer names.
#![expect(missing_docs, reason = "the names are Kubernetes' own")]

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::{
    apps, certificates, coordination, discovery, networking, node, scheduling, storage,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use model::{Naming, Resource};

/// The kubelet logs to a directory `<namespace>_<name>_<uid>`, and a file name has 255 bytes.
/// <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/kubelet/kuberuntime/helpers.go>
pub const POD: Resource = Resource {
    naming: Naming::Subdomain(255 - 63 - 36 - 2),
    ..Resource::of::<core::Pod>()
};
pub const SERVICE: Resource = Resource {
    naming: Naming::Label,
    ..Resource::of::<core::Service>()
};
pub const API_SERVICE: Resource = Resource::of::<APIService>();
pub const CLAIM: Resource = Resource::of::<core::PersistentVolumeClaim>();
pub const CONFIG_MAP: Resource = Resource::of::<core::ConfigMap>();
pub const DEFINITION: Resource = Resource::of::<CustomResourceDefinition>();
pub const ENDPOINT_SLICE: Resource = Resource::of::<discovery::v1::EndpointSlice>();
pub const EVENT: Resource = Resource::of::<core::Event>();
pub const GATEWAY: Resource =
    Resource::custom("gateway.networking.k8s.io/v1", "Gateway", "gateways");
pub const GATEWAY_CLASS: Resource = Resource {
    namespaced: false,
    ..Resource::custom(GATEWAY.api_version, "GatewayClass", "gatewayclasses")
};
pub const GRPC_ROUTE: Resource =
    Resource::custom("gateway.networking.k8s.io/v1", "GRPCRoute", "grpcroutes");
pub const HTTP_ROUTE: Resource =
    Resource::custom("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes");
pub const INGRESS: Resource = Resource::of::<networking::v1::Ingress>();
pub const INGRESS_CLASS: Resource = Resource::of::<networking::v1::IngressClass>();
pub const LEASE: Resource = Resource::of::<coordination::v1::Lease>();
pub const MUTATING_WEBHOOK: Resource = Resource::of::<MutatingWebhookConfiguration>();
pub const NAMESPACE: Resource = Resource::of::<core::Namespace>();
pub const NETWORK_POLICY: Resource = Resource::of::<networking::v1::NetworkPolicy>();
pub const NODE: Resource = Resource::of::<core::Node>();
pub const POD_METRICS: Resource = Resource::custom("metrics.k8s.io/v1beta1", "PodMetrics", "pods");
pub const PRIORITY_CLASS: Resource = Resource::of::<scheduling::v1::PriorityClass>();
pub const QUOTA: Resource = Resource::of::<core::ResourceQuota>();
pub const REFERENCE_GRANT: Resource = Resource::custom(
    "gateway.networking.k8s.io/v1beta1",
    "ReferenceGrant",
    "referencegrants",
);
pub const RESOURCE_CLAIM: Resource =
    Resource::custom("resource.k8s.io/v1", "ResourceClaim", "resourceclaims");
pub const RUNTIME_CLASS: Resource = Resource::of::<node::v1::RuntimeClass>();
pub const SECRET: Resource = Resource {
    confidential: true,
    ..Resource::of::<core::Secret>()
};
pub const SERVICE_ACCOUNT: Resource = Resource::of::<core::ServiceAccount>();
pub const SERVICE_RANGE: Resource = Resource::of::<networking::v1::ServiceCIDR>();
pub const SNAPSHOT: Resource = Resource::custom(
    "snapshot.storage.k8s.io/v1",
    "VolumeSnapshot",
    "volumesnapshots",
);
pub const STATEFUL_SET: Resource = Resource::of::<apps::v1::StatefulSet>();
pub const STORAGE_CLASS: Resource = Resource::of::<storage::v1::StorageClass>();
pub const TRUST_BUNDLE: Resource = Resource::of::<certificates::v1::ClusterTrustBundle>();
pub const VALIDATING_WEBHOOK: Resource = Resource::of::<ValidatingWebhookConfiguration>();
pub const VOLUME: Resource = Resource::of::<core::PersistentVolume>();
pub const VOLUME_SYNC: Resource =
    Resource::custom("podsyncer.dev/v1alpha1", "VolumeSync", "volumesyncs");
