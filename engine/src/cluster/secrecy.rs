//! Keeps confidential data out of errors. An admission policy may quote the object that it refuses.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use model::json::Json;
use serde_json::Value;

use super::Cause;

/// A shorter value would match by chance.
const SHORTEST: usize = 4;
/// Only this much of a value is looked for, since a message may be cut short.
const LONGEST: usize = 24;

/// Withholds a server's message if it holds any of the data in `sent`: an object, or a patch for
/// one.
pub(super) fn withhold(cause: &mut Cause, sent: &[u8]) {
    let Cause::Status(status) = cause else { return };
    let message = &mut std::sync::Arc::make_mut(status).message;
    let sent: Value = serde_json::from_slice(sent).unwrap_or_default();
    let patched = sent
        .items()
        .iter()
        .filter(|step| step["path"] == "/data")
        .map(|step| &step["value"]);
    let values = patched
        .chain([&sent["data"]])
        .flat_map(Json::entries)
        .map(|(_, value)| value.text());
    let mut forms =
        values.flat_map(|value| [value.into(), STANDARD.decode(value).unwrap_or_default()]);
    let is_quoted = |form: Vec<u8>| {
        form.len() >= SHORTEST
            && memchr::memmem::find(message.as_bytes(), &form[..form.len().min(LONGEST)]).is_some()
    };
    if forms.any(is_quoted) {
        *message = "its reason quotes the Secret's data, and is withheld".into();
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;

    #[test]
    fn message_is_withheld_only_if_it_quotes_the_data() {
        for sent in [
            r#"{"data":{"k":"aHVudGVyMg=="}}"#,
            r#"[{"path":"/data","value":{"k":"aHVudGVyMg=="}}]"#,
        ] {
            for (said, stays) in [
                ("bad: aHVudGVyMg==", false),
                ("bad: hunter2", false),
                ("exceeded quota", true),
            ] {
                let mut cause = Cause::status(StatusCode::FORBIDDEN, said.as_bytes());
                withhold(&mut cause, sent.as_bytes());
                assert_eq!(cause.to_string().contains(said), stays);
            }
        }
    }
}
