//! The whole daemon between two in-memory API servers, on paused time. These tests are about
//! podsyncer's own logic. Whatever rests on how Kubernetes behaves belongs in `test/tests/e2e`.

mod certificates;
mod checkpoints;
mod claims;
mod config_data;
mod deletion;
mod drains;
mod faults;
mod fixture;
mod isolation;
mod limits;
mod migration;
mod network;
mod nodes;
mod placement;
mod pods;
mod priority;
mod security;
mod services;
mod switched_off;
