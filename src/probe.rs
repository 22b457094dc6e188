//! The probe inside a job's Pythons: getting it there, and the connections to it. Its messages are
//! in `format::probe`.

mod cleanup;
mod connections;
mod inject;

pub use connections::{Link, Probes, Received};
pub use inject::{MODULE, environment, flag_that_keeps_it_out};
