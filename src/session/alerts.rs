//! The identity of an alert: one series, one kind.
//!
//! A reader of a recording meets an alert twice, as the recorder wrote it and as its own analysis
//! raises it, at slightly different times. Whichever comes first counts.

use std::collections::HashMap;

use crate::model::{AlertKind, SeriesId, Severity};

/// Where a change of state comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RaisedBy {
    ThisSession,
    /// Unless `is_adopted`, it is only an event, as this session's user has set other levels.
    Recorder {
        is_adopted: bool,
    },
}

/// What is left to do with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handling {
    /// Whether it goes into the event log and the recordings.
    pub log: bool,
    /// Whether hooks, callbacks and the bell get it.
    pub announce: bool,
}

#[derive(Debug, Default)]
pub struct AlertStates(HashMap<(SeriesId, AlertKind), AlertState>);

/// `None` is an alert that is not up.
#[derive(Debug, Default)]
struct AlertState {
    own: Option<Severity>,
    adopted: Option<Severity>,
    announced: Option<Severity>,
    logged: Option<Severity>,
    /// Whether the logged event is this session's, and the recorder's copy may still come.
    awaits_copy: bool,
}

impl AlertStates {
    pub fn change(&mut self, key: (SeriesId, AlertKind), severity: Severity, by: RaisedBy) -> Handling {
        let state = self.0.entry(key).or_default();
        let new = Some(severity).filter(|severity| *severity > Severity::Info);
        let is_news = std::mem::replace(&mut state.logged, new) != new;
        let log = match by {
            RaisedBy::ThisSession => {
                state.own = new;
                state.awaits_copy |= is_news;
                is_news
            }
            RaisedBy::Recorder { is_adopted } => {
                state.adopted = new.filter(|_| is_adopted);
                !std::mem::take(&mut state.awaits_copy) || is_news
            }
        };
        // It has cleared only when both say so.
        let announce =
            state.own.max(state.adopted) == new && std::mem::replace(&mut state.announced, new) != new;
        Handling { log, announce }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Severity::{Critical, Info, Warning};

    const OWN: RaisedBy = RaisedBy::ThisSession;
    const ADOPTED: RaisedBy = RaisedBy::Recorder { is_adopted: true };

    /// The changes that are logged, and those that are announced.
    fn handle(changes: &[(RaisedBy, Severity)]) -> [Vec<Severity>; 2] {
        let (mut states, mut handled) = (AlertStates::default(), [Vec::new(), Vec::new()]);
        for &(by, severity) in changes {
            let handling = states.change((SeriesId(0), AlertKind::Leak), severity, by);
            handled[0].extend(handling.log.then_some(severity));
            handled[1].extend(handling.announce.then_some(severity));
        }
        handled
    }

    #[test]
    fn each_change_counts_once_whoever_sees_it_first() {
        let states = [Warning, Critical, Warning, Info, Warning, Info];
        for order in 0..1 << states.len() {
            let both = |(index, severity): (usize, Severity)| {
                let copies = if order >> index & 1 == 0 { [OWN, ADOPTED] } else { [ADOPTED, OWN] };
                copies.map(|by| (by, severity))
            };
            let changes: Vec<_> = states.into_iter().enumerate().flat_map(both).collect();
            assert_eq!(handle(&changes), [states, states], "{order:b}");
        }
    }

    #[test]
    fn an_alert_at_other_levels_is_logged_and_not_announced() {
        let theirs = RaisedBy::Recorder { is_adopted: false };
        assert_eq!(handle(&[(theirs, Warning), (theirs, Info)]), [vec![Warning, Info], vec![]]);
        assert_eq!(handle(&[(OWN, Warning), (theirs, Warning), (theirs, Info)])[1], [Warning]);
    }
}
