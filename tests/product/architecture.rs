//! The modules keep to the order that `docs/architecture.md` gives.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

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
        if ["lib", "main", "testing", "internals"].contains(&module) || path.ends_with("tests.rs") {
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
