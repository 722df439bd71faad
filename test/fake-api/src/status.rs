//! Errors, with the reasons, details and wording of a real API server.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::Resource;

/// A refusal by the server.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct Status {
    /// The HTTP status.
    pub code: u16,
    /// Such as `NotFound`.
    pub reason: &'static str,
    /// The text for people.
    pub message: String,
    /// The object's `name`, `group` and `kind`, and the `causes`, as far as they apply.
    pub details: Value,
}

/// What is wrong with one field.
pub(crate) struct Cause {
    reason: &'static str,
    field: String,
    message: String,
}

impl Cause {
    pub fn invalid(field: impl Into<String>, value: &Value, why: impl Display) -> Self {
        Self {
            reason: "FieldValueInvalid",
            field: field.into(),
            message: format!("Invalid value: {value}: {why}"),
        }
    }

    pub fn forbidden(field: impl Into<String>, why: &str) -> Self {
        Self {
            reason: "FieldValueForbidden",
            field: field.into(),
            message: format!("Forbidden: {why}"),
        }
    }

    pub fn required(field: impl Into<String>, why: &str) -> Self {
        Self {
            reason: "FieldValueRequired",
            field: field.into(),
            message: format!("Required value: {why}"),
        }
    }
}

/// `kind` is the plural in every error but `Invalid`.
pub(crate) fn details(resource: &Resource, kind: &str, name: &str) -> Value {
    let fields = [("name", name), ("group", resource.group()), ("kind", kind)];
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

impl Status {
    fn plain(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            code,
            reason,
            message: message.into(),
            details: json!({}),
        }
    }

    fn about(self, resource: &Resource, name: &str) -> Self {
        Self {
            details: details(resource, resource.plural, name),
            ..self
        }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::plain(400, "BadRequest", message)
    }

    pub(crate) fn forbidden(resource: &Resource, name: &str, why: &str) -> Self {
        let subject = resource.qualify(resource.plural);
        let subject = if name.is_empty() {
            subject
        } else {
            format!("{subject} {name:?}")
        };
        Self::plain(403, "Forbidden", format!("{subject} is forbidden: {why}"))
            .about(resource, name)
    }

    pub(crate) fn not_found(resource: &Resource, name: &str) -> Self {
        let message = format!("{} {name:?} not found", resource.qualify(resource.plural));
        Self::plain(404, "NotFound", message).about(resource, name)
    }

    /// The API is missing. Unlike a missing object, this names nothing.
    pub(crate) fn no_such_api() -> Self {
        Self::plain(
            404,
            "NotFound",
            "the server could not find the requested resource",
        )
    }

    pub(crate) fn method_not_allowed() -> Self {
        Self::plain(
            405,
            "MethodNotAllowed",
            "the server does not allow this method on the requested resource",
        )
    }

    pub(crate) fn already_exists(resource: &Resource, name: &str) -> Self {
        let message = format!(
            "{} {name:?} already exists",
            resource.qualify(resource.plural)
        );
        Self::plain(409, "AlreadyExists", message).about(resource, name)
    }

    pub(crate) fn conflict(resource: &Resource, name: &str, why: &str) -> Self {
        let message = format!(
            "Operation cannot be fulfilled on {} {name:?}: {why}",
            resource.qualify(resource.plural)
        );
        Self::plain(409, "Conflict", message).about(resource, name)
    }

    pub(crate) fn expired(asked: u64, oldest: u64) -> Self {
        Self::plain(
            410,
            "Expired",
            format!("too old resource version: {asked} ({oldest})"),
        )
    }

    pub(crate) fn unsupported_media_type() -> Self {
        Self::plain(
            415,
            "UnsupportedMediaType",
            "the body of the request was in an unknown format",
        )
    }

    pub(crate) fn invalid(
        resource: &Resource,
        name: &str,
        Cause {
            reason,
            field,
            message,
        }: Cause,
    ) -> Self {
        let summary = format!(
            "{} {name:?} is invalid: {field}: {message}",
            resource.qualify(resource.kind)
        );
        let mut details = details(resource, resource.kind, name);
        details["causes"] = json!([{"reason": reason, "field": field, "message": message}]);
        Self {
            details,
            ..Self::plain(422, "Invalid", summary)
        }
    }

    /// A real server does not say which operation failed.
    pub(crate) fn failed_json_patch() -> Self {
        Self::plain(
            422,
            "Invalid",
            "the server rejected our request due to an error in our request",
        )
    }

    pub(crate) fn too_many_requests() -> Self {
        let status = Self::plain(
            429,
            "TooManyRequests",
            "Too many requests, please try again later.",
        );
        Self {
            details: json!({"retryAfterSeconds": 1}),
            ..status
        }
    }

    pub(crate) fn internal(why: &str) -> Self {
        let status = Self::plain(
            500,
            "InternalError",
            format!("Internal error occurred: {why}"),
        );
        Self {
            details: json!({"causes": [{"message": why}]}),
            ..status
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "reason": self.reason, "details": self.details, "code": self.code,
        })
    }
}
