//! Decodes blocks of lines on a few threads, and hands on their batches in order.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
// Not parking_lot's: they yield the core while they spin, which on a busy node costs a time slice.
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use crate::format::decode::{Batch, Decoder, Defaults, Detail, Origins};
use crate::format::input::Input;
use crate::format::limits::CUT_SHORT;
use crate::format::lines::{BLOCK, Block, Lines};
use crate::format::tools::{FileFacts, ImportOptions, Kind, ToolFile};
use crate::model::Timestamp;

/// The cores of a training node have other work, and the store takes events on one thread anyway.
const MAX_THREADS: usize = 4;
/// How far the others may run ahead of a thread that has lost its core, in batches and in events.
const BACKLOG: (usize, usize) = (48, 12_000);

pub const UNFINISHED_LINE: &str = "the last line is unfinished and was left out";

/// Says whether more batches are wanted.
pub type Take<'a> = dyn FnMut(Batch) -> bool + Send + 'a;

pub struct Pump {
    pub origins: Origins,
    pub options: ImportOptions,
    detail: Detail,
    /// Kept from file to file, with the shapes that they have learnt.
    workers: Vec<(Decoder, Block)>,
}

impl Pump {
    pub fn new(detail: Detail, options: ImportOptions) -> Self {
        let origins = Origins::default();
        Self {
            workers: vec![(Decoder::new(origins.clone()).keeping(detail), Block::default())],
            origins,
            options,
            detail,
        }
    }

    /// Decodes what follows the last line end, unless it is half a record.
    pub fn last_line(&mut self, lines: &dyn Lines, defaults: &Defaults) -> Option<Batch> {
        let batch = self.workers[0].0.decode(lines.unfinished(), defaults);
        let is_half = batch.events.is_empty() && batch.examples.iter().any(|line| line.reason == CUT_SHORT);
        (!is_half).then_some(batch)
    }

    pub fn tool_file(&self, kind: Kind, defaults: &Defaults, file: &File) -> ToolFile {
        let written = file.metadata().ok().filter(Metadata::is_file);
        let written = written.map_or_else(Timestamp::now, |it| Timestamp::from_seconds(it.mtime() as f64));
        ToolFile::new(
            kind,
            FileFacts { path: Arc::clone(&defaults.path), written, options: self.options.clone() },
        )
    }

    /// Reads an input that will not grow, and comes from `file`. Gives what the user should know about it.
    pub fn run_to_the_end(
        &mut self,
        input: Input<'_>,
        (file, is_dry): (&File, &mut dyn FnMut() -> bool),
        defaults: &Defaults,
        take: &mut Take<'_>,
    ) -> io::Result<Option<String>> {
        match input {
            Input::Jsonl(mut lines) => {
                self.run(&mut lines, defaults, take)?;
                Ok(self.last_line(&lines, defaults).map(take).is_none().then(|| UNFINISHED_LINE.to_owned()))
            }
            Input::Other(import) => import.read(&mut self.workers[0].0, defaults, take),
            Input::Tool(kind, mut text) => {
                self.tool_file(kind, defaults, file).read_all(&mut text, is_dry, take)
            }
        }
    }

    /// Reads all whole lines. Threads are only started once there has been enough to share.
    pub fn run(&mut self, lines: &mut dyn Lines, defaults: &Defaults, take: &mut Take<'_>) -> io::Result<()> {
        let (decoder, block) = &mut self.workers[0];
        let mut read = 0;
        while read < 2 * BLOCK {
            let more = lines.fill(block);
            read += block.lines().len();
            if !(block.lines().is_empty() || take(decoder.decode(block.lines(), defaults))) || !more? {
                return Ok(());
            }
        }
        if self.workers.len() == 1 {
            let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
            self.workers.resize_with(threads, || {
                (Decoder::new(self.origins.clone()).keeping(self.detail), Block::default())
            });
        }
        let shared = Shared {
            intake: Mutex::new(Intake { lines, next: 0, end: None }),
            queue: Mutex::new(Queue {
                ready: BTreeMap::new(),
                next: 0,
                take: Some(take),
                stopped: false,
                awaited: false,
            }),
            room: Condvar::new(),
        };
        std::thread::scope(|scope| {
            let (own, others) = self.workers.split_at_mut(1);
            for (decoder, block) in others {
                // Without another thread, this one does it all.
                std::thread::Builder::new()
                    .spawn_scoped(scope, || shared.work(decoder, block, defaults))
                    .ok();
            }
            shared.work(&mut own[0].0, &mut own[0].1, defaults);
        });
        lock(&shared.intake).end.take().unwrap_or(Ok(()))
    }
}

struct Intake<'a> {
    lines: &'a mut dyn Lines,
    next: u64,
    end: Option<io::Result<()>>,
}

struct Queue<'a, 'b> {
    /// Batches that wait for an earlier one.
    ready: BTreeMap<u64, Batch>,
    next: u64,
    /// `None` while a thread is handing on batches.
    take: Option<&'a mut Take<'b>>,
    stopped: bool,
    /// Whether a thread waits for room.
    awaited: bool,
}

impl Queue<'_, '_> {
    fn is_full(&self) -> bool {
        self.ready.len() > BACKLOG.0
            || self.ready.values().map(|batch| batch.events.len()).sum::<usize>() > BACKLOG.1
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Shared<'a, 'b> {
    intake: Mutex<Intake<'a>>,
    queue: Mutex<Queue<'a, 'b>>,
    room: Condvar,
}

impl Shared<'_, '_> {
    /// Each thread decodes the block that it has read, which is then still in its cache.
    fn work(&self, decoder: &mut Decoder, block: &mut Block, defaults: &Defaults) {
        let _guard = StopOnPanic(self);
        while let Some(number) = self.read(block) {
            if !self.hand_on(number, decoder.decode(block.lines(), defaults)) {
                return;
            }
        }
    }

    fn read(&self, block: &mut Block) -> Option<u64> {
        let mut intake = lock(&self.intake);
        if intake.end.is_some() {
            return None;
        }
        intake.end = intake.lines.fill(block).map(|more| (!more).then_some(())).transpose();
        intake.next += 1;
        Some(intake.next - 1)
    }

    /// Leaves the batch for whichever thread is handing on, or else does that itself.
    fn hand_on(&self, number: u64, batch: Batch) -> bool {
        let mut queue = lock(&self.queue);
        queue.ready.insert(number, batch);
        if let Some(take) = queue.take.take() {
            while !queue.stopped
                && let next = queue.next
                && let Some(batch) = queue.ready.remove(&next)
            {
                drop(queue);
                let wanted = take(batch);
                queue = lock(&self.queue);
                queue.next += 1;
                queue.stopped |= !wanted;
                if std::mem::take(&mut queue.awaited) {
                    self.room.notify_all();
                }
            }
            queue.take = Some(take);
        }
        while queue.is_full() && !queue.stopped {
            queue.awaited = true;
            queue = self.room.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        !queue.stopped
    }
}

/// The other threads would wait for ever for the batch of one that panicked.
struct StopOnPanic<'s, 'a, 'b>(&'s Shared<'a, 'b>);

impl Drop for StopOnPanic<'_, '_, '_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            lock(&self.0.queue).stopped = true;
            self.0.room.notify_all();
        }
    }
}
