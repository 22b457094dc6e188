//! `--selector`: label matchers, and nothing else that a query could hold, and the queries that apply them.

use std::fmt;

use regex_lite::Regex;

use super::error::PrometheusError;
use super::table::{DCGM_USED, ExporterKind, Metric};

/// A name, an operator, and a value in either quotes or none, since a shell often eats them.
const MATCHER: &str = r#"^\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*(?:("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|([^\s,"'{}=~][^\s,"'{}]*))\s*(?:,|$)"#;

/// An exporter's labels that the scrape often sets too. Prometheus then puts `exported_` before
/// the exporter's: under Kubernetes, DCGM's `namespace` is its own and not the job's.
const DISPLACED: [&str; 4] = ["namespace", "pod", "container", "host"];
/// Labels that all of a card's DCGM series share. Any other may be a pod's.
const OF_THE_CARD: [&str; 14] = [
    "job",
    "instance",
    "cluster",
    "node",
    "kubernetes_node",
    "Hostname",
    "hostname",
    "host",
    "gpu",
    "device",
    "UUID",
    "modelName",
    "GPU_I_ID",
    "GPU_I_PROFILE",
];

#[derive(Clone, Debug, PartialEq)]
struct Matcher {
    label: String,
    operator: String,
    /// In quotes.
    value: String,
}

/// Matchers that must all hold. It is shown in braces, or as nothing if it is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector(Vec<Matcher>);

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |Matcher { label, operator, value }: &Matcher| format!("{label}{operator}{value}");
        match &self.0[..] {
            [] => Ok(()),
            all => write!(formatter, "{{{}}}", all.iter().map(text).collect::<Vec<_>>().join(",")),
        }
    }
}

impl Selector {
    /// Whether it may pick a DCGM card by a pod that uses it.
    pub fn picks_by_pod(&self) -> bool {
        self.of_the_card() != *self
    }

    fn of_the_card(&self) -> Self {
        Self(self.0.iter().filter(|matcher| OF_THE_CARD.contains(&matcher.label.as_str())).cloned().collect())
    }

    /// The selectors of which a series must fit one, with each displaced label under either name.
    pub fn alternatives(&self) -> Vec<Self> {
        let mut all = vec![self.clone()];
        for label in DISPLACED {
            let operators = self.0.iter().filter(|matcher| matcher.label == label);
            let Some(excludes) = operators.map(|matcher| matcher.operator.starts_with('!')).max() else {
                continue;
            };
            let exported = format!("exported_{label}");
            let against_empty = |operator: &str| Matcher {
                label: exported.clone(),
                operator: operator.into(),
                value: "\"\"".into(),
            };
            let both_ways = |Self(mut as_typed): Self| {
                let mut renamed = as_typed.clone();
                renamed
                    .iter_mut()
                    .filter(|it| it.label == label)
                    .for_each(|it| it.label.clone_from(&exported));
                renamed.push(against_empty("!="));
                // Or `namespace!="test"` would hold for every series, by the exporter's own namespace.
                as_typed.extend(excludes.then(|| against_empty("=")));
                [Self(as_typed), Self(renamed)]
            };
            all = all.into_iter().flat_map(both_ways).collect();
        }
        all
    }

    /// A query for the selected series of `metric`. `apply` puts a function around a plain selection.
    pub fn query(&self, metric: &Metric, apply: impl Fn(String) -> String) -> String {
        let any = |name: &str| {
            let each = self.alternatives().into_iter().map(|selector| apply(format!("{name}{selector}")));
            each.collect::<Vec<_>>().join(" or ")
        };
        if metric.exporter == ExporterKind::Ours || !self.picks_by_pod() {
            return any(metric.name);
        }
        // A pod picks its card, but the card's own figure is in a series without the pod's labels.
        let cards = apply(format!("{}{}", metric.name, self.of_the_card()));
        format!("{cards} and on (instance, gpu, UUID, GPU_I_ID) ({})", any(DCGM_USED))
    }
}

pub fn parse(text: &str) -> Result<Selector, PrometheusError> {
    let matcher = Regex::new(MATCHER).expect("the pattern is a constant");
    let text = text.trim();
    let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text);
    let mut matchers = Vec::new();
    while !rest.trim().is_empty() {
        let found =
            matcher.captures(rest).ok_or_else(|| PrometheusError::Selector(rest.trim().to_owned()))?;
        let value = match found.get(3) {
            Some(quoted) => quoted.as_str().to_owned(),
            None => format!("\"{}\"", found[4].replace('\\', "\\\\")),
        };
        matchers.push(Matcher { label: found[1].to_owned(), operator: found[2].to_owned(), value });
        rest = &rest[found[0].len()..];
    }
    Ok(Selector(matchers))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn matchers_are_taken_with_or_without_braces_and_quotes() {
        for text in [r#"job="a,b",host=~"n\\d+""#, r#" { job = "a,b", host=~n\d+, } "#] {
            assert_eq!(parse(text).unwrap().to_string(), r#"{job="a,b",host=~"n\\d+"}"#);
        }
        assert_eq!(parse("{}").unwrap().to_string(), "");
        for text in ["job", "job=", "job==a", r#"job="a"} or up{a="b""#, "up{job=a}", "job=\"a"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn whatever_is_accepted_reads_back_the_same(text in r#"([ab](=|=~|!=)["']?[{}",\\a é]{0,3}["']?,?){0,3}|\PC{0,12}"#) {
            if let Ok(selector) = parse(&text) {
                prop_assert_eq!(parse(&selector.to_string()).ok(), Some(selector));
            }
        }
    }
}
