//! The `stormlog-tui` program.

fn main() -> std::process::ExitCode {
    stormlog_tui::main()
}
