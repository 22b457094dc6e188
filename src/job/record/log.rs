//! `recorder.log`: what the recorder did and why. A detached one has nowhere else to say so.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use super::disk::DiskThread;
use crate::system::owned::Appender;

#[derive(Clone)]
struct LogFile {
    file: Arc<Appender>,
    disk: DiskThread,
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (file, bytes) = (Arc::clone(&self.file), line.to_vec());
        self.disk.queue(move || _ = (&**file).write_all(&bytes));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Sends this process's `tracing` events and panics to a new file.
pub fn start(path: &Path, disk: &DiskThread) -> io::Result<()> {
    let log = LogFile { file: Arc::new(Appender::create(path)?), disk: disk.clone() };
    let builder = tracing_subscriber::fmt().with_target(false).with_writer(move || log.clone());
    tracing::subscriber::set_global_default(builder.finish()).map_err(io::Error::other)?;
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        tracing::error!("{panic}");
        print(panic);
    }));
    Ok(())
}
