use std::sync::Arc;
use std::time::Duration;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::*;
use crate::config::Settings;
use crate::model::{
    Bytes, CleanupLevel, DeviceUse, Event, EventKind, Level, NoIdentity, Now, PhaseScope, Process,
    ProcessIdentity, SeriesId, Thresholds,
};
use crate::session::Outbox;
use crate::source::Update;
use crate::testing::{at, now_at, origin, sample};

/// A dashboard with no terminal, threads or clock.
pub struct Rig {
    pub state: State,
    pub tracked: Tracked,
    pub now: Now,
    pub unreachable: Option<&'static str>,
}

impl Rig {
    pub fn empty() -> Self {
        let settings = Settings::default();
        let mut rig = Self {
            state: State::new(&settings, crate::ui::tabs()),
            tracked: Tracked::new(&settings),
            now: now_at(0.0),
            unreachable: None,
        };
        rig.tracked.running = true;
        rig.state.hits.chart_width = 60;
        rig
    }

    /// Two minutes of a saw-tooth. The last rank spikes to 70,000 MiB at 60 s.
    pub fn training(ranks: u32) -> Self {
        let mut rig = Self::empty();
        let origins: Vec<_> = (0..ranks).map(origin).collect();
        for tick in 0..=240_u32 {
            let size = |rank: u32| {
                if (rank, tick) == (ranks - 1, 120) { 70_000 } else { 30_000 + u64::from(tick % 20) * 800 }
            };
            let seconds = f64::from(tick) / 2.0;
            rig.now = now_at(seconds);
            let mut events: Vec<_> =
                (0..ranks).map(|rank| sample(&origins[rank as usize], seconds, size(rank))).collect();
            if tick % 40 == 0 {
                let name = ["train", "evaluate"][tick as usize / 40 % 2].to_owned();
                let scope = PhaseScope {
                    path: vec![name],
                    id: tick.into(),
                    parent: None,
                    thread_id: 1,
                    thread_name: "main".into(),
                    attributes: None,
                };
                events.extend(origins.iter().map(|origin| scope.enter(at(seconds), origin)));
            }
            rig.feed(Update::Events { events, live: true });
        }
        rig.feed(Update::Processes(vec![
            process(10, None, None),
            process(11, Some(10), Some(40)),
            process(12, Some(10), Some(60)),
        ]));
        rig.tracked.review(rig.now, true, &mut Outbox::default());
        rig.send(Message::Refresh);
        rig
    }

    pub fn feed(&mut self, update: Update) {
        self.tracked.apply(update, self.now, &mut Outbox::default());
    }

    pub fn world(&self) -> World<'_> {
        World { tracked: &self.tracked, now: self.now, unreachable: self.unreachable }
    }

    pub fn send(&mut self, message: Message) -> Vec<Effect> {
        update(
            &mut self.state,
            message,
            World { tracked: &self.tracked, now: self.now, unreachable: self.unreachable },
        )
    }

    /// Types as a terminal would deliver it; `↑`, `↓` and `⑨` (F9) stand for their keys.
    pub fn press(&mut self, keys: &str) -> Vec<Effect> {
        let key = |character| match character {
            '\r' => KeyCode::Enter.into(),
            '\t' => KeyCode::Tab.into(),
            '\x1b' => KeyCode::Esc.into(),
            '↑' => KeyCode::Up.into(),
            '↓' => KeyCode::Down.into(),
            '⑨' => KeyCode::F(9).into(),
            '\x01'..='\x1a' => {
                KeyEvent::new(KeyCode::Char((character as u8 + 96).into()), KeyModifiers::CONTROL)
            }
            _ => KeyCode::Char(character).into(),
        };
        keys.chars().flat_map(|character| self.send(Message::Key(key(character)))).collect()
    }

    fn window(&self) -> TimeRange {
        self.state.window(self.state.focus(&self.tracked).unwrap(), self.world())
    }

    fn applied(&mut self, keys: &str) -> (Thresholds, bool) {
        match self.press(keys).pop() {
            Some(Effect::SetThresholds { thresholds, save }) => (thresholds, save),
            other => panic!("{other:?}"),
        }
    }
}

pub fn process(pid: u32, parent: Option<u32>, gib: Option<u64>) -> Process {
    Process {
        pid,
        parent,
        name: Some("python".into()),
        command: Some("/opt/env/bin/python train.py".into()),
        user: Some("user".into()),
        rank: gib.map(|_| pid - 11),
        devices: gib
            .map(|gib| DeviceUse { device_id: 0, label: "cuda:0".into(), used: Some(Bytes::gib(gib)) })
            .into_iter()
            .collect(),
        rss: Some(Bytes::gib(2)),
        pss: Some(Bytes::gib(1)),
        cpu_percent: None,
        started_at: None,
        kept_by: Vec::new(),
        growth: None,
        identity: parent.map(|_| ProcessIdentity { pid, started: 1 }).ok_or(NoIdentity::Unverified(pid)),
    }
}

#[test]
fn typing_replaces_the_warning_level_and_the_line_follows_each_key() {
    let mut rig = Rig::training(2);
    rig.press("t6");
    assert_eq!(rig.state.thresholds(&rig.tracked).levels.warn, Level::Percent(6.0));
    rig.press("0↑↑");
    let (thresholds, save) = rig.applied("\t76 GiB\r");
    assert_eq!(
        (thresholds.levels.warn, thresholds.levels.critical, save),
        (Level::Percent(62.0), Level::Size(Bytes::gib(76)), false)
    );
    assert!(rig.applied("t\x13").1);
}

#[test]
fn a_wrong_entry_is_explained_and_not_applied() {
    for (typed, reason) in [
        ("lots", "not a number"),
        ("97", "must be below critical"),
        ("79GiB", "must be below critical"),
        ("140", "whole limit"),
    ] {
        let mut rig = Rig::training(1);
        assert_eq!(rig.press(&format!("t{typed}\r")), []);
        let Some(Dialog::Thresholds(editor)) = &rig.state.dialog else { panic!("it closed") };
        assert!(editor.error.as_ref().unwrap().1.contains(reason), "{:?}", editor.error);
        rig.press("\x1b");
        assert_eq!(rig.state.thresholds(&rig.tracked), &Thresholds::default());
    }
}

#[test]
fn levels_can_be_set_for_one_device() {
    let mut rig = Rig::training(2);
    let (thresholds, _) = rig.applied("kt50\t\t\t\t\t\t\t\t↑\r");
    assert_eq!(thresholds.levels, crate::model::Levels::default());
    assert_eq!(thresholds.devices["node-00/0/cuda:0"].warn, Level::Percent(50.0));
}

#[test]
fn q_is_a_letter_in_a_prompt_but_ctrl_c_always_quits() {
    let mut rig = Rig::training(1);
    assert_eq!(rig.press("/q"), []);
    assert_eq!(rig.press("\x03"), [Effect::Quit]);
    assert_eq!(rig.send(Message::Paste("q\rC".into())), []);
    assert_eq!(rig.state.filter(View::OVERVIEW).text(), "qq C");
}

#[test]
fn a_cleanup_that_can_reach_nothing_says_so_and_an_aggressive_one_asks() {
    let mut rig = Rig::training(1);
    assert_eq!(rig.press("Cn"), []);
    assert_eq!(rig.press("Cy"), [Effect::CleanUp(CleanupLevel::Aggressive)]);
    rig.unreachable = Some("use run");
    assert_eq!(rig.press("c"), []);
    assert!(rig.state.notice.as_ref().is_some_and(|notice| notice.failed && notice.text == "use run"));
}

#[test]
fn a_signal_needs_a_yes_and_a_process_that_is_identified() {
    let mut rig = Rig::training(1);
    assert_eq!(rig.press("3⑨"), []);
    assert!(rig.state.notice.as_ref().unwrap().text.contains("another process"));
    assert_eq!(rig.press("j⑨n"), []);
    let effects = rig.press("⑨y");
    assert!(
        matches!(
            effects[..],
            [Effect::Signal { target: ProcessIdentity { pid: 12, .. }, name: "SIGTERM", .. }]
        ),
        "{effects:?}"
    );
}

#[test]
fn freezing_holds_the_view_while_data_goes_on() {
    let mut rig = Rig::training(1);
    rig.press("4 ");
    let held = (rig.window(), rig.state.events.matches());
    rig.feed(Update::Events { events: vec![sample(&origin(0), 120.5, 100)], live: true });
    rig.send(Message::Refresh);
    assert_eq!((rig.window(), rig.state.events.matches()), held);
    rig.press(" ");
    assert_eq!((rig.window().to, rig.state.events.matches()), (at(120.5), held.1 + 1));
}

#[test]
fn brackets_jump_to_the_alert_and_zoom_keeps_it_in_view() {
    let mut rig = Rig::training(3);
    rig.press("kk]");
    assert_eq!(rig.state.timeline.cursor, Some(at(9.5)), "the charted rank's own peak");
    rig.press("]");
    assert_eq!(
        (rig.state.timeline.cursor, rig.state.series_list.focus()),
        (Some(at(60.0)), Some(SeriesId(2)))
    );
    for _ in 0..8 {
        rig.press("+");
        assert!((rig.window().from..=rig.window().to).contains(&at(60.0)));
    }
    assert_eq!(rig.window().span(), Duration::from_secs(2));
    rig.press("=\x1b");
    assert_eq!((rig.window().from, rig.window().to, rig.state.timeline.cursor), (at(0.0), at(120.0), None));
}

#[test]
fn the_cursor_pans_the_window_and_stops_at_the_start_of_the_run() {
    let mut rig = Rig::training(1);
    rig.press(&format!("++{}", "h".repeat(400)));
    assert_eq!((rig.state.timeline.cursor, rig.window().from), (Some(at(0.0)), at(0.0)));
}

#[test]
fn like_events_fold_and_choosing_one_moves_the_chart() {
    let mut rig = Rig::training(2);
    rig.press("4");
    let list = &rig.state.events;
    assert!(
        list.rows.len() < 10
            && list.rows.iter().map(|row| row.count).sum::<usize>() == rig.tracked.log.retained()
    );
    rig.press("/warning\r\r\r");
    assert_eq!(
        (rig.state.view, rig.state.timeline.cursor, rig.state.series_list.focus()),
        (View::OVERVIEW, Some(at(60.0)), Some(SeriesId(1)))
    );
}

#[test]
fn an_earlier_session_can_be_picked() {
    let mut rig = Rig::training(1);
    let later = Arc::new(crate::model::Origin {
        session: crate::model::SessionId::Named("later".into()),
        ..(*origin(0)).clone()
    });
    rig.feed(Update::Events {
        events: vec![Event::new(at(200.0), EventKind::Start, later.clone()), sample(&later, 201.0, 5)],
        live: true,
    });
    rig.send(Message::Refresh);
    assert_eq!(rig.state.series_list.in_order, [SeriesId(1)]);
    rig.press("Sjj\r");
    assert_eq!(rig.state.series_list.in_order, [SeriesId(0)]);
}

#[test]
fn only_alerts_that_happen_while_watching_are_announced() {
    for live in [false, true] {
        let mut rig = Rig::empty();
        rig.feed(Update::Events { events: vec![sample(&origin(0), 0.0, 70_000)], live });
        assert_eq!(rig.send(Message::Refresh).len(), usize::from(live));
        assert_eq!(rig.send(Message::Refresh), []);
    }
}
