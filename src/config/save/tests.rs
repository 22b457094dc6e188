use super::*;
use crate::model::Bytes;

/// The file after `change` was made to the thresholds of `loaded` under `flags`, when it held `now`.
fn saved(
    loaded: &str,
    flags: &[(&str, &str)],
    now: &str,
    change: fn(&mut Thresholds),
) -> Result<String, SaveError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags: Vec<_> = flags.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
    let before = load_text(file.path(), loaded, &flags).unwrap().thresholds;
    let mut after = before.clone();
    change(&mut after);
    std::fs::write(&file, now).unwrap();
    let outcome = save_thresholds(file.path(), &before, &before.with_changes(&before, &after));
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(outcome.is_ok() || text == now);
    outcome.map(|()| text)
}

fn edited(text: &str, change: fn(&mut Thresholds)) -> String {
    saved(text, &[], text, change).unwrap()
}

#[test]
fn saving_keeps_comments_and_the_spelling_of_other_values() {
    let text = "# My box\nwarn = 70 # night shift\ncritical = 96\nascii = true\ntime-to-oom = \"5m\"\nsilence = '2m'\n";
    let text = edited(text, |all| {
        all.levels.warn = Level::Percent(85.5);
        all.levels.time_to_oom = Duration::ZERO;
        all.cleanup_at = Some(Level::Size(Bytes::gib(60)));
        all.devices.insert("a/3/cuda:3".into(), Levels { fragmentation: 0.4, ..all.levels });
    });
    assert_eq!(
        text,
        "# My box\nwarn = \"85.5%\" # night shift\ncritical = 96\nascii = true\ntime-to-oom = \"off\"\nsilence = '2m'\n\
         cleanup_at = \"60GiB\"\n\n[devices.\"a/3/cuda:3\"]\nfragmentation = 0.4\n"
    );
}

#[test]
fn a_flag_for_one_run_is_not_saved_and_a_device_keeps_its_own_level() {
    let text = "warn = \"85%\"\n[devices.a]\nwarn = \"70GiB\"\n";
    assert_eq!(
        saved(text, &[("warn", "50")], text, |all| all.levels.critical = Level::Percent(97.0)).unwrap(),
        "warn = \"85%\"\ncritical = \"97%\"\n[devices.a]\nwarn = \"70GiB\"\n"
    );
}

#[test]
fn a_flag_is_saved_where_the_new_level_needs_it() {
    let text = saved("", &[("critical", "99")], "", |all| all.levels.warn = Level::Percent(97.0));
    assert_eq!(text.unwrap(), "warn = \"97%\"\ncritical = \"99%\"\n");
}

#[test]
fn a_level_that_contradicts_an_edit_by_hand_is_refused() {
    let refusal = saved("", &[], "critical = 85\n", |all| all.levels.warn = Level::Percent(90.0))
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("warn (90 %) is not below critical (85 %)"), "{refusal}");
}

#[test]
fn an_emptied_key_goes_and_its_comments_stay() {
    for (text, left) in [
        (
            "# Mine\n\n# Why\ncleanup_at = 70 # since May\nascii = true\n",
            "# Mine\n\n# Why\n# since May\nascii = true\n",
        ),
        ("# Mine\r\n  cleanup-at = '70'\r\n# End\r\n", "# Mine\r\n# End\r\n"),
        ("# Mine\ncleanup_at = 70", "# Mine\n"),
    ] {
        assert_eq!(edited(text, |all| all.cleanup_at = None), left);
    }
}

#[test]
fn a_device_s_table_goes_and_its_comments_stay_however_it_is_written() {
    for (text, left) in [
        (
            "# Old\n[devices.a] # card\n# Low\nwarn = 60\n[devices.b]\nwarn = 50\n",
            "# Old\n# card\n# Low\n[devices.b]\nwarn = 50\n",
        ),
        ("# Old\ndevices.a.warn = 60 # card\ndevices.a.critical = 70\n", "# Old\n# card\n"),
        ("[devices]\n# Old\na = { warn = 60 }\n", "[devices]\n# Old\n"),
        ("# Old\ndevices = { a = { warn = 60 } }\n", "# Old\ndevices = {}\n"),
    ] {
        assert_eq!(edited(text, |all| _ = all.devices.remove("a")), left);
    }
}

#[test]
fn a_broken_file_is_left_as_it_is() {
    let refusal =
        saved("", &[], "warn = = 3", |all| all.levels.warn = Level::Percent(50.0)).unwrap_err().to_string();
    assert!(refusal.starts_with("cannot save") && refusal.contains("line 1"), "{refusal}");
}
