//! `compare --json`.

use serde_json::{Value, json};

use super::{Comparison, change};
use crate::format::escape;
use crate::output::report::json::{BreakdownRow, finding};

const SCHEMA: u32 = 1;

impl Comparison<'_> {
    pub fn json(&self, ascii: bool) -> String {
        let devices = self.pairs.iter().map(|pair| {
            let origin = &pair.series[1].origin;
            json!({
                "host": origin.host,
                "rank": origin.identity.rank,
                "device_id": origin.device.id,
                "peak_a": pair.peaks[0],
                "peak_b": pair.peaks[1],
                "change_bytes": pair.change(),
                "regressed": pair.is_over,
            })
        });
        let sites = self.sites().into_iter().map(|(site, held)| {
            json!({ "file": site.file, "line": site.line, "function": site.function, "bytes": change(held) })
        });
        let [a, b] = self.runs.map(|run| {
            let breakdown = run.breakdowns().into_iter().map(|(series, it)| BreakdownRow::of(series, it));
            json!({
                "name": run.name,
                "verdict": run.assessment.verdict(),
                "exit_status": run.store.exit_status(),
                "breakdown": breakdown.collect::<Vec<_>>(),
                "findings": run.findings.iter().map(|it| finding(it, run.store)).collect::<Vec<_>>(),
            })
        });
        let phases = self
            .phases()
            .into_iter()
            .map(|(name, [a, b])| json!({ "phase": name, "peak_a": a, "peak_b": b }));
        let holders = self
            .holders()
            .into_iter()
            .map(|(name, [a, b])| json!({ "holder": name, "bytes_a": a, "bytes_b": b }));
        let document = json!({
            "schema": SCHEMA,
            "regressed": self.has_regressed(),
            "message": self.headline().text,
            "peak_change_bytes": self.pairs[0].change(),
            "devices": devices.collect::<Value>(),
            "sites": sites.collect::<Value>(),
            "phases": phases.collect::<Value>(),
            "holders": holders.collect::<Value>(),
            "new_findings": self.new_findings.iter().map(|it| finding(it, self.runs[1].store)).collect::<Vec<_>>(),
            "a": a,
            "b": b,
            "warnings": self.warnings(),
        });
        escape::for_a_terminal(&format!("{document:#}"), ascii) + "\n"
    }
}
