//! Which file of a crate uses items of which other.
//!
//! A path counts for the file that defines its item, whatever re-exports lead there. `mod` and
//! `pub use` lines alone are no dependency, and test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path, such as `["crate", "model", "Bytes"]`.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    children: BTreeSet<String>,
    /// What each `use` brings into scope.
    imports: BTreeMap<String, Segments>,
    /// Every path in its code and in its private `use` lines.
    paths: Vec<Segments>,
}

/// A crate's modules, by their path from the root.
pub struct Imports(BTreeMap<Segments, Module>);

impl Imports {
    /// Starts at `lib.rs` and follows the `mod` lines. `read` gives the text of a file.
    pub fn of(read: impl Fn(&str) -> String) -> Self {
        let (mut modules, mut pending) = (BTreeMap::new(), vec![Segments::new()]);
        while let Some(path) = pending.pop() {
            let mut module = Module::default();
            module.scan(read(&file_of(&path)).parse().unwrap());
            pending.extend(module.children.iter().map(|child| joined(&path, child)));
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// For each file, the other files that it uses, and the items that it takes from each.
    pub fn between_files(&self) -> BTreeMap<String, BTreeMap<String, BTreeSet<String>>> {
        let used_by = |at: &Segments, module: &Module| {
            let mut used = BTreeMap::<String, BTreeSet<String>>::new();
            for path in &module.paths {
                if let Some((home, Some(item))) = self.resolve(at, path)
                    && home != *at
                {
                    used.entry(file_of(&home)).or_default().insert(item);
                }
            }
            used
        };
        self.0.iter().map(|(at, module)| (file_of(at), used_by(at, module))).collect()
    }

    /// Each group of files that use each other, with a line for every dependency within it.
    pub fn cycles(&self) -> Vec<String> {
        let uses = self.between_files();
        let reached_from = |start: &String| {
            let (mut reached, mut pending) = (BTreeSet::new(), uses[start].keys().collect::<Vec<_>>());
            while let Some(file) = pending.pop() {
                if reached.insert(file) {
                    pending.extend(uses[file].keys());
                }
            }
            reached
        };
        let reach: BTreeMap<_, _> = uses.keys().map(|file| (file, reached_from(file))).collect();
        let group_of =
            |file| reach[file].iter().copied().filter(|other| reach[other].contains(file)).collect();
        let groups: BTreeSet<Vec<&String>> = uses.keys().map(group_of).collect();
        let describe = |group: &Vec<&String>| {
            let mut text = String::new();
            for &file in group {
                for (other, items) in uses[file].iter().filter(|(other, _)| group.contains(other)) {
                    let items = items.iter().cloned().collect::<Vec<_>>().join(", ");
                    writeln!(text, "{file} uses {other}: {items}").unwrap();
                }
            }
            text
        };
        groups.iter().filter(|group| !group.is_empty()).map(describe).collect()
    }

    /// The module that a path written in `from` leads to, and the item there unless it names the
    /// module itself. A name of another crate counts as an item of the module that writes it.
    fn resolve(&self, from: &Segments, path: &[String]) -> Option<(Segments, Option<String>)> {
        let mut at = from.clone();
        for (index, name) in path.iter().enumerate() {
            let module = &self.0[&at];
            let import = module.imports.get(name).filter(|import| import.len() > 1);
            // A function may be re-exported under the name of its module.
            let is_child = module.children.contains(name) && (index + 1 < path.len() || import.is_none());
            match (name.as_str(), import) {
                ("crate", _) => at.clear(),
                ("self", _) => {}
                ("super", _) => drop(at.pop()?),
                _ if is_child => at.push(name.clone()),
                (_, Some(import)) if import[0] != *name || module.children.contains(name) => {
                    match self.resolve(&at, import)? {
                        (module, None) => at = module,
                        item => return Some(item),
                    }
                }
                _ => return (index > 0).then(|| (at, Some(name.clone()))),
            }
        }
        Some((at, None))
    }
}

impl Module {
    fn scan(&mut self, code: TokenStream) {
        let tokens: Vec<_> = code.into_iter().collect();
        let mut rest = tokens.as_slice();
        let mut is_public = false;
        while let [token, after @ ..] = rest {
            let end_of_item = || after.iter().position(|token| is(token, ";")).unwrap();
            rest = match (token, after) {
                (_, [TokenTree::Group(attribute), item @ ..])
                    if is(token, "#") && is_for_tests(attribute) =>
                {
                    let is_end = |token: &TokenTree| match token {
                        TokenTree::Group(body) => body.delimiter() == Delimiter::Brace,
                        token => is(token, ";"),
                    };
                    &item[item.iter().position(is_end).map_or(item.len(), |end| end + 1)..]
                }
                (_, [name, end, ..]) if is(token, "mod") && is(end, ";") => {
                    self.children.insert(name.to_string());
                    &after[2..]
                }
                (_, [next, ..]) if is(token, "use") && !is(next, "<") => {
                    self.import(&[], &after[..end_of_item()], is_public);
                    &after[end_of_item()..]
                }
                (_, [TokenTree::Ident(_), after_field @ ..]) if is(token, ".") => after_field,
                (_, [next, ..]) if is(token, ".") && is(next, ".") => &after[1..],
                (TokenTree::Group(group), _) => {
                    self.scan(group.stream());
                    after
                }
                (TokenTree::Ident(first), mut after) => {
                    let mut path = vec![first.to_string()];
                    while let [one, two, TokenTree::Ident(name), more @ ..] = after
                        && is(one, ":")
                        && is(two, ":")
                    {
                        path.push(name.to_string());
                        after = more;
                    }
                    self.paths.push(path);
                    after
                }
                _ => after,
            };
            is_public = is(token, "pub") || is_public && matches!(token, TokenTree::Group(_));
        }
    }

    fn import(&mut self, prefix: &[String], tree: &[TokenTree], is_public: bool) {
        for branch in tree.split(|token| is(token, ",")).filter(|branch| !branch.is_empty()) {
            let words = branch.iter().take_while(|token| !is(token, "as"));
            let words = words.filter(|token| matches!(token, TokenTree::Ident(_)) || is(token, "*"));
            let mut path = [prefix, &words.map(ToString::to_string).collect::<Vec<_>>()].concat();
            if let Some(TokenTree::Group(group)) = branch.last() {
                self.import(&path, &Vec::from_iter(group.stream()), is_public);
                continue;
            }
            path.pop_if(|last| last == "self");
            let name = match branch {
                [.., keyword, name] if is(keyword, "as") => name.to_string(),
                _ => path.last().unwrap().clone(),
            };
            if !is_public {
                self.paths.push(path.clone());
            }
            self.imports.insert(name, path);
        }
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    matches!(token, TokenTree::Ident(_) | TokenTree::Punct(_)) && token.to_string() == text
}

fn is_for_tests(attribute: &proc_macro2::Group) -> bool {
    let text = attribute.stream().to_string().replace(' ', "");
    text == "test" || text == "cfg(test)" || text.starts_with("cfg(all(test,")
}

fn joined(path: &[String], child: &str) -> Segments {
    [path, &[child.to_owned()]].concat()
}

fn file_of(module: &[String]) -> String {
    if module.is_empty() { "lib.rs".to_owned() } else { format!("{}.rs", module.join("/")) }
}
