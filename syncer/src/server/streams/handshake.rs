//! Chooses the protocol of a user's exec or attach.

use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use http::{HeaderMap, HeaderValue, StatusCode};
use tungstenite::handshake::derive_accept_key;

use super::link::Protocol;
use super::message::Channels;
use super::spdy::{self, Spdy};
use super::websocket::{self, WebSocket};
use crate::server::Denial;

/// The protocol, and the headers of the answer that switches to it.
pub fn negotiate(
    request: &HeaderMap,
    channels: Channels,
) -> Result<(Box<dyn Protocol>, HeaderMap), Denial> {
    let mut answer = HeaderMap::new();
    answer.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    let is_wanted = |protocol: &str| {
        listed(request, UPGRADE.as_str()).any(|it| it.eq_ignore_ascii_case(protocol))
    };
    if is_wanted(spdy::UPGRADE) {
        let version = choose(request, spdy::VERSION, &spdy::VERSIONS)?;
        answer.insert(UPGRADE, HeaderValue::from_static(spdy::UPGRADE));
        answer.insert(spdy::VERSION, HeaderValue::from_static(version));
        return Ok((Box::new(Spdy::server(channels, version)), answer));
    }

    let key = request
        .get(SEC_WEBSOCKET_KEY)
        .filter(|_| is_wanted("websocket"));
    let accept = key.and_then(|key| derive_accept_key(key.as_bytes()).try_into().ok());
    let accept = accept.ok_or_else(|| {
        Denial::new(
            StatusCode::BAD_REQUEST,
            "the request must upgrade to SPDY or a WebSocket",
        )
    })?;
    answer.insert(UPGRADE, HeaderValue::from_static("websocket"));
    answer.insert(SEC_WEBSOCKET_ACCEPT, accept);
    let mut version = "";
    if request.contains_key(SEC_WEBSOCKET_PROTOCOL) {
        version = choose(
            request,
            SEC_WEBSOCKET_PROTOCOL.as_str(),
            &websocket::VERSIONS,
        )?;
        answer.insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(version));
    }
    Ok((Box::new(WebSocket::server(channels, version)), answer))
}

fn listed<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> {
    let lines = headers
        .get_all(name)
        .iter()
        .filter_map(|it| it.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// The client's first choice among those that are `known`.
fn choose(
    request: &HeaderMap,
    header: &str,
    known: &[&'static str],
) -> Result<&'static str, Denial> {
    let chosen =
        listed(request, header).find_map(|offered| known.iter().find(|it| **it == offered));
    chosen.copied().ok_or_else(|| {
        let text = format!(
            "unable to upgrade: the protocol must be one of {}",
            known.join(", ")
        );
        Denial::new(StatusCode::FORBIDDEN, text)
    })
}
