//! A radix tree of line shapes, so that matching takes one pass however many shapes there are.

use std::ops::Range;

use super::scalar::Scalar;

#[derive(Default)]
struct Node {
    /// What the line must hold here.
    text: Text,
    /// What may follow: more text, by its first byte, or any scalar, or the end of a shape.
    branches: Vec<(u8, usize)>,
    after_scalar: Option<usize>,
    shape: Option<usize>,
}

/// Most texts are a key with its punctuation, short enough to be compared without a call.
#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    head: [u64; 4],
    mask: [u64; 4],
}

impl Text {
    fn new(bytes: &[u8]) -> Self {
        let padded = |byte: &dyn Fn(u8) -> u8| {
            words(&std::array::from_fn(|at| bytes.get(at).copied().map_or(0, byte)))
        };
        Self { bytes: bytes.to_vec(), head: padded(&|byte| byte), mask: padded(&|_| 0xff) }
    }

    #[inline]
    fn starts(&self, line: &[u8]) -> bool {
        match line.first_chunk().filter(|_| self.bytes.len() <= size_of_val(&self.head)).map(words) {
            Some(start) => {
                (0..4).fold(0, |differs, at| differs | (start[at] ^ self.head[at]) & self.mask[at]) == 0
            }
            None => line.starts_with(&self.bytes),
        }
    }
}

#[inline]
fn words(bytes: &[u8; 32]) -> [u64; 4] {
    let (chunks, word) = (bytes.as_chunks().0, u64::from_ne_bytes);
    [word(chunks[0]), word(chunks[1]), word(chunks[2]), word(chunks[3])]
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
            if !node.text.starts(&line[at..]) {
                return None;
            }
            at += node.text.bytes.len();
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
            let shared = self.0[node].text.bytes.iter().zip(text).take_while(|(a, b)| a == b).count();
            if shared < self.0[node].text.bytes.len() {
                let mut lower = std::mem::take(&mut self.0[node]);
                self.0[node].text = Text::new(&text[..shared]);
                lower.text = Text::new(&lower.text.bytes[shared..]);
                self.0[node].branches = vec![(lower.text.bytes[0], self.0.len())];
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
        self.0.push(Node { text: Text::new(text), ..Node::default() });
        self.0.len() - 1
    }
}

impl Node {
    #[inline]
    fn branch(&self, byte: u8) -> Option<usize> {
        self.branches.iter().find(|(first, _)| *first == byte).map(|(_, node)| *node)
    }
}
