//! A radix tree of line shapes, so that matching takes one pass however many shapes there are.

use std::ops::Range;

use super::scalar::Scalar;

#[derive(Default)]
struct Node {
    /// What the line must hold here.
    text: Vec<u8>,
    /// What may follow: more text, by its first byte, or any scalar, or the end of a shape.
    branches: Vec<(u8, usize)>,
    after_scalar: Option<usize>,
    shape: Option<usize>,
}

pub struct Trie(Vec<Node>);

impl Default for Trie {
    fn default() -> Self {
        Self(vec![Node::default()])
    }
}

impl Trie {
    /// The shape that `line` starts with and its length there. `values` gets its scalars.
    #[inline]
    pub fn find(&self, line: &[u8], values: &mut Vec<Scalar>) -> Option<(usize, usize)> {
        values.clear();
        let (mut node, mut at) = (&self.0[0], 0);
        loop {
            if !line[at..].starts_with(&node.text) {
                return None;
            }
            at += node.text.len();
            if let Some(shape) = node.shape {
                return Some((shape, at));
            }
            let next = if let Some(branch) = node.branch(*line.get(at)?) {
                branch
            } else {
                let (next, value) = (node.after_scalar?, Scalar::scan(line, at)?);
                at = value.span().end;
                values.push(value);
                next
            };
            node = &self.0[next];
        }
    }

    /// Adds `line` with any scalar allowed in each of `gaps`. Says whether the shape is new.
    pub fn insert(&mut self, line: &[u8], gaps: &[Range<usize>], shape: usize) -> bool {
        let (mut node, mut at) = (0, 0);
        for gap in gaps {
            node = self.descend(node, &line[at..gap.start]);
            at = gap.end;
            let end = gaps.iter().map(|gap| gap.start).find(|&start| start > at).unwrap_or(line.len());
            let next = self.0[node].after_scalar.unwrap_or_else(|| self.add(&line[at..end]));
            self.0[node].after_scalar = Some(next);
            node = next;
        }
        node = self.descend(node, &line[at..]);
        *self.0[node].shape.get_or_insert(shape) == shape
    }

    /// The node at whose end `text` ends, counting from the start of `node`.
    fn descend(&mut self, mut node: usize, mut text: &[u8]) -> usize {
        loop {
            let shared = self.0[node].text.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared < self.0[node].text.len() {
                let mut lower = std::mem::take(&mut self.0[node]);
                self.0[node].text = lower.text.drain(..shared).collect();
                self.0[node].branches = vec![(lower.text[0], self.0.len())];
                self.0.push(lower);
            }
            text = &text[shared..];
            let Some(&first) = text.first() else { return node };
            node = self.0[node].branch(first).unwrap_or_else(|| {
                let added = self.add(text);
                self.0[node].branches.push((first, added));
                added
            });
        }
    }

    fn add(&mut self, text: &[u8]) -> usize {
        self.0.push(Node { text: text.to_vec(), ..Node::default() });
        self.0.len() - 1
    }
}

impl Node {
    fn branch(&self, byte: u8) -> Option<usize> {
        self.branches.iter().find(|(first, _)| *first == byte).map(|(_, node)| *node)
    }
}
