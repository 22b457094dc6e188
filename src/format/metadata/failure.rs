//! The keys of an OOM, a death or another failure.
//!
//! The first release knows a site and a process only as English, so they are stored both ways.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::format::json::{Object, lenient};
use crate::model::{CallSite, Exception, Failure, Holder, Site};

const INCIDENT: &str = "stormlog_tui_incident";
const RAISED_AT: &str = "Raised at ";

/// The package's rule for an `error` event.
pub fn is_oom(metadata: &Object) -> bool {
    ["oom_reason", "oom_dump_path"].iter().any(|key| metadata.get(*key).is_some_and(|value| !value.is_null()))
}

pub fn read(metadata: &Object) -> Failure {
    let text = |key: &str| metadata.get(key)?.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let [name, module, message] =
        ["exception_type", "exception_module", "exception_message"].map(|key| text(key).unwrap_or_default());
    let incident = metadata.get(INCIDENT).unwrap_or(&Value::Null);
    let mut failure = Failure {
        trigger: text("oom_reason"),
        exception: Some(Exception { name, module, message }).filter(|error| *error != Exception::default()),
        label: text("context"),
        call_sites: metadata
            .get("call_sites")
            .and_then(|sites| Vec::<CallSite>::deserialize(sites).ok())
            .unwrap_or_default(),
        bundle: text("oom_dump_path"),
        holders: incident["holders"].as_array().into_iter().flatten().filter_map(read_holder).collect(),
        ..lenient(incident)
    };
    if let Some((at, site)) =
        failure.facts.iter().enumerate().find_map(|(at, fact)| Some((at, read_site(fact)?)))
    {
        failure.facts.remove(at);
        failure.site.get_or_insert(site);
    }
    failure
}

pub fn write(failure: &Failure) -> Value {
    let mut incident = json!(failure);
    let raised_at = failure.site.iter().map(|site| format!("{RAISED_AT}{site}"));
    incident["facts"] = failure.facts.iter().cloned().chain(raised_at).collect();
    for (index, holder) in failure.holders.iter().enumerate() {
        incident["holders"][index]["name"] = holder.to_string().into();
    }
    let exception = failure.exception.as_ref();
    json!({
        "oom_reason": failure.trigger,
        "oom_dump_path": failure.bundle,
        "exception_type": exception.map(|error| &error.name),
        "exception_module": exception.map(|error| &error.module),
        "exception_message": exception.map(|error| &error.message),
        "context": failure.label,
        "call_sites": failure.call_sites,
        INCIDENT: incident,
    })
}

/// `Raised at train.py:41 (step)`.
fn read_site(fact: &str) -> Option<Site> {
    let (place, function) = fact.strip_prefix(RAISED_AT)?.strip_suffix(')')?.rsplit_once(" (")?;
    let (file, line) = place.rsplit_once(':')?;
    Some(Site { file: file.to_owned(), line: line.parse().ok()?, function: function.to_owned() })
}

/// The first release wrote only `name`: `python (pid 7, rank 1)`.
fn read_holder(stored: &Value) -> Option<Holder> {
    let holder = Holder::deserialize(stored).ok()?;
    if stored.get("pid").is_some() {
        return Some(holder);
    }
    let text = stored["name"].as_str()?;
    let parts = || {
        let (name, numbers) = text.strip_suffix(')')?.rsplit_once(" (pid ")?;
        let (pid, rank) = numbers.split_once(", rank ").unwrap_or((numbers, ""));
        Some((name, pid.parse().ok(), rank.parse().ok()))
    };
    let (name, pid, rank) = parts().unwrap_or((text, None, None));
    Some(Holder { name: Some(name.to_owned()), pid, rank, ..holder })
}
