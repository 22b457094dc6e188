//! A bundle's risk flags, and suggestions that fit the evidence and the framework.

use crate::analysis::Analyst;
use crate::analysis::advice::{
    LARGER_SHM, LESS_HOST_MEMORY, LOWER_PEAK, SMALLER_BATCH, against_fragmentation,
};
use crate::model::text::{count, percent};
use crate::model::{Finding, FindingKind, Health, Pool, Process, Severity};
use crate::store::{Series, Store};

/// The package's own level, so that its bundles and ours mean the same.
const HIGH_UTILIZATION: f64 = 0.85;

#[derive(Debug)]
pub struct Risks {
    pub ooms: u64,
    pub is_full: bool,
    pub is_fragmented: bool,
    /// Why nothing can be said, if no flag is up and there were no figures to judge.
    pub failure: Option<String>,
    pub headline: String,
    pub suggestions: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framework {
    PyTorch,
    Jax,
    TensorFlow,
    Unknown,
}

impl Risks {
    /// With `is_alone`, only `judged` counts. Otherwise so do the host's limits, and an OOM or
    /// fragmentation anywhere.
    pub fn of(
        store: &Store,
        analyst: &Analyst,
        findings: &[Finding],
        processes: &[Process],
        judged: Option<&Series>,
        is_alone: bool,
    ) -> Self {
        let is_judged = |id| judged.is_some_and(|judged| judged.id == id);
        let limits =
            || store.current().filter(|series| !is_alone && series.origin.device.pool != Pool::Device);
        let full: Vec<_> = judged
            .into_iter()
            .chain(limits())
            .filter(|series| share(series) >= Some(HIGH_UTILIZATION))
            .collect();
        let others = store.current().filter(|_| !is_alone);
        let mut measured = judged.into_iter().chain(others).filter(|series| has_figures(series));
        let fragmented = measured.find_map(|series| Some((series, analyst.harmful_fragmentation(series)?)));
        let relevant = || findings.iter().filter(|finding| !is_alone || is_judged(finding.series));
        let ooms = relevant().filter(|finding| finding.kind == FindingKind::Oom);
        let ooms = ooms.filter_map(|finding| store.find(&finding.origin)).map(|id| analyst.ooms(id)).sum();

        let fullness =
            |series: &Series| format!("{} is {} full", series.origin.subject(), percent(share(series)));
        let mut reasons: Vec<_> = (ooms > 0).then(|| count(ooms, "OOM")).into_iter().collect();
        reasons.extend(full.iter().map(|series| fullness(series)));
        reasons.extend(
            fragmented.map(|(series, value)| {
                format!("{} has a fragmentation of {value:.2}", series.origin.subject())
            }),
        );
        // A device that works without a figure of its own, as on unified memory, goes by the host's.
        let is_seen = |series: &Series| {
            has_figures(series) || series.health != Health::Unhealthy && limits().any(has_figures)
        };
        let failure = (reasons.is_empty() && !judged.is_some_and(is_seen))
            .then(|| judged.map_or_else(|| "no device answered".to_owned(), no_figures));
        let headline = match judged {
            _ if !reasons.is_empty() => format!("memory risk: {}", reasons.join("; ")),
            Some(series) if share(series).is_some() => format!("no memory risk: {}", fullness(series)),
            Some(series) => format!("how full {} is cannot be told", series.origin.subject()),
            None => "there were no figures to judge".to_owned(),
        };

        // The findings know the cause, where one can be told, so their advice leads.
        let is_telling =
            |finding: &&Finding| finding.severity != Severity::Info && finding.kind != FindingKind::Pressure;
        let mut all: Vec<_> =
            relevant().filter(is_telling).take(3).flat_map(|finding| finding.advice.clone()).collect();
        all.extend(full.iter().flat_map(|series| when_full(series, processes)));
        let measure = fragmented.and_then(|(series, _)| series.fragmentation());
        all.extend(
            measure
                .into_iter()
                .flat_map(|found| against_fragmentation(found.by_largest_block))
                .map(str::to_owned),
        );
        all.extend(judged.and_then(|series| otherwise(series, all.is_empty())));
        let mut suggestions = Vec::new();
        for suggestion in all {
            if !suggestions.contains(&suggestion) {
                suggestions.push(suggestion);
            }
        }
        Self {
            ooms,
            is_full: !full.is_empty(),
            is_fragmented: fragmented.is_some(),
            failure,
            headline,
            suggestions,
        }
    }

    pub fn any(&self) -> bool {
        self.ooms > 0 || self.is_full || self.is_fragmented
    }
}

fn share(series: &Series) -> Option<f64> {
    series.current().share()
}

fn has_figures(series: &Series) -> bool {
    series.current().point.is_some()
}

fn no_figures(series: &Series) -> String {
    format!("{} gives no figures now{}", series.origin.subject(), cause(series))
}

fn cause(series: &Series) -> String {
    series.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default()
}

/// By who wrote the records, or else by the commands of the device's processes and their launchers.
fn framework(series: &Series, processes: &[Process]) -> Framework {
    let device = &series.origin.device;
    let holders =
        || processes.iter().filter(|process| process.devices.iter().any(|held| held.device_id == device.id));
    let launchers =
        processes.iter().filter(|process| holders().any(|holder| holder.parent == Some(process.pid)));
    let commands = holders().chain(launchers).filter_map(|process| process.command.as_deref());
    let named = |text: &str| {
        let text = text.to_ascii_lowercase();
        let names = [
            ("jax", Framework::Jax),
            ("tensorflow", Framework::TensorFlow),
            ("torch", Framework::PyTorch),
            ("deepspeed", Framework::PyTorch),
        ];
        names.into_iter().find(|(name, _)| text.contains(name)).map(|(_, framework)| framework)
    };
    let by_counters = match () {
        () if series.extras.largest_free.is_some() || device.backend == "tpu" => Some(Framework::Jax),
        () => series.reading.inactive.map(|_| Framework::PyTorch),
    };
    named(&series.origin.collector)
        .or(by_counters)
        .or_else(|| commands.into_iter().find_map(named))
        .unwrap_or(Framework::Unknown)
}

fn when_full(series: &Series, processes: &[Process]) -> Vec<String> {
    let device = &series.origin.device;
    let lines = match (device.pool, device.limit_source.as_deref()) {
        (Pool::Shm, _) => vec![LARGER_SHM],
        (_, Some("cgroup")) => {
            vec![LESS_HOST_MEMORY, "The cgroup's limit binds: --mem sets it in Slurm, --memory in Docker."]
        }
        _ if device.is_host() => vec![LESS_HOST_MEMORY, "Stop other large processes."],
        _ => on_a_device(framework(series, processes), series.reading.allocated.is_none()),
    };
    let holders =
        processes.iter().filter(|process| process.devices.iter().any(|held| held.device_id == device.id));
    let sharing = Some(holders.count()).filter(|&holders| holders > 1).map(|holders| {
        format!(
            "{holders} processes hold {}: move those that do not need it to another device.",
            device.label()
        )
    });
    sharing.into_iter().chain(lines.into_iter().map(str::to_owned)).collect()
}

fn on_a_device(framework: Framework, is_drivers_figure: bool) -> Vec<&'static str> {
    let (pool, saving) = match framework {
        Framework::PyTorch => (
            None,
            "Train under torch.autocast, evaluate under torch.inference_mode, and recompute activations with torch.utils.checkpoint.",
        ),
        Framework::Jax => (
            Some(
                "JAX takes most of a GPU at start, which looks like use: set XLA_PYTHON_CLIENT_PREALLOCATE=false to see the real need.",
            ),
            "Compute in bfloat16, donate the state to jax.jit (donate_argnums), and recompute activations with jax.checkpoint.",
        ),
        Framework::TensorFlow => (
            Some(
                "TensorFlow takes the whole GPU at start, which looks like use: set TF_FORCE_GPU_ALLOW_GROWTH=true to see the real need.",
            ),
            "Use the mixed_float16 policy, and recompute activations with tf.recompute_grad.",
        ),
        Framework::Unknown => (None, LOWER_PEAK),
    };
    pool.filter(|_| is_drivers_figure).into_iter().chain([SMALLER_BATCH, saving]).collect()
}

/// What holds whether or not a flag is up.
fn otherwise(series: &Series, is_all_well: bool) -> Option<String> {
    let peak = series.peak_share();
    if !has_figures(series) {
        Some(no_figures(series) + ".")
    } else if series.health == Health::Degraded {
        Some(format!("{} gives only some of its counters{}.", series.origin.subject(), cause(series)))
    } else if is_all_well && peak >= Some(HIGH_UTILIZATION) {
        Some(format!("It peaked at {}, and it is the peak that fails: leave it more room.", percent(peak)))
    } else {
        series.reading.allocated.is_none().then(|| {
            "A driver cannot tell live tensors from cache or a preallocated pool: start the job with `stormlog-tui run` to see them."
                .to_owned()
        })
    }
}
