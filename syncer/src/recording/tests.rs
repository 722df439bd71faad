use std::time::SystemTime;

use serde_json::{Value, json};

use super::*;

fn open(directory: &Path, mut policy: Value) -> Arc<Recordings> {
    policy["directory"] = json!(directory);
    Recordings::open(&serde_json::from_value(policy).unwrap(), Arc::default()).unwrap()
}

async fn start(recordings: &Arc<Recordings>) -> Result<Option<Cast>, String> {
    let subject = Subject {
        action: "exec".into(),
        pod: "shop/web".into(),
        container: "app".into(),
        command: vec!["sh".into()],
        user: None,
    };
    recordings.start(subject).await
}

/// Each event's kind and text.
fn events(directory: &Path, cast: &Cast) -> Vec<String> {
    let text = fs::read_to_string(file(directory, &cast.id)).unwrap();
    let events = text
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str(line).unwrap());
    events
        .map(|(_, kind, text): (f64, String, String)| format!("{kind} {text}"))
        .collect()
}

#[tokio::test]
async fn character_in_two_frames_stays_whole_and_a_late_user_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let cast = start(&open(directory.path(), json!({})))
        .await
        .unwrap()
        .unwrap();
    cast.resize(br#"{"Width":1,"Height":1}{"Width":120,"Height":40}"#);
    for (is_stderr, bytes) in [(false, &b"caf\xc3"[..]), (true, b"\xff!"), (false, b"\xa9")] {
        cast.output(is_stderr, bytes.into()).await.unwrap();
    }
    assert_eq!(
        events(directory.path(), &cast),
        ["r 120x40", "o caf", "o \u{fffd}!", "o é"]
    );
    for user in ["a", "alice\"\n"] {
        cast.name_user(user.into()).await;
        let listed = list(directory.path()).unwrap();
        assert_eq!(listed[0].subject.user.as_deref(), Some(user));
    }
}

#[tokio::test]
async fn limits_end_the_recording_and_also_the_session_if_one_is_required() {
    for required in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let policy = json!({"required": required, "maxSize": "9Ki", "maxSessionSize": "2Ki"});
        let recordings = open(directory.path(), policy);
        let cast = start(&recordings).await.unwrap().unwrap();
        for length in [2048, 1] {
            let shown = cast.output(false, vec![b'x'; length].into()).await;
            assert_eq!(shown.is_err(), required);
        }
        let marker = "m the recording ends here: the session has reached its maxSessionSize";
        assert_eq!(events(directory.path(), &cast), [marker]);

        assert!(start(&recordings).await.unwrap().is_some());
        match start(&recordings).await {
            Ok(cast) => assert!(cast.is_none() && !required),
            Err(cause) => assert!(cause.contains("maxSize") && required),
        }
        assert_eq!(list(directory.path()).unwrap().len(), 2);
    }
}

#[test]
fn only_old_recordings_are_deleted() {
    let directory = tempfile::tempdir().unwrap();
    let files = [
        ("20200101-000000-0a.cast", 31, false),
        ("20200101-000000-0b.cast", 29, true),
        ("my-demo.cast", 31, true),
    ];
    for (name, days, _) in files {
        let file = File::create(directory.path().join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400))
            .unwrap();
    }
    open(directory.path(), json!({}));
    for (name, _, stays) in files {
        assert_eq!(directory.path().join(name).exists(), stays, "{name}");
    }
}
