use super::*;
use crate::model::{Bytes, Reading};
use crate::testing::at;

const JOB: u32 = 100;
const KILLED: JobState = JobState::Signalled(9);
const CUDA: &str = "CUDA out of memory";

/// A job whose processes have pid `JOB + link`. Link 0 is the job itself, and 1 to 3 are ranks.
#[derive(Default)]
struct Trial {
    judge: Judge,
    signs: Signs,
    output: Option<Exception>,
}

fn witness(link: Link) -> Witness {
    let is_rank = (1..=3).contains(&link);
    Witness { pid: JOB + link as u32, is_rank, has_series: is_rank, ..Witness::default() }
}

impl Trial {
    fn raise(&mut self, second: f64, link: Link, via: Via, message: &str) {
        let error =
            Exception { name: "RuntimeError".into(), message: message.into(), ..Exception::default() };
        let raised = Raised { via, exceptions: vec![error], ..Raised::default() };
        self.judge.raised(link, witness(link), at(second), raised, Duration::from_secs_f64(second));
    }

    fn end(&mut self, second: f64, link: Link, state: Option<JobState>) {
        self.judge.ended(Some(link), witness(link), state, at(second), Duration::from_secs_f64(second));
    }

    /// The rulings at that time, as `link: what`. A `job` state other than running ends the job.
    fn rule(&mut self, second: f64, job: &JobState) -> Vec<String> {
        if *job != JobState::Running {
            self.end(second, 0, Some(job.clone()));
        }
        let (now, output) = (Duration::from_secs_f64(second), || self.output.clone());
        let hearing = Hearing { now, signs: self.signs, host_was_full: false, job, output: &output };
        let describe = |Ruling { link, witnessed, .. }: Ruling| {
            let what = witnessed.cause.map(|cause| format!("{cause:?}")).or(witnessed.ending).unwrap();
            let doubt = if witnessed.suspected { "?" } else { "" };
            format!("{}: {what}{doubt}{}", link.unwrap(), if witnessed.recovered { " recovered" } else { "" })
        };
        self.judge.rule(&hearing, JOB).into_iter().map(describe).collect()
    }
}

#[test]
fn a_kill_is_an_oom_only_on_the_kernel_s_word() {
    for (kills, state, ruling) in [
        (Kills::InGroup, KILLED, "0: Host"),
        (Kills::InGroup, JobState::Exited(137), "0: Host"),
        (Kills::OnMachine, KILLED, "0: Host?"),
        (Kills::None, KILLED, "0: was killed by SIGKILL"),
        (Kills::Unknown, KILLED, "0: was killed by SIGKILL"),
        (Kills::InGroup, JobState::Signalled(11), "0: was killed by SIGSEGV"),
    ] {
        let mut trial = Trial { signs: Signs { kills, full_shm: None }, ..Trial::default() };
        assert_eq!(trial.rule(5.0, &state), [ruling], "{kills:?}");
    }
}

#[test]
fn a_plain_error_or_an_interruption_is_no_death() {
    for state in [JobState::Exited(0), JobState::Exited(1), JobState::Signalled(2)] {
        let mut trial = Trial::default();
        trial.raise(1.0, 0, Via::Excepthook, "bad shape");
        assert!(trial.rule(1.1, &state).is_empty());
    }
}

#[test]
fn a_bus_error_is_blamed_on_shm_only_if_that_was_full() {
    let bus = JobState::Signalled(Signal::BUS.as_raw());
    assert_eq!(Trial::default().rule(1.0, &bus), ["0: was killed by SIGBUS"]);
    let full_shm =
        Some(Reading { used: Some(Bytes::mib(63)), total: Some(Bytes::mib(64)), ..Reading::default() });
    assert_eq!(
        Trial { signs: Signs { full_shm, ..Signs::default() }, ..Trial::default() }.rule(1.0, &bus),
        ["0: Shm"]
    );
}

#[test]
fn the_first_rank_to_go_is_blamed_and_nobody_after_it() {
    for (state, ruling) in [
        (Some(KILLED), "2: was killed by SIGKILL"),
        (Some(JobState::Signalled(15)), "2: was killed by SIGTERM"),
        (None, "2: vanished without a traceback"),
    ] {
        let mut trial = Trial::default();
        trial.raise(9.99, 1, Via::Excepthook, "Connection closed by peer");
        trial.end(10.0, 2, state);
        trial.end(10.1, 3, Some(JobState::Signalled(15)));
        trial.end(10.2, 1, Some(JobState::Exited(1)));
        assert!(trial.rule(10.5, &JobState::Running).is_empty());
        assert_eq!(trial.rule(11.5, &JobState::Running), [ruling]);
        trial.raise(12.0, 0, Via::Excepthook, "a child failed");
        assert!(trial.rule(12.5, &JobState::Exited(1)).is_empty());
    }
}

#[test]
fn a_launcher_s_echo_is_dropped_but_another_rank_s_own_oom_is_not() {
    let mut trial = Trial::default();
    for (second, link) in [(1.0, 3), (1.1, 1), (2.0, 0)] {
        trial.raise(second, link, Via::Excepthook, CUDA);
    }
    assert_eq!(trial.rule(3.0, &JobState::Exited(1)), ["3: Device", "1: Device"]);
}

#[test]
fn an_oom_that_only_the_parent_raises_belongs_to_the_rank_that_exited() {
    let mut trial = Trial::default();
    trial.end(1.0, 2, Some(JobState::Exited(1)));
    assert!(trial.rule(3.0, &JobState::Running).is_empty());
    let error =
        Exception { name: "ProcessRaisedException".into(), message: CUDA.into(), ..Exception::default() };
    let raised = Raised { via: Via::Excepthook, exceptions: vec![error], ..Raised::default() };
    trial.judge.raised(0, witness(0), at(4.0), raised, Duration::from_secs(4));
    assert_eq!(trial.rule(4.5, &JobState::Exited(1)), ["2: Device"]);
}

#[test]
fn a_caught_oom_is_fatal_only_if_the_process_soon_fails() {
    let caught = || {
        let mut trial = Trial::default();
        trial.raise(1.0, 0, Via::Observer, "");
        assert!(trial.rule(2.0, &JobState::Running).is_empty());
        trial
    };
    assert_eq!(caught().rule(11.0, &JobState::Running), ["0: Device recovered"]);
    assert_eq!(caught().rule(3.0, &JobState::Exited(0)), ["0: Device recovered"]);
    assert_eq!(caught().rule(3.0, &JobState::Exited(1)), ["0: Device"]);
    assert_eq!(caught().rule(3.0, &KILLED), ["0: was killed by SIGKILL"]);
}

#[test]
fn a_killed_data_loader_worker_is_an_oom_only_on_the_kernel_s_word() {
    for (kills, ruling) in [(Kills::InGroup, "0: Host"), (Kills::None, "0: lost a worker to SIGKILL")] {
        let mut trial = Trial { signs: Signs { kills, full_shm: None }, ..Trial::default() };
        trial.raise(1.0, 0, Via::Excepthook, "DataLoader worker (pid 7) is killed by signal: Killed.");
        assert_eq!(trial.rule(2.0, &JobState::Exited(1)), [ruling]);
    }
}

#[test]
fn the_output_counts_only_when_the_job_has_failed() {
    let output = Some(Exception { message: "what():  std::bad_alloc".into(), ..Exception::default() });
    let trial = || Trial { output: output.clone(), ..Trial::default() };
    assert_eq!(trial().rule(1.0, &JobState::Signalled(6)), ["0: Host"]);
    assert_eq!(trial().rule(1.0, &JobState::Exited(1)), ["0: Host"]);
    assert!(trial().rule(1.0, &JobState::Exited(0)).is_empty());
}

#[test]
fn a_helper_that_the_job_kills_is_nobody_s_death() {
    let mut trial = Trial::default();
    trial.end(1.0, 9, Some(KILLED));
    assert!(trial.rule(5.0, &JobState::Running).is_empty());
    assert!(trial.rule(6.0, &JobState::Exited(1)).is_empty());
}
