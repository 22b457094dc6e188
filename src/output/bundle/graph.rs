//! A JAX memory profile as one HTML page: a flame graph and a table of call sites.

use askama::Template;

use crate::format::pprof::{Profile, is_jax};
use crate::model::{Bytes, CallSite};

/// A frame narrower than this share of the whole is not drawn.
const NARROWEST: f64 = 0.002;
const DEEPEST: usize = 64;
const MOST_SITES: usize = 100;

#[derive(Template)]
#[template(path = "probe/graph.html")]
struct GraphPage<'a> {
    total: Bytes,
    rows: usize,
    boxes: Vec<GraphFrame<'a>>,
    /// Each with its percentage of the whole.
    sites: Vec<(CallSite, f64)>,
}

/// One frame of the graph. `left` and `width` are percentages.
struct GraphFrame<'a> {
    site: &'a CallSite,
    bytes: Bytes,
    depth: usize,
    left: f64,
    width: f64,
}

pub fn page(profile: &Profile) -> askama::Result<String> {
    let outside_jax = |stack: &[usize]| -> Vec<usize> {
        stack.iter().rev().copied().filter(|&index| !is_jax(&profile.frames[index])).take(DEEPEST).collect()
    };
    let mut stacks: Vec<_> =
        profile.stacks.iter().map(|(bytes, stack)| (outside_jax(stack), *bytes)).collect();
    stacks.sort();
    let sum = |stacks: &[(Vec<usize>, Bytes)]| {
        stacks.iter().fold(Bytes(0), |sum, stack| sum.saturating_add(stack.1))
    };
    let total = sum(&stacks);
    let percent = |bytes: Bytes| bytes.share_of(total).unwrap_or(0.0) * 100.0;

    let mut boxes = Vec::new();
    for depth in 0..DEEPEST {
        let mut before = Bytes(0);
        for group in stacks.chunk_by(|a, b| a.0.get(..=depth) == b.0.get(..=depth)) {
            let (bytes, left) = (sum(group), percent(before));
            before = before.saturating_add(bytes);
            if let Some(&index) = group[0].0.get(depth).filter(|_| percent(bytes) >= NARROWEST * 100.0) {
                boxes.push(GraphFrame {
                    site: &profile.frames[index],
                    bytes,
                    depth,
                    left,
                    width: percent(bytes),
                });
            }
        }
    }
    let sites = profile.sites().into_iter().take(MOST_SITES).map(|site| (site.clone(), percent(site.bytes)));
    GraphPage { total, rows: boxes.last().map_or(0, |last| last.depth + 1), boxes, sites: sites.collect() }
        .render()
}
