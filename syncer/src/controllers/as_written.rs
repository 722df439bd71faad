//! Reads a Service that may be parked; see [`translate::service::parking`].

use engine::Host;
use engine::cache::Cache;
use translate::resources::SERVICE;
use translate::service::parking;
use translate::{Config, Object};

/// A cached Service as the tenant wrote it, even halfway through a repair of its address.
pub fn as_written(config: &Config, host_services: &Cache<Host>, service: Object) -> Object {
    let copy = || host_services.get(&config.host_name(SERVICE, &service.metadata.key()));
    let copy = parking::is_parked(&service).then(copy).flatten();
    parking::as_written(service, copy.as_ref())
}
