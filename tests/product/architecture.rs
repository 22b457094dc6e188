//! The code keeps to the rules that `docs/architecture.md` gives.

mod imports;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use imports::Imports;

fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] })
        .filter(|path| path.extension() == Some("rs".as_ref()))
        .collect()
}

#[test]
fn a_module_uses_only_the_rows_above_its_own() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let row = |line: &'_ str| {
        let mut cells = line.split('|').skip(1).map(str::trim);
        Some((cells.next()?.parse::<u32>().ok()?, cells.next()?.trim_matches('`').to_owned()))
    };
    let rows: HashMap<String, u32> =
        manual.lines().filter_map(row).map(|(row, module)| (module, row)).collect();
    for file in sources(&root.join("src")) {
        let path = file.strip_prefix(root.join("src")).unwrap();
        let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let is_test = path.iter().any(|part| part == "tests" || part == "tests.rs");
        if ["lib", "main", "testing", "internals"].contains(&module) || is_test {
            continue;
        }
        let own = rows.get(module).unwrap_or_else(|| panic!("{module} is not in docs/architecture.md"));
        let text = std::fs::read_to_string(&file).unwrap();
        let product = text.split("mod tests {").next().unwrap();
        for rest in product.split("crate::").skip(1) {
            let used = rest.split(|character: char| !character.is_ascii_alphanumeric()).next().unwrap();
            assert!(
                used == module || rows.get(used).is_some_and(|row| row < own),
                "{} uses crate::{used}",
                path.display()
            );
        }
    }
}

#[test]
fn no_files_import_each_other() {
    assert_none(&Imports::of(|file| std::fs::read_to_string(src().join(file)).unwrap()).cycles());
}

#[test]
fn a_cycle_is_found_through_any_kind_of_path() {
    let cycles = |parent: &str, child: &str| {
        let read = |file: &str| match file {
            "lib.rs" => "mod a; mod b; pub use a::Parent;".to_owned(),
            "a.rs" => format!("mod child; pub use child::Child; pub struct Parent; {parent}"),
            "a/child.rs" => format!("pub struct Child; {child}"),
            _ => "use crate::a::{self, Child}; pub fn third(_: Child) {}".to_owned(),
        };
        Imports::of(read).cycles().concat()
    };
    for child in [
        "use super::Parent;",
        "use crate::{a::Parent as Other};",
        "fn f() -> crate::Parent {}",
        "use crate::a; fn f() { println!(\"{}\", a::Parent::NAME) }",
    ] {
        let found = "a.rs uses a/child.rs: Child\na/child.rs uses a.rs: Parent\n";
        assert_eq!(cycles("fn f(_: Child) {}", child), found, "{child}");
        assert_eq!(cycles("", child), "", "a re-export alone is no use: {child}");
        assert_eq!(cycles("#[cfg(test)] mod tests { use super::child::Child; }", child), "", "{child}");
    }
    assert_eq!(cycles("fn f() { crate::b::third() }", "use super::Parent;").lines().count(), 3);
    assert_eq!(cycles("fn f(_: Child) {}", "// super::Parent\nconst A: &str = \"super::Parent\";"), "");
}

/// The numbers of the lines on which a `Result` begins whose error is a `String`.
fn results_with_text(code: &str) -> Vec<usize> {
    let has_text = |arguments: &str| {
        let mut depth = 0;
        let closes = |&(at, character): &(usize, char)| {
            let is_arrow = arguments[..at].ends_with('-');
            depth += i32::from(character == '<') - i32::from(character == '>' && !is_arrow);
            depth == 0
        };
        let inside = arguments.char_indices().find(closes).map_or("", |(end, _)| &arguments[..end]);
        let error = inside.trim_end().trim_end_matches(',').rsplit_once(',').map(|(_, error)| error.trim());
        matches!(error, Some("String" | "&str" | "&'static str"))
    };
    let after = |at: usize| code[at + "Result".len()..].trim_start_matches("::");
    let starts = code.match_indices("Result").map(|(at, _)| at);
    starts.filter(|&at| has_text(after(at))).map(|at| code[..=at].lines().count()).collect()
}

#[test]
fn no_error_is_a_string() {
    let examples = "Result<Vec<u8>, String>\nResult<String, Error>\nResult<(u8, String)>\n\
                    Result::<fn() -> u8,\n String,\n>";
    assert_eq!(results_with_text(examples), [1, 4]);

    let mut faults = Vec::new();
    for file in sources(&src()) {
        let code = std::fs::read_to_string(&file).unwrap();
        let name = file.strip_prefix(src()).unwrap().to_str().unwrap();
        for number in results_with_text(&code) {
            let line = code.lines().nth(number - 1).unwrap().trim();
            // The public `FromStr` of `Bytes` and `Level` was released with this error.
            if !(["model/bytes.rs", "model/level.rs"].contains(&name) && line.starts_with("fn from_str(")) {
                faults.push(format!("{name}:{number}: {line}"));
            }
        }
    }
    faults.sort();
    assert_none(&faults);
}
