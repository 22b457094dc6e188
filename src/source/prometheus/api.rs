//! Prometheus's HTTP API: asking, and reading its answers and refusals.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use ureq::http::StatusCode;
use ureq::tls::{PemItem, RootCerts};

use crate::config::Settings;
use crate::model::{Bytes, Timestamp};
use crate::system::http;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_ANSWER: Bytes = Bytes::mib(128);
const LARGEST_FILE: Bytes = Bytes::mib(4);

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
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
    pub remark: Option<String>,
    /// Bytes of answers so far.
    pub received: u64,
    url: String,
    agent: ureq::Agent,
    token_file: Option<PathBuf>,
}

impl Api {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let url = base_of(settings.prometheus.as_deref().unwrap_or_default());
        let server = http::server_of(url).ok_or("--prometheus is not a URL such as http://localhost:9090")?;
        let roots = settings.ca_file.as_deref().map_or(Ok(RootCerts::PlatformVerifier), read_roots)?;
        settings.token_file.as_deref().map(read_token).transpose()?;
        Ok(Self {
            name: format!("Prometheus at {server}"),
            remark: None,
            received: 0,
            url: url.to_owned(),
            agent: http::agent(url, roots, PATIENCE, 3),
            token_file: settings.token_file.clone(),
        })
    }

    /// The server's clock.
    pub fn now(&mut self) -> Result<Timestamp, String> {
        let found = self.ask("query", &[("query", "vector(time())".to_owned())])?;
        Ok(found.iter().flat_map(|series| &series.points).next().map_or_else(Timestamp::now, |point| point.0))
    }

    pub fn query(&mut self, query: &str, when: When) -> Result<Vec<Series>, String> {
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

    fn ask(&mut self, endpoint: &str, parameters: &[(&str, String)]) -> Result<Vec<Series>, String> {
        let pairs = parameters.iter().map(|(name, value)| (*name, value.as_str()));
        let mut request = self.agent.get(format!("{}/api/v1/{endpoint}", self.url)).query_pairs(pairs);
        // Read each time, since Kubernetes replaces a service account's token every hour.
        if let Some(file) = &self.token_file {
            request = request.header("Authorization", format!("Bearer {}", read_token(file)?));
        }
        let (status, body) = request
            .call()
            .and_then(|mut answer| {
                Ok((answer.status(), answer.body_mut().with_config().limit(LARGEST_ANSWER.0).read_to_vec()?))
            })
            .map_err(|error| self.unreachable(&error))?;
        self.received += body.len() as u64;
        let (series, remark) = read_answer(status, &body).map_err(|why| format!("{} {why}", self.name))?;
        if let Some(remark) = remark {
            self.remark = Some(format!("{} warns: {remark}", self.name));
        }
        Ok(series)
    }

    fn unreachable(&self, error: &ureq::Error) -> String {
        let why = http::explain(error);
        match error {
            ureq::Error::BodyExceedsLimit(_) => {
                format!("{} answered with more than {LARGEST_ANSWER}; narrow it with --selector", self.name)
            }
            _ if why.contains("certificate") => {
                format!("cannot trust {}: {why}; name its authority's certificate with --ca-file", self.name)
            }
            _ => format!("cannot reach {}: {why}; check the address, and that it is running", self.name),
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

fn read_file(flag: &str, path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE.0).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("cannot read {flag} {}: {error}", path.display())),
    }
}

fn read_token(path: &Path) -> Result<String, String> {
    let text = String::from_utf8_lossy(&read_file("--token-file", path)?).into_owned();
    let token = text.trim_start_matches('\u{feff}').trim();
    let token = token.strip_prefix("Bearer ").unwrap_or(token);
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("--token-file {} must hold the token alone, on one line", path.display()));
    }
    Ok(token.to_owned())
}

fn read_roots(path: &Path) -> Result<RootCerts, String> {
    let pem = read_file("--ca-file", path)?;
    let certificates = ureq::tls::parse_pem(&pem).map_while(Result::ok).filter_map(|item| match item {
        PemItem::Certificate(certificate) => Some(certificate),
        _ => None,
    });
    match &certificates.collect::<Vec<_>>()[..] {
        [] => Err(format!("--ca-file {} holds no PEM certificate", path.display())),
        certificates => Ok(RootCerts::new_with_certs(certificates)),
    }
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    data: Option<Data<'a>>,
    error: Option<String>,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Data<'a> {
    #[serde(borrow)]
    result: Option<Vec<Found<'a>>>,
}

#[derive(Deserialize)]
struct Found<'a> {
    #[serde(default)]
    metric: Labels,
    #[serde(borrow)]
    value: Option<Sample<'a>>,
    #[serde(borrow, default)]
    values: Vec<Sample<'a>>,
}

#[derive(Deserialize)]
struct Sample<'a>(f64, #[serde(borrow)] Cow<'a, str>);

/// Seconds as the API writes them, which are whole milliseconds.
pub fn moment(seconds: f64) -> Timestamp {
    Timestamp(((seconds * 1e3).round() as i64).saturating_mul(1_000_000))
}

/// The series and the first warning, or the end of a sentence that begins with the server's name.
fn read_answer(status: StatusCode, body: &[u8]) -> Result<(Vec<Series>, Option<String>), String> {
    let brief = |text: &str| text.chars().take(300).collect::<String>();
    match (status.as_u16(), serde_json::from_slice::<Answer>(body)) {
        (401 | 403, _) => Err(format!("answered {status}; give --token-file a token that it accepts")),
        (_, Ok(Answer { error: Some(error), .. })) => Err(format!("refused a query: {}", brief(&error))),
        (200, Ok(Answer { data: Some(data), warnings, .. })) => {
            let series = data.result.into_iter().flatten().map(|found| {
                let samples = found.value.into_iter().chain(found.values);
                let points =
                    samples.filter_map(|Sample(time, value)| Some((moment(time), value.parse().ok()?)));
                Series { labels: found.metric, points: points.collect() }
            });
            Ok((series.collect(), warnings.unwrap_or_default().first().map(|text| brief(text))))
        }
        (429 | 500.., _) => Err(format!("answered {status}; it is asked again shortly")),
        _ => Err(format!(
            "answered {status}, not as the query API does; give the address of the server, not of an exporter or Grafana"
        )),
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
        let (series, remark) = read_answer(StatusCode::OK, ANSWER.as_bytes()).unwrap();
        let points = [(Timestamp(1_790_000_000_123_000_000), 5.0), (moment(1_790_000_001.0), f64::INFINITY)];
        assert_eq!((&series[0].points[..], remark.as_deref()), (&points[..], Some("partial")));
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
            (503, "Service Unavailable", "503"),
            (200, "<html>Grafana</html>", "not as the query API does"),
            (404, "{}", "404"),
        ] {
            let refusal = read_answer(StatusCode::from_u16(status).unwrap(), body.as_bytes()).unwrap_err();
            assert!(refusal.contains(why), "{refusal}");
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
        fn a_damaged_answer_is_read_or_refused(at in 0..140_usize, cut in 0..12_usize, junk in "[-\\[\\]{}\",:e0-9]{0,5}|\\PC{0,5}") {
            let mut body = ANSWER.to_owned();
            body.replace_range(at..at + cut, &junk);
            let read = read_answer(StatusCode::OK, body.as_bytes());
            prop_assert!(read.is_err() || serde_json::from_str::<serde::de::IgnoredAny>(&body).is_ok());
        }
    }
}
