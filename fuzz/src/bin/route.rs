//! The paths and queries of the kubelet endpoint.
#![no_main]

#[expect(dead_code, reason = "only the parser is called")]
#[path = "../../../syncer/src/server/route.rs"]
mod route;

/// What the parser needs of the module above it.
struct Denial;

impl Denial {
    fn new(_: http::StatusCode, _: impl Into<String>) -> Self {
        Self
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    for root in [
        "",
        "/containerLogs/",
        "/exec/shop/web/",
        "/attach/shop/web/app?",
        "/portForward/shop/",
    ] {
        let Ok(uri) = format!("{root}{text}").parse() else {
            continue;
        };
        if let Ok(route) = route::Route::parse(&http::Method::GET, &uri) {
            let containers = form_urlencoded::parse(route.query.as_bytes())
                .filter(|(name, _)| name == "container");
            assert_eq!(
                containers.map(|(_, value)| value).collect::<Vec<_>>(),
                route.container.as_slice()
            );
        }
    }
});
