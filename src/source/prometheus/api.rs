//! Prometheus's HTTP API: asking, and reading its answers and refusals.

use std::borrow::Cow;
use std::collections::BTreeMap;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use ureq::http::StatusCode;
use ureq::tls::{PemItem, RootCerts};

use super::error::{AnswerError, PrometheusError};
use crate::config::Settings;
use crate::format::input::read_text;
use crate::model::{Bytes, Timestamp};
use crate::system::http;

const QUERY_TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: Bytes = Bytes::mib(128);
const MAX_FILE_MIB: u64 = 4;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct MetricSeries {
    pub labels: Labels,
    pub points: Vec<(Timestamp, f64)>,
}

#[derive(Clone, Copy, Debug)]
pub enum When {
    At(Timestamp),
    Range { start: Timestamp, end: Timestamp, step: Duration },
}

pub struct Api {
    /// What messages call the server. It holds no password.
    pub name: String,
    /// A warning that came with an answer, such as that it is partial.
    pub warning: Option<String>,
    /// Bytes of answers so far.
    pub received: u64,
    url: String,
    agent: ureq::Agent,
    tenant: Option<String>,
    token_file: Option<PathBuf>,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self, PrometheusError> {
        let url = base_of(settings.prometheus.as_deref().unwrap_or_default());
        let server = http::server_of(url).ok_or(PrometheusError::Url)?;
        let roots = settings.ca_file.as_deref().map_or(Ok(RootCerts::PlatformVerifier), read_roots)?;
        settings.token_file.as_deref().map(read_token).transpose()?;
        Ok(Self {
            name: format!("Prometheus at {server}"),
            warning: None,
            received: 0,
            url: url.to_owned(),
            agent: http::agent(url, roots, QUERY_TIMEOUT, 3),
            tenant: settings.tenant.clone(),
            token_file: settings.token_file.clone(),
        })
    }

    /// The server's clock.
    pub fn now(&mut self) -> Result<Timestamp, PrometheusError> {
        let found = self.ask("query", &[("query", "vector(time())".to_owned())])?;
        Ok(found.iter().flat_map(|series| &series.points).next().map_or_else(Timestamp::now, |point| point.0))
    }

    pub fn query(&mut self, query: &str, when: When) -> Result<Vec<MetricSeries>, PrometheusError> {
        let query = ("query", query.to_owned());
        let time = |time: Timestamp| format!("{:.3}", time.seconds());
        match when {
            When::At(at) => self.ask("query", &[query, ("time", time(at))]),
            When::Range { start, end, step } => {
                let step = ("step", step.as_secs().to_string());
                self.ask("query_range", &[query, ("start", time(start)), ("end", time(end)), step])
            }
        }
    }

    fn ask(
        &mut self,
        endpoint: &str,
        parameters: &[(&str, String)],
    ) -> Result<Vec<MetricSeries>, PrometheusError> {
        let pairs = parameters.iter().map(|(name, value)| (*name, value.as_str()));
        let mut request = self.agent.get(format!("{}/api/v1/{endpoint}", self.url)).query_pairs(pairs);
        if let Some(tenant) = &self.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        // Read each time, since Kubernetes replaces a service account's token every hour.
        if let Some(file) = &self.token_file {
            request = request.header("Authorization", format!("Bearer {}", read_token(file)?));
        }
        let (status, body) = request
            .call()
            .and_then(|mut answer| {
                Ok((answer.status(), answer.body_mut().with_config().limit(LARGEST_ANSWER.0).read_to_vec()?))
            })
            .map_err(|error| self.failure(error))?;
        self.received += body.len() as u64;
        let (series, warning) = read_answer(status, &body)
            .map_err(|cause| PrometheusError::Answer { server: self.name.clone(), cause })?;
        if let Some(warning) = warning {
            self.warning = Some(format!("{} warns: {warning}", self.name));
        }
        Ok(series)
    }

    fn failure(&self, error: ureq::Error) -> PrometheusError {
        let server = self.name.clone();
        match error {
            ureq::Error::BodyExceedsLimit(_) => PrometheusError::TooLarge { server, most: LARGEST_ANSWER },
            _ if http::is_untrusted(&error) => PrometheusError::Untrusted { server, cause: error.into() },
            _ => PrometheusError::Unreachable { server, cause: error.into() },
        }
    }
}

/// The address without what a browser or another tool's settings add to it.
fn base_of(url: &str) -> &str {
    let url = url.split(['?', '#']).next().unwrap_or(url).trim_end_matches('/');
    let endings = ["/api/v1/query", "/api/v1", "/graph", "/query"];
    let bare = endings.into_iter().find_map(|ending| url.strip_suffix(ending));
    bare.filter(|bare| !bare.ends_with('/')).unwrap_or(url)
}

fn read_token(path: &Path) -> Result<String, PrometheusError> {
    let text = read_text(path, MAX_FILE_MIB).map_err(|cause| PrometheusError::Unreadable {
        flag: "--token-file",
        path: path.into(),
        cause,
    })?;
    let token = text.trim();
    let token = token.strip_prefix("Bearer ").unwrap_or(token);
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(PrometheusError::Token(path.into()));
    }
    Ok(token.to_owned())
}

fn read_roots(path: &Path) -> Result<RootCerts, PrometheusError> {
    // Not read as text: a bundle's comments may be in any encoding.
    let mut pem = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_MIB << 20).read_to_end(&mut pem))
        .map_err(|cause| PrometheusError::Unreadable { flag: "--ca-file", path: path.into(), cause })?;
    let certificates = ureq::tls::parse_pem(&pem).map_while(Result::ok).filter_map(|item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    });
    match &certificates.collect::<Vec<_>>()[..] {
        [] => Err(PrometheusError::NoCertificate(path.into())),
        certificates => Ok(RootCerts::new_with_certs(certificates)),
    }
}

#[derive(Deserialize)]
struct QueryResponse<'a> {
    #[serde(borrow)]
    data: Option<QueryData<'a>>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct QueryData<'a> {
    #[serde(borrow)]
    result: Option<Vec<RawSeries<'a>>>,
}

#[derive(Deserialize)]
struct RawSeries<'a> {
    #[serde(default)]
    metric: Labels,
    #[serde(borrow)]
    value: Option<RawSample<'a>>,
    #[serde(borrow, default)]
    values: Vec<RawSample<'a>>,
}

#[derive(Deserialize)]
struct RawSample<'a>(f64, #[serde(borrow)] Cow<'a, str>);

/// Seconds as the API writes them, which are whole milliseconds.
pub fn moment(seconds: f64) -> Timestamp {
    Timestamp(((seconds * 1e3).round() as i64).saturating_mul(1_000_000))
}

/// The series and the first warning.
fn read_answer(status: StatusCode, body: &[u8]) -> Result<(Vec<MetricSeries>, Option<String>), AnswerError> {
    let brief = |text: &str| text.chars().take(300).collect::<String>();
    match (status.as_u16(), serde_json::from_slice::<QueryResponse>(body)) {
        // Mimir's and Cortex's words for a missing header.
        (401, _) if String::from_utf8_lossy(body).contains("no org id") => Err(AnswerError::NoTenant(status)),
        (401 | 403, _) => Err(AnswerError::Unauthorized(status)),
        (_, Ok(QueryResponse { error: Some(error), .. })) => Err(AnswerError::Refused(brief(&error))),
        (200, Ok(QueryResponse { data: Some(data), warnings, .. })) => {
            let series = data.result.into_iter().flatten().map(|found| {
                let samples = found.value.into_iter().chain(found.values);
                let points =
                    samples.filter_map(|RawSample(time, value)| Some((moment(time), value.parse().ok()?)));
                MetricSeries { labels: found.metric, points: points.collect() }
            });
            Ok((series.collect(), warnings.unwrap_or_default().first().map(|text| brief(text))))
        }
        (429 | 500.., _) => Err(AnswerError::Unavailable(status)),
        _ => Err(AnswerError::NotTheApi(status)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const ANSWER: &str = r#"{"status":"success","warnings":["partial"],"data":{"resultType":"matrix","result":[{"metric":{"gpu":"0"},"values":[[1790000000.123,"5"],[1790000001,"+Inf"]]}]}}"#;

    #[test]
    fn an_answer_gives_exact_times_and_its_warning() {
        let (series, warning) = read_answer(StatusCode::OK, ANSWER.as_bytes()).unwrap();
        let points = [(Timestamp(1_790_000_000_123_000_000), 5.0), (moment(1_790_000_001.0), f64::INFINITY)];
        assert_eq!((&series[0].points[..], warning.as_deref()), (&points[..], Some("partial")));
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (status, body, why) in [
            (
                422,
                r#"{"status":"error","errorType":"execution","error":"too many samples"}"#,
                "too many samples",
            ),
            (401, "Unauthorized", "--token-file"),
            (401, "no org id\n", "--tenant"),
            (503, "Service Unavailable", "503"),
            (200, "<html>Grafana</html>", "not as the query API does"),
            (404, "{}", "404"),
        ] {
            let refusal = read_answer(StatusCode::from_u16(status).unwrap(), body.as_bytes()).unwrap_err();
            assert!(refusal.to_string().contains(why), "{refusal}");
        }
    }

    #[test]
    fn an_address_copied_from_a_browser_works() {
        for url in ["http://p/x", "http://p/x/", "http://p/x/graph?g0.expr=up", "http://p/x/api/v1/"] {
            assert_eq!(base_of(url), "http://p/x");
        }
        assert_eq!(base_of("http://query"), "http://query");
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn an_answer_is_read_as_written_and_refused_if_cut_short(
            labels in prop::collection::btree_map("[a-z_]{1,8}", "\\PC{0,8}", 0..4),
            samples in prop::collection::vec((0..4_000_000_000_000_i64, 0..1_u64 << 50), 0..5),
            cut: prop::sample::Index,
        ) {
            let pair = |&(ms, value): &(i64, u64)| format!(r#"[{}.{:03},"{value}"]"#, ms / 1000, ms % 1000);
            let (metric, values) = (serde_json::json!(labels), samples.iter().map(pair).collect::<Vec<_>>().join(","));
            let body = format!(r#"{{"status":"success","data":{{"result":[{{"metric":{metric},"values":[{values}]}}]}}}}"#);
            let points = samples.iter().map(|&(ms, value)| (Timestamp(ms * 1_000_000), value as f64)).collect();
            prop_assert_eq!(read_answer(StatusCode::OK, body.as_bytes()), Ok((vec![MetricSeries { labels, points }], None)));
            let torn = &body.as_bytes()[..cut.index(body.len())];
            prop_assert_eq!(read_answer(StatusCode::OK, torn), Err(AnswerError::NotTheApi(StatusCode::OK)));
        }

        #[test]
        fn a_damaged_answer_gives_only_what_a_plain_json_parser_finds_in_it(
            at in 0..ANSWER.len() - 4, cut in 0..4_usize, junk in "[0-9]{0,2}|[-\\[\\]{}\",:e]{0,2}|\\PC{0,2}",
        ) {
            let mut body = ANSWER.to_owned();
            body.replace_range(at..at + cut, &junk);
            let Ok((series, _)) = read_answer(StatusCode::OK, body.as_bytes()) else { return Ok(()) };
            let plain: serde_json::Value = serde_json::from_str(&body).unwrap();
            let items = |list: &serde_json::Value| list.as_array().cloned().unwrap_or_default();
            let point = |pair: &serde_json::Value| Some((moment(pair[0].as_f64()?), pair[1].as_str()?.parse().ok()?));
            let expected = items(&plain["data"]["result"]).into_iter().map(|found| MetricSeries {
                labels: serde_json::from_value(found["metric"].clone()).unwrap_or_default(),
                points: items(&found["values"]).iter().filter_map(point).collect(),
            });
            prop_assert_eq!(series, expected.collect::<Vec<_>>());
        }
    }
}
