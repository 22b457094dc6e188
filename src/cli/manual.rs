//! `completions` and `man`, both made from the command line's own definition.

use clap::ArgMatches;
use clap_complete::Shell;

use super::{Command, Exit, print};

pub(super) fn completions(matches: &ArgMatches, mut program: clap::Command) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    if let Some(&shell) = matches.get_one::<Shell>("SHELL") {
        clap_complete::generate(shell, &mut program, "stormlog-tui", &mut script);
    }
    print::out(&String::from_utf8(script)?)?;
    Ok(Exit::Done)
}

/// One page for everything, since a wheel or `cargo install` brings no page for each command.
pub(super) fn man(program: &clap::Command, commands: &[Command]) -> anyhow::Result<Exit> {
    let mut page = Vec::new();
    let main = clap_mangen::Man::new(program.clone());
    main.render_title(&mut page)?;
    main.render_name_section(&mut page)?;
    main.render_synopsis_section(&mut page)?;
    main.render_description_section(&mut page)?;
    main.render_options_section(&mut page)?;
    let mut page = String::from_utf8(page)?;
    for command in commands {
        let own = (command.arguments)(clap::Command::new(command.name));
        let shared: Vec<_> = command
            .flags()
            .filter(|flag| !flag.is_hide_set())
            .map(|flag| format!("\\-\\-{}", flag.get_id().as_str().replace('-', "\\-")))
            .collect();
        let unlisted = command
            .flags()
            .filter(|flag| program.get_arguments().all(|known| known.get_id() != flag.get_id()));
        let mut options = Vec::new();
        clap_mangen::Man::new(own.args(unlisted).disable_help_flag(true))
            .render_options_section(&mut options)?;
        let options = String::from_utf8(options)?;
        let options = options.lines().filter(|line| !line.starts_with(".SH") && !line.contains(" .ds Aq"));
        page.extend([format!(".SH \"STORMLOG-TUI {}\"\n{}.\n", command.name.to_uppercase(), command.about)]);
        page.extend(options.map(|line| format!("{line}\n")));
        if !shared.is_empty() {
            page.extend([format!(".PP\nSettings that it takes: {}.\n", shared.join(", "))]);
        }
    }
    page.push_str(
        ".SH \"EXIT STATUS\"\n0 done; 1 failed; 2 done, and a memory risk was found; 64 wrong usage.\n",
    );
    print::out(&page)?;
    Ok(Exit::Done)
}
