//! The probe inside a job's Pythons: getting it there, and the connections to it. Its messages are
//! in `format::probe`.

mod cleanup;
mod connections;
pub mod entry;
mod entry_folder;
mod inject;

pub use connections::{Link, Probes, Received};
pub use entry_folder::EntryFolder;
pub use inject::{MODULE, environment, flag_that_keeps_it_out};
