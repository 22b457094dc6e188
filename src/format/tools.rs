//! The files of other tools. Each kind has a parser that takes bytes as they come, so that a file
//! which grows is read only once.

mod cards;
mod dmon;
mod figures;
mod kind;
mod log;
mod parser;
mod pickle;
mod smi_csv;
mod smi_table;
mod snapshot;
mod stamp;
mod tensorboard;
mod text;
mod wandb;

use std::io::{self, Read};

pub use self::kind::{Kind, is_worth_reading};
pub use self::parser::{FileFacts, ImportOptions};
use self::parser::{Output, Parser};
use super::decode::Batch;
use super::limits;

const CHUNK: usize = 256 << 10;

/// One file, as far as it has been read.
pub struct ToolFile {
    parser: Box<dyn Parser>,
    /// The start of a record whose end has not come yet.
    pending: Vec<u8>,
    out: Output,
}

impl ToolFile {
    pub fn new(kind: Kind, facts: FileFacts) -> Self {
        let parser: Box<dyn Parser> = match kind {
            Kind::Snapshot => Box::<snapshot::SnapshotFile>::default(),
            Kind::Wandb => Box::<wandb::RunFile>::default(),
            Kind::TensorBoard => Box::<tensorboard::EventFile>::default(),
            Kind::Text => Box::<text::TextFile>::default(),
        };
        Self { parser, pending: Vec::new(), out: Output::new(facts) }
    }

    /// Reads to the end of what there is now. `is_dry` says whether the next read would wait.
    pub fn read(
        &mut self,
        input: &mut dyn Read,
        is_dry: &mut dyn FnMut() -> bool,
        take: &mut dyn FnMut(Batch) -> bool,
    ) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK];
        loop {
            let count = match input.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) => return Ok(()),
                read => read?,
            };
            self.pending.extend_from_slice(&chunk[..count]);
            let used = self.parser.feed(&self.pending, &mut self.out);
            if used.is_ok() && count < CHUNK && is_dry() {
                self.parser.pause(&mut self.out);
            }
            let is_wanted = take(self.out.take());
            self.pending.drain(..used?);
            if self.pending.len() > limits::LINE {
                return Err(limits::refusal(format!("a record is {}", limits::long_line())));
            }
            if !is_wanted {
                return Ok(());
            }
        }
    }

    /// Gives what is known so far. `has_ended` says that nothing more will come.
    /// The result is what the user should know about the file.
    pub fn settle(
        &mut self,
        has_ended: bool,
        take: &mut dyn FnMut(Batch) -> bool,
    ) -> io::Result<Option<String>> {
        let caveat = has_ended.then(|| self.parser.finish(&self.pending, &mut self.out)).flatten();
        self.parser.pause(&mut self.out);
        take(self.out.take());
        if !self.out.is_empty() {
            return Ok(caveat);
        }
        match self.parser.missing_option() {
            Some(why) => Err(limits::refusal(why)),
            None => Ok(has_ended.then(|| self.parser.contents())),
        }
    }

    /// Reads an input that will not grow. What came before an error is given too.
    pub fn read_all(
        mut self,
        input: &mut dyn Read,
        is_dry: &mut dyn FnMut() -> bool,
        take: &mut dyn FnMut(Batch) -> bool,
    ) -> io::Result<Option<String>> {
        match self.read(input, is_dry, take) {
            Ok(()) => self.settle(true, take),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.settle(true, take).and(Err(error))
            }
            Err(error) => Err(error),
        }
    }
}
