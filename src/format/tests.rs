//! The layouts around the records, and what the tests of this module share.

use std::io::{self, Read};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::decode::{Batch, Decoder, Defaults, Origins};
use super::input::Input;
use super::lines::{Block, Lines};
use super::{input, limits, python};
use crate::model::{Bytes, Event};
use crate::testing::seeded;

/// What breaks parsers, and what a value may turn into.
const TOKENS: [&str; 40] = [
    "null",
    "true",
    "0",
    "-0",
    "7",
    "-7",
    "007",
    "1.0",
    "1.5",
    "1e3",
    "1E+400",
    "12345678",
    "1234567890123456",
    "4294967296",
    "9223372036854775807",
    "9223372036854775808",
    "123456789012345678901234",
    "NaN",
    "-Infinity",
    "\"\"",
    "\"x\"",
    "\"é\"",
    "\"a\\n\\u00e9\"",
    "\"\\udcff\"",
    "\"\\ud83d\\ude00\"",
    "[]",
    "{}",
    "{",
    "}",
    "[",
    "]",
    "\"",
    "'",
    "\\",
    ",",
    ":",
    ";",
    " ",
    "\n",
    "\u{1}",
];

pub fn corpus(item: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/corpus/{item}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// `text` with a few values replaced, or a few bytes changed, added or taken out.
pub fn mutated(text: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (0..10_u8, any::<prop::sample::Index>(), prop::sample::select(&TOKENS[..]), any::<u8>());
    prop::collection::vec(edit, 0..3).prop_map(move |edits| {
        let mut text = text.clone();
        for (kind, place, token, byte) in edits {
            let at = place.index(text.len() + 1);
            let colons: Vec<_> = memchr::memmem::find_iter(&text, "\":").collect();
            match kind {
                0 => text.insert(at, byte),
                1 => drop(text.drain(at..text.len().min(at + usize::from(byte % 16)))),
                2 => drop(text.splice(at..at, token.bytes())),
                3 if at < text.len() => text[at] = b'0' + byte % 10,
                _ if !colons.is_empty() => {
                    let start = place.get(&colons) + 2;
                    let start = start + usize::from(text.get(start) == Some(&b' '));
                    let length = text[start..].iter().take_while(|byte| !b",}".contains(byte)).count();
                    text.splice(start..start + length, token.bytes());
                }
                _ => text.truncate(at),
            }
        }
        text
    })
}

/// All that any input holds.
pub fn read(file: &[u8]) -> io::Result<Batch> {
    read_from(Box::new(file))
}

fn read_from(stream: input::Stream<'_>) -> io::Result<Batch> {
    let (mut decoder, defaults, mut all) =
        (Decoder::new(Origins::default()), Defaults::new("test"), Batch::default());
    let mut take = |mut batch: Batch| {
        batch.place_after(&mut all.lines);
        all.events.append(&mut batch.events);
        all.examples.append(&mut batch.examples);
        true
    };
    match input::open(stream, "test")? {
        Input::Other(import) => _ = import.read(&mut decoder, &defaults, &mut take)?,
        Input::Tool(_, mut stream) => _ = io::copy(&mut stream, &mut io::sink())?,
        Input::Jsonl(mut lines) => {
            let (mut block, mut text) = (Block::default(), Vec::new());
            while lines.fill(&mut block)? {
                text.extend_from_slice(block.lines());
            }
            take(decoder.decode(&[&text, lines.unfinished()].concat(), &defaults));
        }
    }
    Ok(all)
}

/// Gives a few bytes at a time, as a slow pipe does.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.1);
        self.0.read(&mut buffer[..count])
    }
}

fn samples() -> Vec<Vec<u8>> {
    let start = |item, lines| {
        corpus(item).split_inclusive(|&byte| byte == b'\n').take(lines).collect::<Vec<_>>().concat()
    };
    let lines = start("jsonl/cuda-python-json.jsonl", 3);
    let utf16 = String::from_utf8_lossy(&lines)
        .replace("cuda", "😀")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let mut gzip = Vec::new();
    flate2::read::GzEncoder::new(&lines[..], flate2::Compression::fast()).read_to_end(&mut gzip).unwrap();
    vec![
        corpus("exports/jax-monitor.json"),
        corpus("exports/cuda-legacy.json"),
        corpus("exports/cpu-legacy.csv"),
        corpus("diagnose/cuda-risk/telemetry_timeline.json"),
        start("exports/cuda-degraded.csv", 4),
        json!({ "a": "]", "telemetry_events": [{ "timestamp": 1, "memory_mb": 2 }], "b": 1 })
            .to_string()
            .into(),
        zstd::encode_all(&lines[..], 1).unwrap(),
        gzip,
        utf16,
        lines,
    ]
}

fn any_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,8}".prop_map(Value::from),
        "[\\[\\]{}\"\\\\ ,:]{0,5}".prop_map(Value::from)
    ];
    scalar.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((".{0,4}", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_file_reads_the_same_however_it_arrives(
        file in prop_oneof![9 => prop::sample::select(samples()).prop_flat_map(mutated), 1 => any::<Vec<u8>>()],
        piece in 1..200_usize,
    ) {
        let whole = read(&file).ok();
        prop_assert_eq!(&read_from(Box::new(Trickle(&file, piece))).ok(), &whole);
        let events = whole.unwrap_or_default().events;
        prop_assert!(events.iter().all(|event| serde_json::from_str::<Value>(&event.to_json()).is_ok()));
    }

    #[test]
    fn an_array_gives_its_elements_whatever_they_hold(values in prop::collection::vec(any_json(), 1..4)) {
        let record = |value: &Value| json!({ "timestamp": 1, "memory_mb": 2, "metadata": { "x": value } });
        let records: Vec<_> = values.iter().map(record).collect();
        for document in [format!("{:#}", json!(records)), json!({ "before": [records[0]], "events": records }).to_string()] {
            let events = read(document.as_bytes()).unwrap().events;
            let found: Vec<_> = events.iter().map(|event| event.metadata.parse()["x"].clone()).collect();
            prop_assert_eq!(&found, &values);
        }
    }

    #[test]
    fn a_csv_row_means_the_same_after_any_others(
        item in prop::sample::select(vec!["exports/cuda-degraded.csv", "exports/cpu-legacy.csv"]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(vec!["", "7", "x", "-1"])), 1..6),
    ) {
        let file = corpus(item);
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(&file[..]);
        let mut rows: Vec<Vec<String>> = reader.deserialize().take(4).map(Result::unwrap).collect();
        for (place, text) in edits {
            let mut row = rows[3].clone();
            *place.get_mut(&mut row) = text.to_owned();
            rows.push(row);
        }
        let events = |data: &[Vec<String>]| -> Vec<Event> {
            let mut writer = csv::Writer::from_writer(Vec::new());
            rows[..1].iter().chain(data).for_each(|row| writer.write_record(row).unwrap());
            read(&writer.into_inner().unwrap()).unwrap().events
        };
        prop_assert_eq!(events(&rows[1..]), rows[1..].chunks(1).flat_map(events).collect::<Vec<_>>());
    }

    #[test]
    fn repair_leaves_sound_json_alone(value in any_json()) {
        prop_assert_eq!(python::repair(&value.to_string()).into_owned(), value.to_string());
    }

    #[test]
    fn a_damaged_repr_is_refused_or_read_as_sound_json(text in mutated(REPR.into())) {
        if let Some(value) = python::read_repr(&String::from_utf8_lossy(&text)) {
            prop_assert_eq!(serde_json::from_str::<Value>(&value.to_string()).unwrap(), value);
        }
    }
}

const REPR: &str = r#"{'a': (1, -2.5e-05,), "it's": [True, None, nan, -inf], 3: '\x1b\u00e9\U0001f600\udcff\'', 'n': np.float32(0.5), 's': {7}}"#;

#[test]
fn a_python_repr_is_read() {
    let expected = json!({ "a": [1, -2.5e-5], "it's": [true, null, null, null], "3": "\x1bé😀\u{fffd}'", "n": "np.float32(0.5)", "s": [7] });
    assert_eq!(python::read_repr(REPR), Some(expected));
    assert_eq!(python::read_repr(&"[".repeat(100_000)), None);
}

#[test]
fn pythons_extensions_are_repaired_outside_strings_only() {
    let repaired = python::repair(r#"[NaN, -Infinity, 1e999, "NaN \\udcff \udcff \ud83d\ude00", 1e-05]"#);
    assert_eq!(repaired, r#"[null, null, null, "NaN \\udcff \ufffd \ud83d\ude00", 1e-05]"#);
}

#[test]
fn spreadsheet_numbers_are_read_or_refused() {
    let read = |cell: &str, delimiter: char| {
        let batch = read(
            format!(
                "timestamp{delimiter}memory_change{delimiter}memory_mb\n1{delimiter}\"{cell}\"{delimiter}1\n"
            )
            .as_bytes(),
        );
        batch.map(|batch| {
            batch.events.first().map_or_else(|| json!(batch.examples[0].reason), |event| json!(event.change))
        })
    };
    for (cell, delimiter, value) in [
        ("5077352448.0", ',', json!(5_077_352_448_u64)),
        ("5077352448,0", ';', json!(5_077_352_448_u64)),
        ("5,077,352,448.00", ',', json!(5_077_352_448_u64)),
        ("5.077.352.448", ';', json!(5_077_352_448_u64)),
        ("5\u{202f}077\u{202f}352\u{202f}448", ';', json!(5_077_352_448_u64)),
        ("5.077352448E+09", ',', json!(5_077_352_448_u64)),
        ("13.158", ';', json!(13_158)),
        ("512,000", ',', json!(512_000)),
        ("512.000", ',', json!(512)),
        ("(12)", ',', json!(-12)),
        ("#N/A", '\t', json!(null)),
        ("1,2,3", ',', json!("`memory_change` is \"1,2,3\", which is not a number")),
    ] {
        assert_eq!(read(cell, delimiter).unwrap(), value, "{cell}");
    }
    for (cell, delimiter, cause) in
        [("1,02E+10", ';', "precision is lost"), ("512.000", ';', "thousands or decimals")]
    {
        let message = read(cell, delimiter).unwrap_err().to_string();
        assert!(message.contains("line 2: `memory_change`") && message.contains(cause), "{message}");
    }
}

#[test]
fn a_skipped_record_of_any_format_has_its_line_in_the_file() {
    for file in [
        "Title\n\ntimestamp,memory_allocated\n1,5\n2,x\n3,5\n",
        "Title\r\n\r\ntimestamp,memory_allocated\r\n1,5\r\n2,x\r\n3,5\r\n",
        "Title\n[\n{\"timestamp\": 1,\n\"memory_allocated\": 5},\n{},\n{\"timestamp\": 3, \"memory_allocated\": 5}]",
        "Title\n\n\n\n{\"timestamps\": [1, 2, 3], \"allocated\": [5, -1, 5]}\n",
    ] {
        let batch = read(file.as_bytes()).unwrap();
        let sizes: Vec<_> = batch.events.iter().map(|event| event.reading.allocated).collect();
        assert_eq!((sizes, batch.examples[0].line), (vec![Some(Bytes(5)); 2], 5), "{file}");
    }
}

#[test]
fn input_past_a_limit_is_refused_by_its_name() {
    let endless = |start: &'static [u8], byte| {
        read_from(Box::new(start.chain(io::repeat(byte)))).unwrap_err().to_string()
    };
    assert!(endless(b"[[", b'[').contains("limit of 100 levels"));
    assert!(endless(b"{\n\"note\": \"", b'x').contains("limit of 64.0 MiB"));
    assert!(endless(b"timestamp,event_type\n1,\"", b'x').contains("limit of 8.0 MiB"));
    let frame = zstd::encode_all(&vec![b'x'; limits::LINE][..], 1).unwrap();
    assert!(read(&frame.repeat(4096)).unwrap_err().to_string().contains("limit of 1000 times"));
}
