//! `--webhook`. Its path is a secret, so messages name the server alone.

use std::time::Duration;

use serde_json::json;
use ureq::tls::RootCerts;

use crate::model::text::clean;
use crate::model::{Alert, Severity};
use crate::system::http;

pub const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

/// Posts the alert. `failed` hears of each retry. A gateway's error or a broken connection may follow
/// a post that the server took, so an alert can arrive twice, which is better than never.
pub fn post(url: &str, alert: &Alert, failed: &dyn Fn(&str)) -> Result<(), String> {
    let server = http::server_of(url).ok_or("the address is not a valid URL")?;
    // A redirect would turn the post into a get, and the alert would be lost without a word.
    let agent = http::agent(url, RootCerts::PlatformVerifier, PATIENCE, 0);
    let mut body = json!(alert);
    body["text"] = chat_text(alert).into();
    let mut pauses = RETRY_AFTER.into_iter();
    loop {
        let (why, passing) = match agent.post(url).content_type("application/json").send(body.to_string()) {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            Ok(answer) => {
                let status = answer.status();
                (format!("{server} answered {status}"), matches!(status.as_u16(), 429 | 502..=504))
            }
            Err(error) => {
                (format!("{server}: {}", http::explain(&error)), !matches!(error, ureq::Error::Timeout(_)))
            }
        };
        let Some(pause) = pauses.next().filter(|_| passing) else { return Err(why) };
        failed(&why);
        std::thread::sleep(pause);
    }
}

/// Slack and its kin read `<…>` as a link or a mention, so those characters are escaped.
fn chat_text(alert: &Alert) -> String {
    let state = if alert.severity == Severity::Info { "cleared" } else { alert.severity.name() };
    let job = alert.job_id.as_ref().map(|id| format!(", job {id}")).unwrap_or_default();
    let text = format!("stormlog-tui {state} on {}{job}: {}", alert.host, alert.message);
    clean(&text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
