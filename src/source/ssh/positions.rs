//! Which followed records have been taken already. A host sends its files from the start after
//! each reconnection, and hosts that share a file system all send the same ones.

use std::collections::HashMap;

use crate::model::{Origin, SeriesKey, SessionId, Timestamp};
use crate::source::remote::Skew;

/// How far a series has been read: its greatest time so far, and how many records had that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadPosition(Option<Timestamp>, u64);

impl ReadPosition {
    pub fn advance(&mut self, time: Timestamp) {
        match Some(time).cmp(&self.0) {
            std::cmp::Ordering::Greater => *self = Self(Some(time), 1),
            std::cmp::Ordering::Equal => self.1 += 1,
            std::cmp::Ordering::Less => {}
        }
    }
}

#[derive(Debug)]
pub struct ReceivedSeries {
    /// Settled by whoever sent the series first, so that it stays one series.
    pub host: String,
    pub skew: Skew,
    taken: ReadPosition,
    /// The connection that is furthest ahead.
    leader: Option<u64>,
}

impl ReceivedSeries {
    /// Whether the record that brought `connection` to `mark` is new. The leader's always are,
    /// even if their times go back.
    pub fn is_new(&mut self, connection: u64, mark: ReadPosition) -> bool {
        if mark > self.taken {
            (self.taken, self.leader) = (mark, Some(connection));
        }
        self.leader == Some(connection)
    }
}

#[derive(Debug, Default)]
pub struct ReadPositions {
    places: HashMap<(SessionId, SeriesKey), usize>,
    pub series: Vec<ReceivedSeries>,
    connections: u64,
}

impl ReadPositions {
    pub fn next_connection(&mut self) -> u64 {
        self.connections += 1;
        self.connections
    }

    /// The series' index. It is added with `host` and `skew` if it is new.
    pub fn series_index(&mut self, origin: &Origin, host: &str, skew: Skew) -> usize {
        let place = (origin.session.clone(), SeriesKey::of(origin));
        *self.places.entry(place).or_insert_with(|| {
            self.series.push(ReceivedSeries {
                host: host.to_owned(),
                skew,
                taken: ReadPosition::default(),
                leader: None,
            });
            self.series.len() - 1
        })
    }
}
