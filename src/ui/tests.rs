mod first_screen;

use crossterm::event::{KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use jiff::tz::TimeZone;
use proptest::prelude::*;
use ratatui::style::Color;

use super::*;
use crate::app::Message;
use crate::app::tests::{Rig, process};
use crate::model::{
    Bytes, CallSite, Event, EventKind, Failure, JobState, JobView, Origin, Process, SkippedLine, SourceState,
    SourceStatus,
};
use crate::source::{Snapshot, Update};
use crate::testing::{at, now_at, origin, sample, seeded};

/// The keys that open each view and each dialog.
const SCREENS: [&str; 20] = [
    "1", "2", "3", "4", "5", "6", "7", "1hh", "?", "t", "tx", "/a", "e", "C", "3j⑨", "3\r", "4\r", "S", "w",
    "p",
];

impl Rig {
    fn frame(&mut self, (width, height): (u16, u16), theme: &Theme) -> Buffer {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        self.state.hits = draw(&mut buffer, &self.state, self.world(), theme);
        buffer
    }

    fn screen(&mut self, size: (u16, u16)) -> String {
        text(&self.frame(size, &theme(Palette::Full, false)))
    }

    /// Has every view: two hosts, a job, an OOM, a failed link and a bad line, all named `name`.
    fn eventful(name: &str) -> Self {
        let mut rig = Self::training(9);
        let mut named = Origin { host: name.to_owned(), ..(*origin(9)).clone() };
        named.device.name = Some(name.to_owned());
        let named = std::sync::Arc::new(named);
        let failure = Failure { trigger: Some(name.into()), ..Failure::default() };
        let oom = crate::testing::oom(&named, 120.0, failure).with_context(name);
        rig.feed(Update::Events { events: vec![sample(&named, 119.0, 81_000), oom], live: true });
        rig.feed(Update::Job(JobView {
            note: Some(name.into()),
            is_alone: true,
            open_line: name.into(),
            ..JobView::new(name, name, JobState::Exited(1))
        }));
        rig.feed(Update::Output(vec![name.into()]));
        rig.feed(Update::Processes(vec![
            process(10, None, None),
            Process { command: Some(name.into()), user: Some(name.into()), ..process(11, Some(10), Some(4)) },
        ]));
        rig.feed(Update::Status(SourceStatus {
            name: "x".into(),
            host: Some("far".into()),
            state: SourceState::Failed(name.into()),
        }));
        rig.feed(Update::Skipped {
            count: 1,
            examples: vec![SkippedLine { path: name.into(), line: 3, reason: name.into() }],
        });
        rig.tracked.review(rig.now, true, &mut crate::session::Outbox::default());
        rig.send(Message::Refresh);
        rig
    }

    fn each_screen(&mut self, mut look: impl FnMut(&mut Self, &str)) {
        for keys in SCREENS {
            self.press(&format!("\x1b\x1b\x1b1{keys}"));
            look(self, keys);
        }
    }
}

fn theme(palette: Palette, ascii: bool) -> Theme {
    Theme::new(palette, ascii, TimeZone::UTC)
}

fn text(buffer: &Buffer) -> String {
    let rows = buffer.content.chunks(usize::from(buffer.area.width).max(1));
    rows.map(|row| {
        row.iter().map(ratatui::buffer::Cell::symbol).collect::<String>().trim_end().to_owned() + "\n"
    })
    .collect()
}

#[test]
fn each_view_looks_as_it_should() {
    let mut rig = Rig::training(3);
    for (name, keys) in [
        ("overview", "1"),
        ("ranks", "2"),
        ("processes", "3"),
        ("events", "4"),
        ("editor", "t50"),
        ("help", "\x1b?"),
    ] {
        rig.press(keys);
        insta::assert_snapshot!(name, text(&rig.frame((80, 24), &theme(Palette::None, false))));
    }
}

#[test]
fn every_screen_draws_at_every_small_size() {
    let sizes = (0..=45).flat_map(|width| (0..=12).map(move |height| (width, height)));
    let sizes: Vec<_> = sizes.chain([(40, 60), (72, 13), (250, 10), (250, 70)]).collect();
    for mut rig in [Rig::empty(), Rig::eventful("node")] {
        rig.each_screen(|rig, keys| {
            for &size in &sizes {
                let too_small = size.0 < 40 || size.1 < 10;
                let says_so = rig.screen(size).contains("terminal too small");
                assert_eq!(says_so, too_small && size.0 >= 18 && size.1 >= 1, "{keys:?} at {size:?}");
            }
        });
    }
}

#[test]
fn outside_text_never_reaches_the_terminal_as_control_and_borders_stay_whole() {
    let name = "a\x1b[2J\x1b]0;x\x07\n\r\t\u{9b}訓練😀e\u{301}".repeat(12);
    let mut rig = Rig::eventful(&name);
    rig.each_screen(|rig, keys| {
        let buffer = rig.frame((80, 24), &theme(Palette::Full, false));
        assert!(buffer.content.iter().all(|cell| !cell.symbol().contains(char::is_control)), "{keys:?}");
        for y in (0..24).filter(|&y| buffer[(0, y)].symbol() == "│") {
            assert!("│┤╮╯ ".contains(buffer[(79, y)].symbol()), "{keys:?}:\n{}", text(&buffer));
        }
    });
}

#[test]
fn plain_terminals_get_no_colour_and_no_byte_above_ascii() {
    let mut rig = Rig::eventful("node");
    rig.each_screen(|rig, keys| {
        let buffer = rig.frame((120, 40), &theme(Palette::None, true));
        assert!(
            buffer.content.iter().all(|cell| cell.symbol().is_ascii() && cell.fg == Color::Reset),
            "{keys:?}"
        );
        assert!(
            !text(&buffer).replace("? help", "").replace("?  ", "").replace("? (y/n)", "").contains('?'),
            "a glyph has no ASCII form:\n{}",
            text(&buffer)
        );
    });
}

#[test]
fn nothing_relies_on_a_dark_background() {
    let mut rig = Rig::eventful("node");
    for palette in [Palette::Sixteen, Palette::Full] {
        rig.each_screen(|rig, keys| {
            let pale = |colour| matches!(colour, Color::White | Color::Gray | Color::Black | Color::LightYellow | Color::Indexed(220..=240 | 247..));
            let buffer = rig.frame((120, 40), &theme(palette, false));
            // Only the areas of a chart have a background, and only where there are colours enough.
            let is_area = |cell: &ratatui::buffer::Cell| palette == Palette::Full && !cell.symbol().contains(char::is_alphanumeric);
            let reads = |cell: &ratatui::buffer::Cell| (cell.bg == Color::Reset || is_area(cell)) && !pale(cell.fg);
            assert!(buffer.content.iter().all(reads), "{keys:?}");
        });
    }
}

#[test]
fn a_one_sample_spike_shows_at_every_zoom() {
    let mut rig = Rig::training(1);
    rig.press("]=");
    for _ in 0..7 {
        let screen = text(&rig.frame((160, 48), &theme(Palette::None, true)));
        let row = |needle: &str| screen.lines().position(|line| line.contains(needle)).unwrap();
        assert!(
            screen
                .lines()
                .skip(row("limit 80.0 GiB"))
                .take(row("warning 80 %") - row("limit 80.0 GiB"))
                .any(|line| line[..120].contains(['=', '#'])),
            "{screen}"
        );
        assert!(screen.contains("68.4 GiB"), "the cursor reads it out");
        rig.press("+");
    }
}

#[test]
fn missing_data_is_a_gap_and_old_data_shows_its_age() {
    let mut rig = Rig::empty();
    let seconds = (0..=20).chain(100..=120).map(|tick| f64::from(tick) / 2.0);
    rig.feed(Update::Events {
        events: seconds.map(|second| sample(&origin(0), second, 40_000)).collect(),
        live: true,
    });
    rig.now = now_at(125.0);
    rig.send(Message::Refresh);
    let screen = text(&rig.frame((80, 24), &theme(Palette::None, true)));
    let line = screen.lines().find(|line| line.contains("|###")).unwrap();
    assert!(line.trim_matches(|character| character != '#').contains(&" ".repeat(20)), "{screen}");
    assert!(screen.contains("2 min ago") && screen.contains("2 min old"), "{screen}");
}

#[test]
fn a_zoomed_line_reaches_both_edges() {
    let mut rig = Rig::empty();
    let events = (0..60).map(|tick| sample(&origin(0), f64::from(tick) * 2.0, 40_000)).collect();
    rig.now = now_at(118.0);
    rig.feed(Update::Events { events, live: true });
    rig.press("1hhhhhhhhhhhh++++");
    let screen = text(&rig.frame((160, 48), &theme(Palette::None, true)));
    assert!(screen.lines().any(|line| line.contains("|###") && line.contains("### ||")), "{screen}");
}

#[test]
fn the_cursor_starts_on_a_dead_ranks_last_sample_and_finds_no_phase_after_it() {
    let mut rig = Rig::training(2);
    rig.now = now_at(140.0);
    let events = (241..=280).map(|tick| sample(&origin(0), f64::from(tick) / 2.0, 30_000)).collect();
    rig.feed(Update::Events { events, live: true });
    let has_phase = |screen: &str| screen.contains("│ phase  ");
    rig.press("1jh");
    let screen = rig.screen((100, 30));
    assert!(screen.contains("At 14:01:5") && has_phase(&screen), "{screen}");
    rig.press("llll");
    let screen = rig.screen((100, 30));
    assert!(screen.contains("At 14:02:") && !has_phase(&screen), "{screen}");
}

#[test]
fn a_tall_screen_shows_the_selected_process_and_event_in_full() {
    let mut rig = Rig::training(2);
    for (keys, detail) in [("3j", "parent   10"), ("4", "collector  stormlog.cuda_tracker")] {
        rig.press(keys);
        assert!(rig.screen((160, 48)).contains(detail), "{}", rig.screen((160, 48)));
        assert!(!rig.screen((80, 24)).contains(detail));
    }
}

#[test]
fn a_process_can_be_signalled_from_its_page() {
    let mut rig = Rig::training(1);
    rig.press("3j\r⑨");
    assert!(rig.screen((80, 24)).contains("Send SIGTERM to pid 12?"), "{}", rig.screen((80, 24)));
}

#[test]
fn the_count_of_rows_covers_no_column_title() {
    let screen = Rig::training(30).screen((80, 24));
    assert!(screen.contains(" of 30 ╯") && screen.contains(" trend"), "{screen}");
}

#[test]
fn a_quiet_dashboard_has_nothing_to_redraw() {
    let mut rig = Rig::training(2);
    let mut face = |seconds| {
        rig.now = now_at(seconds);
        clock_face(&rig.state, rig.world())
    };
    assert_eq!(face(120.0), face(122.0));
    assert_ne!(face(122.0), face(125.0));
    assert_eq!(face(300.0), face(359.0));
}

#[test]
fn a_thousand_ranks_fit_as_a_heat_map_with_the_worst_on_top() {
    let mut rig = Rig::empty();
    let events =
        (0..1024).map(|rank| sample(&origin(rank), 0.0, if rank == 777 { 80_000 } else { 30_000 })).collect();
    rig.feed(Update::Events { events, live: true });
    rig.press("2");
    let screen = rig.screen((160, 48));
    assert_eq!(
        screen.lines().take_while(|line| !line.contains("how full")).collect::<String>().matches('▃').count(),
        1023,
        "{screen}"
    );
    assert!(rig.screen((80, 24)).lines().any(|line| line.contains("▸  777") && line.contains("critical")));
}

#[test]
fn a_snapshot_names_its_largest_call_site_and_its_bundle() {
    let mut rig = Rig::training(1);
    let site = CallSite {
        file: "train.py".into(),
        line: 7,
        function: "step".into(),
        bytes: Bytes::gib(3),
        growth: Some(1 << 30),
    };
    rig.send(Message::Snapshot(Snapshot { bundle: "dump".into(), sites: vec![site], note: None }));
    assert!(rig.screen((80, 24)).contains("3.0 GiB is held by train.py:7 (step); the snapshot is in dump"));
}

fn input() -> impl Strategy<Value = Message> {
    use KeyCode as K;
    let special = [
        K::Enter,
        K::Esc,
        K::Tab,
        K::BackTab,
        K::Up,
        K::Down,
        K::Left,
        K::Right,
        K::PageUp,
        K::PageDown,
        K::Home,
        K::End,
        K::Backspace,
        K::F(9),
    ];
    let kinds = [
        MouseEventKind::Down(MouseButton::Left),
        MouseEventKind::Drag(MouseButton::Left),
        MouseEventKind::ScrollUp,
        MouseEventKind::ScrollDown,
    ];
    prop_oneof![
        4 => prop::sample::select("1234567?jkhl+-=[] /tcCaexdmfopSwy09%.é訓".chars().collect::<Vec<_>>()).prop_map(|key| Message::Key(K::Char(key).into())),
        3 => prop::sample::select(special.to_vec()).prop_map(|key| Message::Key(key.into())),
        2 => (prop::sample::select(kinds.to_vec()), 0..170_u16, 0..50_u16)
            .prop_map(|(kind, column, row)| Message::Mouse(MouseEvent { kind, column, row, modifiers: KeyModifiers::NONE })),
    ]
}

#[test]
fn samples_centuries_apart_can_be_charted() {
    let mut rig = Rig::empty();
    let interval = std::time::Duration::from_secs(5_000_000_000);
    let slow = std::sync::Arc::new(Origin { interval, ..(*origin(0)).clone() });
    let event = |seconds| sample(&slow, seconds, 100);
    rig.feed(Update::Events { events: vec![event(-5e9), event(0.0)], live: false });
    rig.send(Message::Refresh);
    for keys in ["1", "+", "+++++++++++++++++++++", "["] {
        rig.press(keys);
        assert!(rig.screen((100, 36)).contains("100 MiB"));
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn random_keys_clicks_and_resizes_leave_a_working_screen(inputs in prop::collection::vec((input(), 30..170_u16, 8..50_u16), 150)) {
        let mut rig = Rig::eventful("node");
        for (message, width, height) in inputs {
            rig.send(message);
            rig.frame((width, height), &theme(Palette::Full, false));
        }
        rig.press("\x1b1\x1b\x1b\x1b1");
        prop_assert!(rig.screen((80, 24)).contains("allocated"));
    }

    #[test]
    fn any_times_and_sizes_can_be_charted(points in prop::collection::vec((prop_oneof![any::<i64>(), Just(i64::MIN), Just(i64::MAX)], any::<u64>(), any::<Option<u64>>()), 1..12)) {
        let mut rig = Rig::empty();
        let event = |(time, allocated, total): (i64, u64, Option<u64>)| {
            let reading = crate::model::Reading { allocated: Some(Bytes(allocated)), total: total.map(Bytes), ..Default::default() };
            Event::new(crate::model::Timestamp(time), EventKind::Sample, origin(0)).with_reading(reading)
        };
        rig.feed(Update::Events { events: points.into_iter().map(event).collect(), live: false });
        rig.send(Message::Refresh);
        for keys in ["1", "=", "h", "+", "[", "y", "2", "1t"] {
            rig.press(keys);
            prop_assert!(rig.screen((100, 36)).contains("rank 0"));
        }
    }
}
