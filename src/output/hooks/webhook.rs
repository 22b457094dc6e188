//! `--webhook`. Its path is a secret, so messages name the server alone.

use std::time::Duration;

use ureq::tls::RootCerts;

use super::error::HookError;
use super::payload;
use crate::model::Alert;
use crate::system::http;

pub const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

/// Posts the alert. `failed` is called before each retry. A gateway's error or a broken connection may follow
/// a post that the server took, so an alert can arrive twice, which is better than never.
pub fn post(url: &str, alert: &Alert, failed: &dyn Fn(&HookError)) -> Result<(), HookError> {
    let server = http::server_of(url).ok_or(HookError::Url)?;
    // A redirect would turn the post into a get, and the alert would be lost without a word.
    let agent = http::agent(url, RootCerts::PlatformVerifier, WEBHOOK_TIMEOUT, 0);
    let body = payload::body(url, alert).to_string();
    let mut pauses = RETRY_AFTER.into_iter();
    loop {
        let (why, passing) = match agent.post(url).content_type("application/json").send(&body) {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            Ok(answer) => {
                let status = answer.status();
                (
                    HookError::Status { server: server.clone(), status },
                    matches!(status.as_u16(), 429 | 502..=504),
                )
            }
            Err(error) => {
                let may_pass = !matches!(error, ureq::Error::Timeout(_));
                (HookError::Request { server: server.clone(), cause: error.into() }, may_pass)
            }
        };
        let Some(pause) = pauses.next().filter(|_| passing) else { return Err(why) };
        failed(&why);
        std::thread::sleep(pause);
    }
}
