//! Findings, as `report`, `record` and the screen give them.

mod made_up;
mod recorded;
mod start_up;

use serde_json::Value;

use crate::support::Home;

/// The findings of `report --json`, and the exit code of `--check`.
fn check(home: &Home, path: &std::path::Path) -> (Vec<Value>, Option<i32>) {
    let finished = home.run(&["report", "--json", "--check", path.to_str().unwrap()]);
    (finished.json()["findings"].as_array().unwrap().clone(), finished.code)
}

fn kinds_and_ranks(findings: &[Value]) -> Vec<(&str, u64)> {
    findings
        .iter()
        .map(|finding| (finding["kind"].as_str().unwrap(), finding["rank"].as_u64().unwrap()))
        .collect()
}
