//! Joins the probe's package into the one module that `run` installs and `probe` prints.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs, io};

const PACKAGE: &str = "assets/probe/stormlog_probe";

#[derive(Default)]
struct Joined {
    files: BTreeSet<String>,
    /// The standard library's import lines, which go first.
    imports: BTreeSet<String>,
    code: String,
}

impl Joined {
    /// Adds a file after the files that it imports, and gives its docstring. All share one namespace.
    fn add(&mut self, name: &str) -> io::Result<String> {
        let text = fs::read_to_string(format!("{PACKAGE}/{name}.py"))?;
        let (docstring, rest) =
            (text.split_once("\n\nfrom __future__ import annotations\n")).ok_or_else(|| {
                io::Error::other(format!("{name}.py must import annotations after its docstring"))
            })?;
        let (mut lines, mut code) = (rest.lines(), Vec::new());
        while let Some(line) = lines.next() {
            if let Some((imported, names)) = line.strip_prefix("from .").and_then(|line| line.split_once(' '))
            {
                if names.ends_with('(') {
                    lines.find(|line| *line == ")");
                }
                if self.files.insert(imported.to_owned()) {
                    self.add(imported)?;
                }
            } else if line.starts_with("import ") || line.starts_with("from ") {
                self.imports.insert(line.to_owned());
            } else {
                code.push(line);
            }
        }
        let title = docstring.trim_matches('"').lines().filter(|_| name != "__init__");
        self.code.push_str("\n\n");
        self.code.extend(title.map(|line| format!("# {line}").trim_end().to_owned() + "\n"));
        self.code.extend(["\n", code.join("\n").trim(), "\n"]);
        Ok(docstring.to_owned())
    }
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={PACKAGE}");
    let mut joined = Joined::default();
    let docstring = joined.add("__init__")?;
    let imports = Vec::from_iter(joined.imports).join("\n");
    let head = "# Joined from a package, so some imports repeat.\n# ruff: noqa\n# flake8: noqa";
    let module =
        format!("{docstring}\n\n{head}\nfrom __future__ import annotations\n\n{imports}\n{}", joined.code);
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("stormlog_probe.py"), module)
}
