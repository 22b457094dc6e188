//! Which followed records have been taken already. A host sends its files from the start after
//! each reconnection, and hosts that share a file system all send the same ones.

use std::collections::HashMap;

use crate::model::{Origin, Pool, SessionId, Timestamp};
use crate::source::remote::Skew;

/// How far a series has been read: its greatest time so far, and how many records had that time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(Option<Timestamp>, u64);

impl Mark {
    pub fn advance(&mut self, time: Timestamp) {
        match Some(time).cmp(&self.0) {
            std::cmp::Ordering::Greater => *self = Self(Some(time), 1),
            std::cmp::Ordering::Equal => self.1 += 1,
            std::cmp::Ordering::Less => {}
        }
    }
}

#[derive(Debug)]
pub struct Account {
    /// Settled by whoever sent the series first, so that it stays one series.
    pub host: String,
    pub skew: Skew,
    taken: Mark,
    /// The connection that is furthest ahead.
    leader: Option<u64>,
}

impl Account {
    /// Whether the record that brought `connection` to `mark` is new. The leader's always are,
    /// even if their times go back.
    pub fn admits(&mut self, connection: u64, mark: Mark) -> bool {
        if mark > self.taken {
            (self.taken, self.leader) = (mark, Some(connection));
        }
        self.leader == Some(connection)
    }
}

#[derive(Debug, Default)]
pub struct Ledger {
    places: HashMap<(SessionId, String, Pool, u32, i32), usize>,
    pub accounts: Vec<Account>,
    connections: u64,
}

impl Ledger {
    pub fn next_connection(&mut self) -> u64 {
        self.connections += 1;
        self.connections
    }

    /// The number of the series' account, opened with `host` and `skew` if it is new.
    pub fn account(&mut self, origin: &Origin, host: &str, skew: Skew) -> usize {
        let Origin { session, identity, device, .. } = origin;
        let place = (session.clone(), origin.host.clone(), device.pool, identity.rank, device.id);
        *self.places.entry(place).or_insert_with(|| {
            self.accounts.push(Account { host: host.to_owned(), skew, taken: Mark::default(), leader: None });
            self.accounts.len() - 1
        })
    }
}
