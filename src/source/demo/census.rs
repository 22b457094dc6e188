//! What a census would find in a rank of the demo's job.

use std::time::Duration;

use crate::model::{
    Bytes, Census, CensusRow, CensusTrigger, CodePlace, HolderGrowth, HolderKind, NamedHolder, Site,
    Timestamp,
};

/// By the phase that leaks: the holder, its kind, the function, and the source around the fourth line.
const HOLDERS: [(&str, &str, HolderKind, &str, [&str; 6]); 2] = [
    (
        "log_metrics",
        "trainer.callbacks[*].history",
        HolderKind::Graph,
        "log_metrics",
        [
            "    def log_metrics(self, model, batch):",
            "        logits = model(batch.inputs)",
            "        loss = cross_entropy(logits, batch.labels)",
            "        self.history.append(loss)",
            "        if len(self.history) % 100 == 0:",
            "            self.logger.log(mean(self.history[-100:]))",
        ],
    ),
    (
        "data",
        "loader.seen",
        HolderKind::Container,
        "__next__",
        [
            "    def __next__(self):",
            "        batch = next(self.batches)",
            "        batch = batch.to(self.device)",
            "        self.seen.append(batch)",
            "        return batch",
            "",
        ],
    ),
];

/// A rank's leak so far.
pub struct DemoLeak {
    pub phase: &'static str,
    pub steps: u32,
    pub each: Bytes,
    pub step_time: Duration,
}

pub fn census(leak: &DemoLeak, weights: Bytes, pid: u32, step: u32, time: Timestamp) -> Option<Census> {
    let (_, name, kind, function, text) = HOLDERS.into_iter().find(|holder| holder.0 == leak.phase)?;
    let (bytes, seconds) = (Bytes(leak.each.0 * u64::from(leak.steps)), leak.step_time.as_secs_f64());
    let bytes_per_s = leak.each.as_f64() / seconds;
    let graphs = if kind == HolderKind::Graph { ", with their autograd graphs" } else { "" };
    let what = format!("a list of {} tensors{graphs}", leak.steps);
    let row = |name: &str, depth, what: &str, bytes| CensusRow {
        name: name.to_owned(),
        depth,
        what: what.to_owned(),
        bytes,
        is_estimate: false,
        bytes_per_s: None,
        is_traceback: false,
        site: None,
    };
    let part = |sixteenths: u64| Bytes(weights.0 / 16 * sixteenths);
    let holders = vec![
        CensusRow { bytes_per_s: Some(bytes_per_s), ..row(name, 0, &what, bytes) },
        row("trainer.optimizer.state", 0, "a defaultdict of 291 dicts", part(8)),
        row("model", 0, "a Transformer", part(8)),
        row("model.blocks", 1, "a ModuleList", part(7)),
        row("model.embedding.weight", 1, "a parameter", part(1)),
    ];
    let site = Site { file: "train.py".to_owned(), line: 41, function: function.to_owned() };
    let kept = CodePlace { site, is_guess: false, first_line: 38, text: text.map(str::to_owned).into() };
    let holder = NamedHolder {
        name: Some(name.to_owned()),
        what,
        explained: Some(1.0),
        kept: Some(kept),
        ..NamedHolder::default()
    };
    let growth = HolderGrowth {
        holder,
        kind,
        bytes,
        bytes_per_s,
        bytes_per_step: Some(leak.each.as_f64()),
        items_per_step: Some(1.0),
        seconds: seconds * f64::from(leak.steps),
        cap: None,
    };
    let in_use = Some(weights.saturating_add(bytes));
    Some(Census {
        pid,
        taken_at: Some(time),
        trigger: CensusTrigger::Growth,
        step: Some(step.into()),
        in_use,
        found: in_use,
        holders,
        growth: Some(growth),
        ..Census::default()
    })
}
