//! The censuses of a series that are still of use.

use std::sync::Arc;

use crate::model::{Census, CensusTrigger, HolderGrowth, SeriesId};

/// Of more processes than this, those that do not grow are forgotten first.
const MOST_PROCESSES: usize = 64;

#[derive(Debug, Default)]
pub struct Censuses {
    pub processes: Vec<ProcessCensuses>,
    /// The latest from a framework's own profile, and what that had at its peak.
    pub profile: Option<Arc<Census>>,
    pub at_peak: Option<Arc<Census>>,
}

#[derive(Debug)]
pub struct ProcessCensuses {
    pub latest: Arc<Census>,
    pub at_oom: Option<Arc<Census>>,
    /// The last that showed growth, and whether a later one has shown none.
    pub grew: Option<Arc<Census>>,
    pub has_stopped: bool,
}

/// A process's latest census, with the growth that goes on there.
#[derive(Clone, Copy, Debug)]
pub struct ListedCensus<'a> {
    pub series: SeriesId,
    pub census: &'a Census,
    pub growth: Option<&'a HolderGrowth>,
}

impl ProcessCensuses {
    pub fn growing(&self) -> Option<&Arc<Census>> {
        self.grew.as_ref().filter(|_| !self.has_stopped)
    }
}

impl Censuses {
    pub fn add(&mut self, census: &Arc<Census>) {
        match census.trigger {
            CensusTrigger::Profile => self.profile = Some(Arc::clone(census)),
            CensusTrigger::Peak => self.at_peak = Some(Arc::clone(census)),
            _ => self.add_of_process(census),
        }
    }

    fn add_of_process(&mut self, census: &Arc<Census>) {
        let place = self.processes.iter().position(|known| known.latest.pid == census.pid);
        let mut process = match place {
            Some(place) => self.processes.remove(place),
            None => {
                ProcessCensuses { latest: Arc::clone(census), at_oom: None, grew: None, has_stopped: false }
            }
        };
        // A repeat may be older than what came in between.
        if census.taken_at >= process.latest.taken_at {
            process.latest = Arc::clone(census);
        }
        match census.trigger {
            CensusTrigger::Oom => process.at_oom = Some(Arc::clone(census)),
            CensusTrigger::Growth => {
                let grows = census.growth.as_ref().is_some_and(|growth| growth.bytes_per_s >= 1.0);
                process.grew = grows.then(|| Arc::clone(census)).or(process.grew);
                process.has_stopped = !grows;
            }
            _ => {}
        }
        if self.processes.len() == MOST_PROCESSES {
            self.processes
                .remove(self.processes.iter().position(|known| known.growing().is_none()).unwrap_or(0));
        }
        self.processes.push(process);
    }
}
