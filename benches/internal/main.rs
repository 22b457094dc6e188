//! Measurements that need the crate's private parts. `benches/run.py` runs them by name.

#![expect(clippy::unwrap_used, reason = "a measurement that cannot run should stop")]

mod decoders;
mod frames;
mod leaks;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (name, rest) = arguments.split_first().unwrap();
    match name.as_str() {
        "decoders" => decoders::measure(rest),
        "frames" => frames::measure(),
        "leaks" => leaks::measure(rest),
        _ => panic!("there is no measurement called {name}"),
    }
}
