//! The rare turns of events that some history must reach, or an invariant is never put to the test.

macro_rules! milestones {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Milestone {
            $($name,)*
        }

        impl Milestone {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

milestones! {
    StandInStarted,
    StandInAdopted,
    DebugContainerAdded,
    PodWoke,
    DataDeleted,
    DataRetained,
    DataKeptWithoutEvidence,
    DataHandedOver,
    LostClaimStartedEmpty,
    ServiceParked,
    AddressReserved,
    LoadBalancerDeleted,
    ConfigCopied,
    BudgetCopied,
    IngressCopied,
    RouteCopied,
    NetworkPolicyCopied,
    SnapshotCopied,
    ResourceClaimCopied,
    CustomResourceCopied,
    EndpointsCopied,
    ShareWithdrawn,
    ForbiddenEndpointLeftOut,
    CopyOutlivedForbiddenEdit,
    CopyOutlivedHostRefusal,
    HostAdditionOutlivedUpdate,
    WebhookRefused,
    LeaderChanged,
    PairingRefused,
}
