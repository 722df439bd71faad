use super::*;

const MIB: u64 = 1 << 20;
const DEFAULT: Quota = Quota(256 * MIB);

fn reading(mebibytes: u64) -> Reading {
    Reading {
        size: mebibytes * MIB,
        quota: 256 * MIB,
        objects: 300,
        ..Reading::default()
    }
}

fn check(reading: Reading, decoded: Option<u64>) -> Check {
    Check {
        quota: DEFAULT,
        reading,
        events: 0,
        decoded,
    }
}

#[test]
fn store_is_full_by_its_bytes_its_objects_or_their_decoded_size() {
    assert_eq!(check(reading(192), Some(1024 * MIB)).exceeded(), None);
    assert_eq!(check(reading(193), None).exceeded(), Some(Limit::Bytes));
    assert_eq!(
        check(
            Reading {
                objects: 105_000,
                ..reading(40)
            },
            None
        )
        .exceeded(),
        Some(Limit::Objects)
    );
    assert_eq!(
        check(reading(30), Some(1025 * MIB)).exceeded(),
        Some(Limit::Decoded)
    );
}

#[test]
fn small_store_is_never_read_or_defragmented() {
    let first = check(reading(2), None);
    let much_later = Reading {
        written: 10_000 * MIB,
        deletions: 1_000_000,
        ..reading(10)
    };
    assert!(
        !first.needs_measuring()
            && !much_later.needs_reclaiming(DEFAULT)
            && !first.is_outdated(&much_later)
    );
}

#[test]
fn store_is_checked_again_before_it_can_be_far_past_a_limit() {
    let last = check(reading(185), Some(900 * MIB));
    assert!(!last.is_outdated(&Reading {
        written: MIB,
        ..reading(200)
    }));
    for now in [
        reading(202),
        Reading {
            written: 4 * MIB,
            ..reading(185)
        },
        Reading {
            objects: 900,
            ..reading(185)
        },
        Reading {
            is_alarmed: true,
            ..reading(185)
        },
    ] {
        assert!(last.is_outdated(&now), "{now:?}");
    }
    let crowded = |objects| Reading {
        objects,
        ..reading(40)
    };
    assert!(check(crowded(104_850), Some(0)).is_outdated(&crowded(104_860)));
}

#[test]
fn full_store_is_checked_again_after_a_deletion() {
    let full = check(reading(200), None);
    assert!(!full.is_outdated(&Reading {
        written: 50 * MIB,
        ..reading(201)
    }));
    assert!(full.is_outdated(&Reading {
        deletions: 1,
        ..reading(200)
    }));
}

#[test]
fn quota_is_extended_only_for_data_that_leaves_no_room_to_delete() {
    let set = Owner::controller("StatefulSet", "demo-control-plane", "u");
    assert_eq!(DEFAULT.extension(&set, 240 * MIB), None);
    let extension = DEFAULT.extension(&set, 400 * MIB).unwrap();
    assert_eq!(
        extension["metadata"]["name"],
        "demo-control-plane-quota-268435456"
    );
    assert_eq!(extension["data"][QUOTA_VARIABLE], (432 * MIB).to_string());
}

#[test]
fn decoded_size_follows_the_structure_and_not_the_text() {
    let size =
        |value: &Value| decoded_size("/registry/x.io/things/a", value.to_string().as_bytes());
    // The API server's heap grows by 400 bytes for each of these.
    let dense = json!(vec![json!({"a": 1}); 1000]);
    assert!((380_000..420_000).contains(&size(&dense)));
    let quoted = json!(dense.to_string());
    assert_eq!(size(&quoted), quoted.to_string().len() as u64);
    let densest = (0..100).fold(json!(1), |inner, _| json!({"": inner}));
    assert!(size(&densest) <= decoded::at_most(densest.to_string().len() as u64, 0));
}

#[test]
fn metrics_are_read_by_their_whole_names() {
    let metrics = "# HELP etcd_mvcc_delete_total x\netcd_mvcc_delete_total 3\netcd_debugging_mvcc_keys_total 204\n\
        etcd_mvcc_db_total_size_in_bytes_other 1\netcd_mvcc_db_total_size_in_bytes 2.5264128e+07\n\
        etcd_server_quota_backend_bytes 2.68435456e+08\netcd_debugging_mvcc_total_put_size_in_bytes 17\n";
    let wanted = Reading {
        size: 25_264_128,
        objects: 204,
        written: 17,
        deletions: 3,
        ..reading(0)
    };
    assert_eq!(Reading::parse(metrics, false), Ok(wanted));
    assert_eq!(
        Reading::parse("", false),
        Err("etcd_mvcc_db_total_size_in_bytes")
    );
}

#[test]
fn events_are_not_counted_but_what_takes_their_place_is() {
    let crowded = Reading {
        objects: 150_000,
        ..reading(100)
    };
    let last = Check {
        events: 50_000,
        ..check(crowded, Some(0))
    };
    assert_eq!(last.exceeded(), None);
    assert!(!last.is_outdated(&Reading {
        deletions: 4000,
        ..crowded
    }));
    assert!(last.is_outdated(&Reading {
        deletions: 5000,
        ..crowded
    }));
}

#[test]
fn store_that_stays_full_is_checked_ever_less_often() {
    let full = check(reading(230), None);
    let pauses = std::iter::successors(Some(full.backoff(None)), |pause| {
        Some(full.backoff(Some((&full, *pause))))
    });
    assert_eq!(
        pauses.take(7).map(|it| it.as_secs()).collect::<Vec<_>>(),
        [5, 10, 20, 40, 80, 160, 160]
    );
    let after = |mebibytes| check(reading(mebibytes), None).backoff(Some((&full, LONGEST_BACKOFF)));
    assert_eq!([after(200), after(100)], [FIRST_BACKOFF, Duration::ZERO]);
}
