//! CPU time of the decoder of line shapes against the plain decoder, on the given JSONL files.

use serde_json::json;
use stormlog_tui::internals::{Decoder, Defaults, Detail, Origins};

const ROUNDS: usize = 5;

pub fn measure(paths: &[String]) {
    for path in paths {
        let text = std::fs::read(path).unwrap();
        // Each round starts with nothing learnt, as a reader does.
        let seconds = |new: fn() -> Decoder| {
            let round = |_| {
                let began = cpu_seconds();
                std::hint::black_box(new().keeping(Detail::Whole).decode(&text, &Defaults::new(path)));
                cpu_seconds() - began
            };
            (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
        };
        let (shapes, plain) = (seconds(|| Decoder::new(Origins::default())), seconds(Decoder::plain));
        println!(
            "{}",
            json!({ "path": path, "shapes_s": shapes, "plain_s": plain, "ratio": plain / shapes })
        );
    }
}

fn cpu_seconds() -> f64 {
    // The kernel brings the figure up to date when the thread yields.
    std::thread::yield_now();
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    figures.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}
