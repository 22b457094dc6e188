//! What the Overview must say without a key, and how its charts read.

use std::sync::Arc;

use super::*;
use crate::model::{DeviceUse, Extras, Identity, Reading};

/// A card as the driver reports it.
fn card(index: u32, seconds: f64, used: Bytes, total: Bytes) -> Event {
    let origin = Origin {
        identity: Identity::default(),
        collector: "stormlog_tui.nvml".into(),
        ..(*origin(index)).clone()
    };
    let reading =
        Reading { used: Some(used), free: total.checked_sub(used), total: Some(total), ..Reading::default() };
    let extras =
        Extras { busy_percent: Some(90 + index), celsius: Some(61), watts: Some(540), ..Extras::default() };
    let event = Event::new(at(seconds), EventKind::Sample, Arc::new(origin));
    Event { extras: Some(Arc::new(extras)), ..event.with_reading(reading) }
}

/// After a minute of these samples.
fn after_a_minute(samples: impl Fn(f64) -> Vec<Event>) -> Rig {
    let mut rig = Rig::empty();
    for seconds in (0..=120).map(|tick| f64::from(tick) / 2.0) {
        rig.now = now_at(seconds);
        rig.feed(Update::Events { events: samples(seconds), live: true });
    }
    rig.tracked.review(rig.now, true, &mut crate::session::Outbox::default());
    rig.send(Message::Refresh);
    rig
}

fn eight_cards(fullest: u64) -> Rig {
    let used = |index| Bytes::gib(if index == 5 { fullest } else { 40 });
    let mut rig = after_a_minute(|seconds| {
        (0..8).map(|index| card(index, seconds, used(index), Bytes::gib(80))).collect()
    });
    let holder = |index: u32| Process {
        user: Some("alice".into()),
        devices: vec![DeviceUse {
            device_id: index as i32,
            label: format!("cuda:{index}"),
            used: Some(Bytes::gib(39)),
        }],
        ..process(4_100_000 + index, None, None)
    };
    rig.feed(Update::Processes((0..8).map(holder).collect()));
    rig
}

/// The rows of the chart's plot at 80×24, without colour.
fn plot(rig: &mut Rig) -> Vec<Vec<char>> {
    let screen = text(&rig.frame((80, 24), &theme(Palette::None, false)));
    let (area, _) = rig
        .state
        .hits
        .targets
        .iter()
        .find(|(_, target)| matches!(target, crate::app::ClickTarget::Plot(..)))
        .unwrap();
    let rows = screen.lines().skip(area.y.into()).take(area.height.into());
    rows.map(|row| row.chars().skip(area.x.into()).take(area.width.into()).collect()).collect()
}

#[test]
fn each_of_eight_cards_has_a_row_with_its_process_at_80_by_24() {
    let screen = eight_cards(75).screen((80, 24));
    for index in 0..8 {
        let [pid, busy] = [format!("410000{index}"), format!("9{index} %")];
        let (full, trend) = if index == 5 { ("94 %", "warning") } else { ("50 %", "steady") };
        let parts = [&format!("cuda:{index}"), full, &busy, trend, &pid, "alice", "39.0 GiB", "train.py"];
        assert!(
            screen.lines().any(|line| parts.iter().all(|part| line.contains(part))),
            "{index}:\n{screen}"
        );
    }
    assert!(
        ["`stormlog-tui inspect PID`", "61°C", "540 W"].iter().all(|part| screen.contains(part)),
        "{screen}"
    );
}

#[test]
fn more_room_adds_every_process_and_the_history_of_utilisation() {
    let screen = eight_cards(40).screen((160, 48));
    assert!(screen.contains("GPU utilisation") && screen.contains("util history"), "{screen}");
    assert_eq!(
        screen
            .lines()
            .skip_while(|line| !line.contains("╭ Processes"))
            .filter(|line| line.contains("alice"))
            .count(),
        8
    );
    assert!(!Rig::training(1).screen((160, 48)).contains("utilisation"), "no panel stands empty");
}

#[test]
fn three_mib_a_second_on_a_half_full_card_is_plain_to_see_after_a_minute() {
    for (gib, teeth) in [(24, 0), (80, 0), (80, 4000), (192, 0)] {
        let used = |seconds: f64| {
            Bytes::mib(gib * 512 + (3.0 * seconds) as u64 + (seconds * 2.0) as u64 % 3 * teeth)
        };
        let mut rig = after_a_minute(|seconds| vec![card(0, seconds, used(seconds), Bytes::gib(gib))]);
        let (plot, screen) = (plot(&mut rig), rig.screen((80, 24)));
        let height = |x: usize| plot.iter().filter(|row| row[x] == '█').count();
        assert!(height(plot[0].len() - 1) >= height(1) + plot.len() / 4, "{screen}");
        assert!(screen.contains(&format!("limit {gib}.0 GiB")) && screen.contains("rising"), "{screen}");
        rig.press("y");
        assert!(!rig.screen((80, 24)).contains("zoomed in"));
    }
}

#[test]
fn a_fast_saw_tooth_is_a_band_under_what_is_reserved() {
    let tooth = |seconds: f64| {
        let event = sample(&origin(0), seconds, 20_000 + (seconds * 2.0) as u64 % 9 * 2500);
        let reading = Reading { reserved: Some(Bytes::gib(60)), used: None, free: None, ..event.reading };
        vec![event.with_reading(reading)]
    };
    let plot = plot(&mut after_a_minute(tooth));
    let filled_with = |glyph| plot.iter().position(|row| row[1..].iter().all(|cell| *cell == glyph));
    let rows = ['░', '▒', '█'].map(filled_with);
    assert!(
        rows[0].is_some() && rows.is_sorted(),
        "{}",
        plot.iter().map(|row| String::from_iter(row) + "\n").collect::<String>()
    );
}

#[test]
fn amber_and_red_are_only_for_what_needs_attention() {
    let theme = theme(Palette::Full, false);
    let has = |rig: &mut Rig, style: ratatui::style::Style| {
        ["1", "2"].into_iter().any(|view| {
            rig.press(view);
            rig.frame((160, 48), &theme).content.iter().any(|cell| Some(cell.fg) == style.fg)
        })
    };
    let (mut calm, mut warned) = (eight_cards(63), eight_cards(75));
    assert!(!has(&mut calm, theme.warning) && !has(&mut calm, theme.critical));
    assert!(has(&mut warned, theme.warning) && !has(&mut warned, theme.critical));
}

#[test]
fn no_figure_is_cut_from_a_small_container_to_a_large_host() {
    let cut = regex_lite::Regex::new(r"\d(\.|\.\d | [KMGT]i?)?…").unwrap();
    for total in [Bytes::mib(512), Bytes::gib(1023), Bytes::gib(2048)] {
        let used = |seconds: f64| Bytes(total.0 / 100 * 98 + (seconds * 1e5) as u64);
        let mut rig = after_a_minute(|seconds| vec![card(0, seconds, used(seconds), total)]);
        for (keys, width) in ["1", "2", "5", "1t"]
            .into_iter()
            .flat_map(|keys| (40..=160).step_by(3).map(move |width| (keys, width)))
        {
            rig.press(&format!("\x1b{keys}"));
            let screen = rig.screen((width, 24));
            assert!(!cut.is_match(&screen.replace("cuda:0…", "")), "{screen}");
            assert!(width < 80 || keys != "1" || screen.contains(&used(60.0).to_string()), "{screen}");
        }
    }
}

#[test]
fn small_charts_have_a_scale() {
    let mut rig = Rig::training(8);
    rig.press("2");
    assert_eq!(rig.screen((80, 24)).matches("0–80.0 GiB").count(), 8, "{}", rig.screen((80, 24)));
}
