//! Tests of the crate as a whole.

mod classified;
mod entry_points;
mod imports;
pub(crate) mod schema;
mod shapes;
