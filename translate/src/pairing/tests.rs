use super::*;
use crate::testing::{config, object};

type Edit = fn(&mut Findings);

/// The pairing of `config()`, with a pod running.
fn paired() -> Findings {
    Findings {
        cluster_uid: "c1".into(),
        virtual_record: Some(VirtualRecord::new(&config(), "id1")),
        host_record: Some(HostRecord {
            cluster_uid: "c1".into(),
            id: Some("id1".into()),
        }),
        workloads: vec!["pod shop/web".into()],
        ..Findings::default()
    }
}

fn edited(edit: Edit) -> Findings {
    let mut findings = paired();
    edit(&mut findings);
    findings
}

fn judge(findings: &Findings) -> Result<Verdict, Mismatch> {
    findings.judge(&config(), &Consent::default())
}

fn offered_code(mismatch: &Mismatch) -> Consent {
    let code = mismatch
        .advice
        .split_once("--new-pairing=")
        .unwrap()
        .1
        .split(':')
        .next()
        .unwrap();
    Consent {
        new_pairing: Some(code.into()),
        ..Consent::default()
    }
}

#[test]
fn pairing_from_before_starts_whichever_record_is_left() {
    let table: [(&str, Edit); 6] = [
        ("both", |_| {}),
        ("the host's", |it| it.virtual_record = None),
        ("the first release's", |it| {
            it.virtual_record = None;
            it.host_record.as_mut().unwrap().id = None;
        }),
        ("the tenant's, with copies", |it| {
            it.host_record = None;
            it.copies = Copies::OfThisCluster;
        }),
        ("the tenant's, idle", |it| {
            it.host_record = None;
            it.copies = Copies::Anonymous;
            it.workloads = Vec::new();
        }),
        ("neither", |it| {
            it.virtual_record = None;
            it.host_record = None;
            it.copies = Copies::OfThisCluster;
        }),
    ];
    for (case, edit) in table {
        assert_eq!(judge(&edited(edit)), Ok(Verdict::Same), "{case}");
    }
    assert_eq!(judge(&Findings::default()), Ok(Verdict::First));
}

#[test]
fn each_difference_is_named_and_needs_its_own_code() {
    let table: [(Edit, &str); 8] = [
        (
            |it| it.virtual_record.as_mut().unwrap().name = "old".into(),
            "under the name \"old\"",
        ),
        (
            |it| it.virtual_record.as_mut().unwrap().host_namespace = "old".into(),
            "host namespace \"old\"",
        ),
        (|it| it.host_record = None, "another host"),
        (
            |it| (it.host_record, it.workloads) = (None, Vec::new()),
            "another host",
        ),
        (
            |it| (it.host_record, it.copies) = (None, Copies::Anonymous),
            "another host",
        ),
        (
            |it| it.host_record.as_mut().unwrap().id = Some("id0".into()),
            "another host",
        ),
        (
            |it| (it.virtual_record, it.host_record) = (None, None),
            "(pod shop/web) that podsyncer did not make",
        ),
        (
            |it| (it.virtual_record, it.pods_run_elsewhere) = (None, true),
            "that podsyncer did not make",
        ),
    ];
    for (edit, wanted) in table {
        let mut findings = edited(edit);
        let mismatch = judge(&findings).unwrap_err();
        assert!(mismatch.difference.contains(wanted), "{mismatch}");
        let restored = Consent {
            restored_cluster: Some("c1".into()),
            ..Consent::default()
        };
        assert_eq!(findings.judge(&config(), &restored), Err(mismatch.clone()));
        assert_eq!(
            findings.judge(&config(), &offered_code(&mismatch)),
            Ok(Verdict::New)
        );
        assert_ne!(
            findings
                .id(Verdict::New)
                .filter(|_| findings.host_record.is_none()),
            Some("id1")
        );

        // The code is still in the configuration when the host is changed by mistake.
        findings.virtual_record = Some(VirtualRecord::new(&config(), "id2"));
        findings.host_record = None;
        assert!(findings.judge(&config(), &offered_code(&mismatch)).is_err());
    }
}

#[test]
fn no_virtual_record_or_code_gets_another_clusters_host_objects() {
    let mut findings = edited(|it| {
        it.cluster_uid = "c2".into();
        it.virtual_record.as_mut().unwrap().name = "old".into();
    });
    let consent = offered_code(&judge(&findings).unwrap_err());
    assert_eq!(
        findings.judge(&config(), &consent),
        Err(Mismatch::other_cluster("c1", "c2"))
    );

    findings.virtual_record = paired().virtual_record;
    assert_eq!(judge(&findings), Err(Mismatch::other_cluster("c1", "c2")));
    let restored = Consent {
        restored_cluster: Some("c2".into()),
        ..Consent::default()
    };
    assert_eq!(findings.judge(&config(), &restored), Ok(Verdict::Restored));

    findings.host_record.as_mut().unwrap().id = Some("another tenant's".into());
    assert!(
        findings
            .judge(&config(), &restored)
            .unwrap_err()
            .difference
            .contains("another host")
    );
}

#[test]
fn host_is_never_its_own_tenant() {
    assert!(
        judge(&edited(|it| it.is_host = true))
            .unwrap_err()
            .difference
            .contains("the host cluster itself")
    );
}

#[test]
fn records_are_read_as_they_were_written() {
    let Findings {
        virtual_record,
        host_record,
        ..
    } = paired();
    assert_eq!(
        VirtualRecord::read(&object(virtual_record.as_ref().unwrap().object())),
        virtual_record
    );
    assert_eq!(
        Some(HostRecord::read(&object(
            host_record.as_ref().unwrap().object(&config())
        ))),
        host_record
    );
    let first_release = HostRecord::read(&object(json!({"data": {"virtual-cluster-uid": "c1"}})));
    assert_eq!(
        first_release,
        HostRecord {
            cluster_uid: "c1".into(),
            id: None
        }
    );
}

#[test]
fn roll_call_is_answered_by_a_repair_and_loses_no_id_when_it_is_cut_off() {
    let open = |data: Value| {
        object(
            json!({"metadata": RollCall { id: "id1".into() }.question()["metadata"], "data": data}),
        )
    };
    let unanswered = open(json!({CLUSTER_UID: "c1"}));
    assert!(!RollCall::is_answered(&unanswered));
    assert!(RollCall::is_answered(&open(
        json!({CLUSTER_UID: "c1", ID: "id1"})
    )));
    assert_eq!(RollCall::new(&unanswered).answer()["data"][ID], "id1");
}
