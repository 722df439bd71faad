use super::*;
use crate::testing::{object, settings};

type Edit = fn(&mut Evidence);

/// The pairing of `settings()`, with a pod running.
fn paired() -> Evidence {
    Evidence {
        cluster_uid: "c1".into(),
        virtual_record: Some(VirtualRecord::new(&settings(), "id1")),
        host_record: Some(HostRecord { cluster_uid: "c1".into(), id: Some("id1".into()) }),
        workloads: vec!["pod shop/web".into()],
        ..Evidence::default()
    }
}

fn edited(edit: Edit) -> Evidence {
    let mut evidence = paired();
    edit(&mut evidence);
    evidence
}

fn judge(evidence: &Evidence) -> Result<Verdict, Mismatch> {
    evidence.judge(&settings(), &Consent::default())
}

fn offered_code(mismatch: &Mismatch) -> Consent {
    let code = mismatch.advice.split_once("--new-pairing=").unwrap().1.split(':').next().unwrap();
    Consent { new_pairing: Some(code.into()), ..Consent::default() }
}

#[test]
fn pairing_from_before_starts_whichever_record_is_left() {
    let table: [(&str, Edit); 6] = [
        ("both", |_| {}),
        ("the host's", |it| it.virtual_record = None),
        ("the first release's", |it| (it.virtual_record, it.host_record.as_mut().unwrap().id) = (None, None)),
        ("the tenant's, with copies", |it| (it.host_record, it.copies) = (None, Copies::OfThisCluster)),
        ("the tenant's, idle", |it| (it.host_record, it.copies, it.workloads) = (None, Copies::Anonymous, Vec::new())),
        ("neither", |it| (it.virtual_record, it.host_record, it.copies) = (None, None, Copies::OfThisCluster)),
    ];
    for (case, edit) in table {
        assert_eq!(judge(&edited(edit)), Ok(Verdict::Same), "{case}");
    }
    assert_eq!(judge(&Evidence::default()), Ok(Verdict::First));
}

#[test]
fn each_difference_is_named_and_needs_its_own_code() {
    let table: [(Edit, &str); 8] = [
        (|it| it.virtual_record.as_mut().unwrap().name = "old".into(), "under the name \"old\""),
        (|it| it.virtual_record.as_mut().unwrap().host_namespace = "old".into(), "host namespace \"old\""),
        (|it| it.host_record = None, "another host"),
        (|it| (it.host_record, it.workloads) = (None, Vec::new()), "another host"),
        (|it| (it.host_record, it.copies) = (None, Copies::Anonymous), "another host"),
        (|it| it.host_record.as_mut().unwrap().id = Some("id0".into()), "another host"),
        (|it| (it.virtual_record, it.host_record) = (None, None), "(pod shop/web) that podsyncer did not make"),
        (|it| (it.virtual_record, it.pods_run_elsewhere) = (None, true), "that podsyncer did not make"),
    ];
    for (edit, wanted) in table {
        let mut evidence = edited(edit);
        let mismatch = judge(&evidence).unwrap_err();
        assert!(mismatch.difference.contains(wanted), "{mismatch}");
        let restored = Consent { restored_cluster: Some("c1".into()), ..Consent::default() };
        assert_eq!(evidence.judge(&settings(), &restored), Err(mismatch.clone()));
        assert_eq!(evidence.judge(&settings(), &offered_code(&mismatch)), Ok(Verdict::New));
        assert_ne!(evidence.id(Verdict::New).filter(|_| evidence.host_record.is_none()), Some("id1"));

        // The code is still in the configuration when the host is changed by mistake.
        (evidence.virtual_record, evidence.host_record) = (Some(VirtualRecord::new(&settings(), "id2")), None);
        assert!(evidence.judge(&settings(), &offered_code(&mismatch)).is_err());
    }
}

#[test]
fn no_virtual_record_or_code_gets_another_clusters_host_objects() {
    let mut evidence =
        edited(|it| (it.cluster_uid, it.virtual_record.as_mut().unwrap().name) = ("c2".into(), "old".into()));
    let consent = offered_code(&judge(&evidence).unwrap_err());
    assert_eq!(evidence.judge(&settings(), &consent), Err(Mismatch::other_cluster("c1", "c2")));

    evidence.virtual_record = paired().virtual_record;
    assert_eq!(judge(&evidence), Err(Mismatch::other_cluster("c1", "c2")));
    let restored = Consent { restored_cluster: Some("c2".into()), ..Consent::default() };
    assert_eq!(evidence.judge(&settings(), &restored), Ok(Verdict::Restored));

    evidence.host_record.as_mut().unwrap().id = Some("another tenant's".into());
    assert!(evidence.judge(&settings(), &restored).unwrap_err().difference.contains("another host"));
}

#[test]
fn host_is_never_its_own_tenant() {
    assert!(judge(&edited(|it| it.is_host = true)).unwrap_err().difference.contains("the host cluster itself"));
}

#[test]
fn records_are_read_as_they_were_written() {
    let Evidence { virtual_record, host_record, .. } = paired();
    assert_eq!(VirtualRecord::read(&object(virtual_record.as_ref().unwrap().object())), virtual_record);
    assert_eq!(Some(HostRecord::read(&object(host_record.as_ref().unwrap().object(&settings())))), host_record);
    let first_release = HostRecord::read(&object(json!({"data": {"virtual-cluster-uid": "c1"}})));
    assert_eq!(first_release, HostRecord { cluster_uid: "c1".into(), id: None });
}

#[test]
fn roll_call_is_answered_by_a_repair_and_loses_no_id_when_it_is_cut_off() {
    let open =
        |data: Value| object(json!({"metadata": RollCall { id: "id1".into() }.question()["metadata"], "data": data}));
    let unanswered = open(json!({CLUSTER_UID: "c1"}));
    assert!(!RollCall::is_answered(&unanswered));
    assert!(RollCall::is_answered(&open(json!({CLUSTER_UID: "c1", ID: "id1"}))));
    assert_eq!(RollCall::new(&unanswered).answer()["data"][ID], "id1");
}
