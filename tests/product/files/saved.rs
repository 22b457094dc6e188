//! Files as people save them.

use std::io::Read;

use serde_json::Value;

use super::{assert_same, copy_folder, expected, home_with, text_of};
use crate::support::Home;

fn gzip(content: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    flate2::read::GzEncoder::new(content, flate2::Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// Under a name that gives nothing away.
fn report_of(content: impl AsRef<[u8]>) -> Value {
    home_with("saved", content).run(&["report", "--json", "saved"]).json()
}

/// The rows of a CSV of the corpus with semicolons, each cell changed by its column's name.
fn resaved(item: &str, change: impl Fn(&str, &str) -> String) -> String {
    let (text, mut writer) =
        (text_of(item), csv::WriterBuilder::new().delimiter(b';').from_writer(Vec::new()));
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let header = reader.headers().unwrap().clone();
    writer.write_record(header.iter().map(|name| name.replace('_', " ").to_uppercase())).unwrap();
    for row in reader.records() {
        writer.write_record(header.iter().zip(&row.unwrap()).map(|(name, cell)| change(name, cell))).unwrap();
    }
    String::from_utf8(writer.into_inner().unwrap()).unwrap()
}

#[test]
fn encodings_line_ends_and_compression_change_nothing() {
    for item in ["jsonl/cuda-python-json.jsonl", "exports/jax-track.json", "exports/cuda-degraded.csv"] {
        let text = text_of(item);
        let (front, back) = text.as_bytes().split_at(text.len() / 2);
        for (form, content) in [
            ("a mark and CRLF", format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes()),
            ("blank lines", format!("\n \n{}", text.replace('\n', "\n\n")).into_bytes()),
            ("UTF-16", utf16(&format!("\u{feff}{text}"), u16::to_le_bytes)),
            ("UTF-16 with no mark", utf16(&text, u16::to_be_bytes)),
            ("two gzip members", [gzip(front), gzip(back)].concat()),
            ("two zstd frames", [front, back].map(|half| zstd::encode_all(half, 1).unwrap()).concat()),
            ("compressed UTF-16", gzip(&utf16(&text, u16::to_le_bytes))),
        ] {
            let report = report_of(content);
            assert_same(&report, &expected()[item], &format!("{item} with {form}"));
            assert_eq!(report["warnings"], Value::Array(Vec::new()), "{item} with {form}");
        }
    }
}

#[test]
fn a_folder_whose_files_were_all_compressed_reads_the_same() {
    let oom = "oom/cuda/oom_dump_20261225T012224Z_13611_cuda_1";
    for item in ["ranks/torchrun-4", "sinks/cpu-three-sessions", "diagnose/cuda-risk", oom] {
        let home = Home::new();
        copy_folder(&home, item, "packed", &|name, content| (name + ".gz", gzip(&content)));
        assert_same(&home.run(&["report", "--json", "packed"]).json(), &expected()[item], item);
    }
}

#[test]
fn a_launchers_lines_are_counted_and_its_prefixes_passed_over() {
    let item = "jsonl/cuda-phases.jsonl";
    let prefixed = text_of(item).lines().flat_map(|line| ["[rank0]: ", line, "\n"]).collect::<String>();
    let report =
        report_of(format!("[2026-12-25 01:22:05] torchrun: starting\n{{'loss': 0.5}}\n{prefixed}done"));
    assert_same(&report, &expected()[item], item);
    assert_eq!(report["skipped_lines"], 3);
}

#[test]
fn records_laid_out_by_other_tools_read_the_same() {
    let item = "jsonl/cpu-v4.jsonl";
    let records: Vec<Value> = text_of(item).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let pretty = records.iter().map(|record| format!("{record:#}")).collect::<Vec<_>>().join("\n");
    let wrapped = serde_json::json!({ "events": [], "telemetry_events": records }).to_string();
    for content in [pretty, wrapped, format!("saving\n{:#}", Value::from(records))] {
        assert_same(&report_of(content), &expected()[item], item);
    }
}

#[test]
fn a_csv_that_went_through_a_spreadsheet_reads_the_same() {
    for item in ["exports/cuda-degraded.csv", "exports/cpu-legacy.csv"] {
        let table =
            resaved(
                item,
                |_, cell| if cell.parse::<f64>().is_ok() { cell.replace('.', ",") } else { cell.to_owned() },
            );
        assert_same(
            &report_of(format!("sep=;\nMemory, night run;;\n;;\n{table};;;\n")),
            &expected()[item],
            item,
        );
    }
}

#[test]
fn precision_that_a_spreadsheet_lost_is_named() {
    let with_times = |change: fn(&str) -> String| {
        resaved(
            "exports/cpu-v4.csv",
            |name, cell| if name == "timestamp_ns" { change(cell) } else { cell.to_owned() },
        )
    };
    let run = home_with("sheet.csv", with_times(|_| "1,79E+18".to_owned())).run(&["report", "sheet.csv"]);
    assert!(
        run.code == Some(1)
            && run.stderr.contains("line 2: `timestamp_ns` is 1,79E+18")
            && run.stderr.contains("precision"),
        "{run:?}"
    );
    let report = report_of(with_times(|cell| format!("{}0000", &cell[..15])));
    assert!(report["warnings"][0].as_str().unwrap().contains("only 15 digits"));
}

#[test]
fn a_file_that_was_cut_short_gives_its_start_and_a_warning() {
    let (json, packed) =
        (text_of("exports/cuda-v4.json"), gzip(text_of("jsonl/cuda-phases.jsonl").as_bytes()));
    for content in [json.as_bytes(), &packed] {
        let report = report_of(&content[..content.len() * 3 / 4]);
        assert!(
            report["events"].as_u64() > Some(10)
                && report["warnings"][0].as_str().unwrap().contains("cut short"),
            "{report}"
        );
    }
}
