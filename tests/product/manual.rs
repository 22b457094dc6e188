//! The manual against the binary. The table of keys is checked beside the key table itself.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::support::Home;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain([root().join("README.md")])
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

fn flags(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '-');
    words
        .filter(|word| {
            word.starts_with("--") && word[2..].starts_with(|first: char| first.is_ascii_lowercase())
        })
        .collect()
}

/// Each command's help, with the dashboard's under the empty name.
fn helps(home: &Home) -> Vec<(String, String)> {
    let main = home.run(&["--help"]).stdout;
    let listed =
        main.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    names
        .map(|name| (name.to_owned(), home.run(&[name, "--help"]).stdout))
        .chain([(String::new(), main.clone())])
        .collect()
}

/// The code of a page: fenced lines, and what stands between backticks.
fn code(page: &str) -> Vec<&str> {
    let blocks = page.split("```").enumerate();
    blocks
        .flat_map(|(index, block)| {
            if index % 2 == 1 {
                block.lines().collect::<Vec<_>>()
            } else {
                block.split('`').skip(1).step_by(2).collect()
            }
        })
        .collect()
}

#[test]
fn every_command_line_in_the_manual_uses_real_commands_and_flags() {
    let (helps, mut checked) = (helps(&Home::new()), 0);
    let all: BTreeSet<_> = helps.iter().flat_map(|(_, help)| flags(help)).collect();
    for (path, page) in pages() {
        for code in code(&page) {
            // These two are flags of Docker and of Slurm.
            if code.starts_with("--") && !code.starts_with("--shm-size") && !code.starts_with("--mem") {
                assert!(flags(code).is_subset(&all), "{}: {code}", path.display());
            }
            let Some((_, rest)) =
                code.split_once("stormlog-tui ").filter(|(before, _)| !before.contains(['-', '/', '#']))
            else {
                continue;
            };
            let own = rest.split([';', '|', '#', '&']).next().unwrap().split(" -- ").next().unwrap();
            let first = own
                .split(' ')
                .next()
                .filter(|word| word.bytes().all(|byte| byte.is_ascii_lowercase()))
                .unwrap_or_default();
            let help = helps
                .iter()
                .find(|(name, _)| name == first)
                .unwrap_or_else(|| panic!("{}: {code}", path.display()));
            assert!(flags(own).is_subset(&flags(&help.1)), "{}: {code}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 30, "only {checked} command lines were found");
}

#[test]
fn every_command_and_flag_is_in_the_manual_and_in_the_man_page() {
    let home = Home::new();
    let manual: String = pages().into_iter().map(|(_, page)| page).collect();
    let (man, completions) =
        (home.run(&["man"]).stdout.replace("\\-", "-"), home.run(&["completions", "bash"]).stdout);
    for (name, help) in helps(&home) {
        assert!(manual.contains(&format!("stormlog-tui {name}")), "{name}");
        for flag in flags(&help).into_iter().filter(|flag| !["--help", "--version"].contains(flag)) {
            let key = format!("`{}`", flag[2..].replace('-', "_"));
            assert!(
                flags(&manual).contains(flag) || manual.contains(&key),
                "{name} {flag} is not in the manual"
            );
            assert!(man.contains(flag) && completions.contains(flag), "{name} {flag}");
        }
    }
}

#[test]
fn the_sample_config_loads_and_every_listed_key_is_a_setting() {
    let (home, page) = (Home::new(), std::fs::read_to_string(root().join("docs/configuration.md")).unwrap());
    let load = |text: &str| {
        std::fs::write(home.path("config.toml"), text).unwrap();
        home.run(&[
            "report",
            "--config",
            "config.toml",
            crate::support::corpus("jsonl/cpu-v4.jsonl").to_str().unwrap(),
        ])
    };
    assert_eq!(load(page.split("```").nth(1).unwrap().strip_prefix("toml").unwrap()).code, Some(0));
    let rows =
        page.lines().skip_while(|line| !line.starts_with("| Key |")).take_while(|line| line.starts_with('|'));
    for key in rows.flat_map(|row| row.split(" | ").next().unwrap().split('`').skip(1).step_by(2)) {
        let refusal = load(&format!("{key} = \"?\"")).stderr;
        assert!(!refusal.contains("no such setting"), "{refusal}");
    }
    assert!(load("colour = \"?\"").stderr.contains("no such setting"));
}

#[test]
fn every_link_leads_to_a_file() {
    for (path, page) in pages() {
        for link in page
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
            .filter(|link| !link.contains("://"))
        {
            assert!(path.parent().unwrap().join(link).exists(), "{}: {link}", path.display());
        }
    }
}

#[test]
fn help_lists_no_flag_that_its_command_refuses() {
    let home = Home::new();
    // No process has this pid: it is past the kernel's highest.
    for (command, given, last) in [
        ("run", "--pid=99999999", "true"),
        ("inspect", "--pid=99999999", "99999999"),
        ("inspect", "--trace-allocations", "99999999"),
        ("inspect", "--profile-on-stop", "99999999"),
    ] {
        let flag = given.split('=').next().unwrap();
        let refused = home.run(&[command, given, last]);
        assert!(refused.stderr.contains(&format!("takes no {flag}")), "{refused:?}");
        let help = home.run(&[command, "--help"]).stdout;
        assert!(help.contains("--interval") && !help.contains(flag), "{help}");
    }
}
