//! Following files that change under the reader.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::*;
use crate::format::encode::write_record;
use crate::source::Update;
use crate::testing::{at, origin, sample};

/// Samples whose allocated MiB are their numbers.
fn lines(numbers: Range<u64>) -> Vec<u8> {
    lines_of(0, numbers)
}

fn lines_of(rank: u32, numbers: Range<u64>) -> Vec<u8> {
    let mut text = Vec::new();
    for number in numbers {
        write_record(&sample(&origin(rank), number as f64, number), &mut text);
        text.push(b'\n');
    }
    text
}

fn feed(deliver: impl Fn(Vec<Update>) + Send + Sync + 'static) -> Feed {
    Feed::new(SessionSummary::begin("test", 1, Identity::default(), at(0.0)), deliver)
}

fn numbers(update: &Update) -> Vec<u64> {
    match update {
        Update::Events { events, .. } => {
            events.iter().map(|event| event.reading.allocated.unwrap().0 >> 20).collect()
        }
        _ => Vec::new(),
    }
}

struct Disk(tempfile::TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn append(&self, name: &str, text: &[u8]) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        File::options().append(true).create(true).open(self.path(name)).unwrap().write_all(text).unwrap();
    }

    fn write(&self, name: &str, text: &[u8]) {
        fs::write(self.path(name), text).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }
}

/// A follower whose passes the test makes itself.
struct Stepped {
    roots: FollowedPaths,
    reader: Reader,
    updates: Arc<Mutex<Vec<Update>>>,
}

impl Stepped {
    fn new(path: PathBuf) -> Self {
        let updates = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&updates);
        let outlet = Outlet::new(feed(move |more| sink.lock().extend(more)), "test".to_owned());
        Self {
            roots: FollowedPaths::new(&[path]),
            reader: Reader::new(outlet, Age::History, Detail::Whole, &ImportOptions::default()),
            updates,
        }
    }

    fn pass(&mut self) -> Vec<Update> {
        step(&mut self.roots, &mut self.reader, None);
        std::mem::take(&mut self.updates.lock())
    }

    /// The next pass must give these samples, in order, and skip nothing.
    #[track_caller]
    fn expect(&mut self, expected: Range<u64>) {
        let updates = self.pass();
        assert_eq!(updates.iter().flat_map(numbers).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        assert!(!updates.iter().any(|update| matches!(update, Update::Skipped { .. })), "{updates:?}");
    }
}

/// Runs `scenario` on `log.jsonl` with ten samples read, followed by its name and by its folder.
fn by_name_and_by_folder(scenario: impl Fn(&Disk, &mut Stepped)) {
    for followed in ["log.jsonl", ""] {
        let disk = Disk::new();
        disk.append("log.jsonl", &lines(0..10));
        let mut follower = Stepped::new(disk.path(followed));
        follower.expect(0..10);
        scenario(&disk, &mut follower);
        disk.append("log.jsonl", &lines(900..901));
        follower.expect(900..901);
    }
}

#[test]
fn a_half_written_line_waits_for_its_end() {
    by_name_and_by_folder(|disk, follower| {
        let line = lines(10..11);
        for piece in [&line[..300], &line[300..line.len() - 1]] {
            disk.append("log.jsonl", piece);
            follower.expect(0..0);
        }
        disk.append("log.jsonl", b"\n");
        follower.expect(10..11);
    });
}

#[test]
fn a_truncated_or_rewritten_file_is_read_from_its_start() {
    by_name_and_by_folder(|disk, follower| {
        disk.write("log.jsonl", b"");
        follower.expect(0..0);
        disk.append("log.jsonl", &lines(10..12));
        follower.expect(10..12);
        disk.write("log.jsonl", &lines(12..50));
        follower.expect(12..50);
    });
}

#[test]
fn what_a_rewritten_file_still_holds_is_not_counted_again() {
    by_name_and_by_folder(|disk, follower| {
        // A failed write is rolled back.
        disk.write("log.jsonl", &lines(0..7));
        follower.expect(0..0);
        disk.append("log.jsonl", &lines(10..15));
        follower.expect(10..15);
        // Its head is cut off.
        disk.write("log.jsonl", &lines(12..20));
        follower.expect(15..20);
        // A longer copy takes its place.
        disk.write(".copy", &lines(12..25));
        disk.rename(".copy", "log.jsonl");
        follower.expect(20..25);
    });
}

#[test]
fn a_renamed_file_is_finished_before_its_successor() {
    for old_name in ["log.jsonl.1", "earlier.jsonl", "old.jsonl"] {
        by_name_and_by_folder(|disk, follower| {
            disk.append("log.jsonl", &lines(10..13));
            disk.rename("log.jsonl", old_name);
            disk.append("log.jsonl", &lines(13..40));
            follower.expect(10..40);
        });
        by_name_and_by_folder(|disk, follower| {
            disk.rename("log.jsonl", old_name);
            disk.append(old_name, &lines(10..12));
            follower.expect(10..12);
        });
    }
}

#[test]
fn a_sink_is_followed_through_rollover_and_pruning() {
    let disk = Disk::new();
    let mut follower = Stepped::new(disk.path("runs"));
    assert!(
        matches!(&follower.pass()[..], [Update::Status(status)] if matches!(status.state, SourceState::Waiting(_)))
    );
    disk.append("runs/0/segment-999999.jsonl", &lines(0..5));
    follower.expect(0..5);
    disk.append("runs/0/segment-999999.jsonl", &lines(5..8));
    disk.append("runs/0/segment-1000001.jsonl", &lines(9..12));
    disk.append("runs/0/segment-1000000.jsonl", &lines(8..9));
    follower.expect(5..12);
    fs::remove_file(disk.path("runs/0/segment-999999.jsonl")).unwrap();
    disk.append("runs/0/segment-1000001.jsonl", &lines(12..14));
    follower.expect(12..14);
    fs::remove_dir_all(disk.path("runs")).unwrap();
    disk.append("runs/0/segment-1000001.jsonl", &lines(14..30));
    follower.expect(14..30);
}

#[test]
fn a_followed_file_is_finished_from_its_compressed_form() {
    for name in ["log.jsonl", "segment-000001.jsonl"] {
        let (disk, packed_name) = (Disk::new(), format!("{name}.gz"));
        let text = [lines(0..5), b"oops\n".to_vec(), lines(5..12)].concat();
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(&text).unwrap();
        let packed = packed.finish().unwrap();
        disk.write(name, &text[..text.len() - lines(10..12).len()]);
        let mut follower = Stepped::new(disk.path(""));
        follower.pass();
        disk.write(&packed_name, &packed[..packed.len() / 3]);
        for _ in 0..3 {
            let updates = follower.pass();
            assert!(
                updates.iter().all(|update| matches!(update, Update::Warning { text: None, .. })),
                "{updates:?}"
            );
        }
        disk.write(&packed_name, &packed);
        fs::remove_file(disk.path(name)).unwrap();
        follower.expect(10..12);
    }
}

#[test]
fn a_gap_is_told_until_it_is_filled_and_pruning_makes_none() {
    let disk = Disk::new();
    let write = |index: u64| disk.write(&format!("segment-{index:06}.jsonl"), &lines(index..index + 1));
    let warnings = |updates: Vec<Update>| -> Option<Vec<String>> {
        let texts = updates.into_iter().filter_map(|update| match update {
            Update::Warning { text, .. } => Some(text),
            _ => None,
        });
        Some(texts.collect::<Vec<_>>())
            .filter(|texts| !texts.is_empty())
            .map(|texts| texts.into_iter().flatten().collect())
    };
    (1..4).for_each(write);
    let mut follower = Stepped::new(disk.path(""));
    follower.expect(1..4);
    fs::remove_file(disk.path("segment-000002.jsonl")).unwrap();
    assert_eq!(warnings(follower.pass()), None);
    write(5);
    assert!(warnings(follower.pass()).unwrap()[0].contains("segment-000004.jsonl: it is missing"));
    write(4);
    assert_eq!(warnings(follower.pass()), Some(Vec::new()));
}

#[test]
fn a_crowd_of_ranks_holds_few_descriptors_and_misses_no_rollover() {
    let (disk, ranks) = (Disk::new(), 0..150);
    let write = |segment: u64| {
        for rank in ranks.clone() {
            disk.append(&format!("{rank}/segment-{segment:06}.jsonl"), &lines_of(rank, segment..segment + 1));
        }
    };
    write(1);
    let mut follower = Stepped::new(disk.path(""));
    let spare = follower.reader.spare_descriptors;
    let mut read = |passes| {
        (0..passes).flat_map(|_| follower.pass()).flat_map(|update| numbers(&update)).collect::<Vec<_>>()
    };
    assert_eq!(read(1), [1; 150]);
    write(1);
    assert_eq!(read(1), [1; 150]);
    write(2);
    assert_eq!(read(2), [2; 150]);
    assert!(follower.roots.is_crowded() && follower.reader.spare_descriptors == spare);
}

#[test]
fn only_what_comes_after_the_start_is_live_and_bad_lines_are_numbered() {
    let disk = Disk::new();
    disk.append("log.jsonl", &lines(0..2));
    let mut follower = Stepped::new(disk.path("log.jsonl"));
    disk.append("log.jsonl", &[b"oops\n".to_vec(), lines(2..3)].concat());
    assert!(matches!(&follower.pass()[..], [Update::Events { events, live: false }, _] if events.len() == 2));
    let later = follower.pass();
    assert!(
        matches!(&later[..], [Update::Skipped { count: 1, examples }, Update::Events { live: true, .. }] if examples[0].line == 3),
        "{later:?}"
    );
}

#[test]
fn blocks_decoded_side_by_side_come_out_in_order() {
    let disk = Disk::new();
    disk.append("log.jsonl", &[lines(0..4000), b"oops\n".to_vec()].concat());
    let updates = Stepped::new(disk.path("log.jsonl")).pass();
    assert!(updates.iter().flat_map(numbers).eq(0..4000));
    assert!(
        updates
            .iter()
            .any(|update| matches!(update, Update::Skipped { examples, .. } if examples[0].line == 4001))
    );
}

#[test]
fn with_no_notification_new_lines_and_ranks_appear_within_two_seconds() {
    let disk = Disk::new();
    disk.append("rank0/segment-000001.jsonl", &lines(0..1));
    let (sender, updates) = mpsc::channel();
    let feed = feed(move |more| {
        more.iter().flat_map(numbers).for_each(|number| sender.send(number).unwrap_or_default());
    });
    Follow {
        paths: vec![disk.path("")],
        options: ImportOptions::default(),
        manner: Manner::Poll,
        reading: None,
    }
    .start(feed.clone());
    let next = || updates.recv_timeout(Duration::from_secs(30)).unwrap();
    assert_eq!(next(), 0);
    disk.append("rank0/segment-000001.jsonl", &lines(1..2));
    disk.append("rank1/segment-000001.jsonl", &lines(2..3));
    let written = Instant::now();
    assert_eq!([next(), next()], [1, 2]);
    assert!(written.elapsed() < Duration::from_secs(2));
    feed.close();
}

#[test]
fn a_notification_names_the_path_that_changed() {
    let disk = Disk::new();
    disk.append("sink/segment-000001.jsonl", &lines(0..1));
    let (mut follower, mut watch) = (Stepped::new(disk.path("")), Watch::new(true));
    follower.pass();
    while watch.wait(&follower.roots).is_some() {}
    let heard = (0..10).find_map(|_| {
        disk.append("sink/segment-000001.jsonl", b"\n");
        watch.wait(&follower.roots)
    });
    assert!(heard.unwrap().contains(&disk.path("sink")));
}
