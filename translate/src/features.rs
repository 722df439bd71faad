//! The one list of the features that take part in a pod's translation and plan.

use crate::Object;
use crate::checkpoint::Checkpoints;
use crate::debug::Debugging;
use crate::debug::stop::Attempts;
use crate::placement::{Placement, Placing};
use crate::pod::Feature;
use crate::sleep::pods::Sleeping;
use crate::volume_sync::VolumeSyncing;
use crate::wait::Waiting;

/// The features that must be told something about a pod. The others read the pod alone.
pub struct Features<'a> {
    debugging: Debugging<'a>,
    placing: Placing<'a>,
    volume_syncing: VolumeSyncing<'a>,
}

impl<'a> Features<'a> {
    /// The list for a pod about which nothing else is known.
    pub const PLAIN: &'static [&'static dyn Feature] = &Features::UNTOLD.list();

    const UNTOLD: &'static Features<'static> = &Features::for_translation(&[], None);

    /// For making a copy, given the VolumeSyncs of the pod's namespace and where the virtual Nodes
    /// let it go.
    pub const fn for_translation(
        definitions: &'a [Object],
        placement: Option<&'a Placement>,
    ) -> Self {
        Self {
            debugging: Debugging {
                attempts: Attempts::NONE,
            },
            placing: Placing { placement },
            volume_syncing: VolumeSyncing {
                definitions,
                missed: None,
            },
        }
    }

    /// For planning, given the attempts to end the pod's debug containers and a VolumeSync that its
    /// copy has missed.
    pub const fn for_plan(attempts: &'a Attempts, missed: Option<&'a Object>) -> Self {
        Self {
            debugging: Debugging { attempts },
            placing: Placing { placement: None },
            volume_syncing: VolumeSyncing {
                definitions: &[],
                missed,
            },
        }
    }

    /// All of them, in order. Sleep comes before checkpoints, since it stops a stand-in too.
    pub const fn list(&self) -> [&dyn Feature; 6] {
        [
            &self.debugging,
            &self.placing,
            &self.volume_syncing,
            &Waiting,
            &Sleeping,
            &Checkpoints,
        ]
    }
}
