use super::*;
use crate::job::record::kernel::{KernelEvidence, Kills, LimitUse};
use crate::model::{Bytes, Exception};
use crate::testing::at;

const JOB: u32 = 100;
const KILLED: JobState = JobState::Signalled(9);
const CUDA: &str = "CUDA out of memory";

/// A job whose processes have pid `JOB + link`. Link 0 is the job itself, and 1 to 3 are ranks.
#[derive(Default)]
struct Trial {
    causes: Causes,
    kernel: KernelEvidence,
    output: Option<Raised>,
}

fn facts(link: Link, second: f64) -> ProcessFacts {
    let is_rank = (1..=3).contains(&link);
    ProcessFacts {
        pid: JOB + link as u32,
        is_rank,
        has_series: is_rank,
        has_python_parent: link > 0,
        last_alive: Some(at(second)),
        ..ProcessFacts::default()
    }
}

fn moment(second: f64) -> Now {
    Now { wall: at(second), steady: Duration::from_secs_f64(second) }
}

fn error(via: Via, name: &str, message: &str) -> Raised {
    let error = Exception { name: name.into(), message: message.into(), ..Exception::default() };
    Raised { via, exceptions: vec![error], ..Raised::default() }
}

impl Trial {
    fn after(kills: Kills) -> Self {
        Self { kernel: KernelEvidence { kills, ..KernelEvidence::default() }, ..Self::default() }
    }

    fn raise(&mut self, second: f64, link: Link, via: Via, message: &str) {
        self.causes.raised(link, facts(link, second), error(via, "RuntimeError", message), moment(second));
    }

    fn end(&mut self, second: f64, link: Link, state: Option<JobState>) {
        self.causes.ended(Some(link), facts(link, second), state, moment(second));
    }

    /// The reports at that time, as `link: what`. A `job` state other than running ends the job.
    fn decide(&mut self, second: f64, job: &JobState) -> Vec<String> {
        if *job != JobState::Running {
            self.end(second, 0, Some(job.clone()));
        }
        let (now, output) = (Duration::from_secs_f64(second), || self.output.clone());
        let evidence = DeathEvidence {
            now,
            kernel: self.kernel,
            job,
            job_pid: JOB,
            output: &output,
            fits_the_kill: &|_| false,
        };
        let describe = |FailureReport { link, failure, kind, .. }: FailureReport| {
            assert_eq!(
                kind == EventKind::Failed,
                failure.exception.is_some()
                    && failure.ending.as_ref().is_some_and(|it| it.starts_with("failed"))
            );
            let what = failure.cause.map(|cause| format!("{cause:?}")).or(failure.ending).unwrap();
            let doubt = if failure.suspected { "?" } else { "" };
            format!("{}: {what}{doubt}{}", link.unwrap(), if failure.recovered { " recovered" } else { "" })
        };
        self.causes.decide(&evidence).into_iter().map(describe).collect()
    }
}

#[test]
fn a_kill_is_an_oom_only_on_the_kernel_s_word() {
    for (kills, state, report) in [
        (Kills::InGroup, KILLED, "0: Host"),
        (Kills::InGroup, JobState::Exited(137), "0: Host"),
        (Kills::OnMachine, KILLED, "0: Host?"),
        (Kills::Elsewhere, KILLED, "0: was killed by SIGKILL"),
        (Kills::None, KILLED, "0: was killed by SIGKILL"),
        (Kills::Unknown, KILLED, "0: was killed by SIGKILL"),
        (Kills::InGroup, JobState::Signalled(11), "0: was killed by SIGSEGV"),
    ] {
        let mut trial = Trial::after(kills);
        assert_eq!(trial.decide(5.0, &state), [report], "{kills:?}");
    }
}

#[test]
fn a_process_that_ran_on_after_a_kill_was_not_its_victim() {
    for (killed_at, report) in [(4.5, "0: Host"), (1.0, "0: was killed by SIGKILL")] {
        let mut trial = Trial::after(Kills::InGroup);
        trial.kernel.killed_at = Some(at(killed_at));
        assert_eq!(trial.decide(5.0, &KILLED), [report]);
    }
    let mut trial = Trial::after(Kills::InGroup);
    trial.end(1.0, 9, None);
    assert!(trial.decide(2.0, &JobState::Exited(0)).is_empty(), "a small helper left without a word");
}

#[test]
fn an_error_that_is_not_about_memory_is_a_failure_if_the_job_fails() {
    for (link, state, reports) in [
        (0, JobState::Exited(1), &["0: failed with RuntimeError"][..]),
        (9, JobState::Exited(1), &["9: failed with RuntimeError"]),
        (9, JobState::Exited(0), &[]),
        (0, JobState::Exited(0), &[]),
        (0, JobState::Signalled(2), &[]),
    ] {
        let mut trial = Trial::default();
        trial.raise(1.0, link, Via::Excepthook, "bad shape");
        assert_eq!(trial.decide(1.1, &state), reports);
    }
    assert!(Trial::default().decide(1.0, &JobState::Exited(3)).is_empty());
}

#[test]
fn a_signal_that_a_failed_allocation_gives_is_an_oom_only_near_its_limit() {
    let of_64 = |used| Some(LimitUse { used: Bytes::mib(used), limit: Bytes::mib(64) });
    for (signal, filling_shm, address_space, report) in [
        (Signal::BUS, None, of_64(63), "0: was killed by SIGBUS"),
        (Signal::BUS, of_64(63), None, "0: Shm"),
        (Signal::BUS, of_64(48), None, "0: Shm?"),
        (Signal::ABORT, of_64(63), of_64(20), "0: was killed by SIGABRT"),
        (Signal::ABORT, None, of_64(63), "0: Host?"),
    ] {
        let kernel = KernelEvidence { filling_shm, address_space, ..KernelEvidence::default() };
        let mut trial = Trial { kernel, ..Trial::default() };
        assert_eq!(trial.decide(1.0, &JobState::Signalled(signal.as_raw())), [report]);
    }
}

#[test]
fn a_rank_s_oom_is_told_though_the_error_that_it_caused_in_a_peer_came_first() {
    let mut trial = Trial::default();
    trial.raise(1.0, 1, Via::Excepthook, "Connection closed by peer");
    assert_eq!(trial.decide(3.0, &JobState::Running), ["1: failed with RuntimeError"]);
    trial.kernel.kills = Kills::InGroup;
    trial.end(4.0, 2, Some(KILLED));
    assert_eq!(trial.decide(4.5, &JobState::Running), ["2: Host"]);
}

#[test]
fn a_helper_s_oom_is_fatal_only_if_the_job_fails_too() {
    for (job, report) in [(JobState::Exited(1), "9: Device"), (JobState::Exited(0), "9: Device recovered")] {
        let mut trial = Trial::default();
        trial.raise(1.0, 9, Via::Excepthook, CUDA);
        trial.end(1.5, 9, Some(JobState::Exited(1)));
        assert!(trial.decide(2.0, &JobState::Running).is_empty());
        assert_eq!(trial.decide(5.0, &job), [report]);
    }
}

#[test]
fn the_first_rank_to_go_is_named_and_nobody_after_it() {
    for (state, report) in [
        (Some(KILLED), "2: was killed by SIGKILL"),
        (Some(JobState::Signalled(15)), "2: was killed by SIGTERM"),
        (None, "2: vanished without a traceback"),
    ] {
        let mut trial = Trial::default();
        trial.raise(9.99, 1, Via::Excepthook, "Connection closed by peer");
        trial.end(10.0, 2, state);
        trial.end(10.1, 3, Some(JobState::Signalled(15)));
        trial.end(10.2, 1, Some(JobState::Exited(1)));
        assert!(trial.decide(10.5, &JobState::Running).is_empty());
        assert_eq!(trial.decide(11.5, &JobState::Running), [report]);
        trial.raise(12.0, 0, Via::Excepthook, "a child failed");
        assert!(trial.decide(12.5, &JobState::Exited(1)).is_empty());
    }
}

#[test]
fn a_launcher_s_copy_of_an_error_is_dropped_but_another_rank_s_own_oom_is_not() {
    let mut trial = Trial::default();
    for (second, link) in [(1.0, 3), (1.1, 1), (2.0, 0)] {
        trial.raise(second, link, Via::Excepthook, CUDA);
    }
    assert_eq!(trial.decide(3.0, &JobState::Exited(1)), ["3: Device", "1: Device"]);
}

#[test]
fn an_oom_that_only_the_parent_raises_belongs_to_the_rank_that_exited() {
    let mut trial = Trial::default();
    trial.end(1.0, 2, Some(JobState::Exited(1)));
    assert!(trial.decide(3.0, &JobState::Running).is_empty());
    let raised = error(Via::Excepthook, "ProcessRaisedException", CUDA);
    trial.causes.raised(0, facts(0, 4.0), raised, moment(4.0));
    assert_eq!(trial.decide(4.5, &JobState::Exited(1)), ["2: Device"]);
}

#[test]
fn a_caught_oom_is_fatal_only_if_the_process_soon_fails() {
    let caught = || {
        let mut trial = Trial::default();
        trial.raise(1.0, 0, Via::Observer, "");
        assert!(trial.decide(2.0, &JobState::Running).is_empty());
        trial
    };
    assert_eq!(caught().decide(11.0, &JobState::Running), ["0: Device recovered"]);
    assert_eq!(caught().decide(3.0, &JobState::Exited(0)), ["0: Device recovered"]);
    assert_eq!(caught().decide(2.1, &JobState::Exited(1)), ["0: Device"]);
    assert_eq!(caught().decide(3.0, &JobState::Exited(1)), ["0: Device recovered"]);
    assert_eq!(caught().decide(2.1, &KILLED), ["0: Device recovered", "0: was killed by SIGKILL"]);
    let mut trial = caught();
    trial.raise(2.1, 0, Via::Excepthook, "bad shape");
    assert_eq!(
        trial.decide(2.2, &JobState::Exited(1)),
        ["0: Device recovered", "0: failed with RuntimeError"]
    );
}

#[test]
fn a_killed_data_loader_worker_is_an_oom_only_on_the_kernel_s_word() {
    for (kills, report) in [(Kills::InGroup, "0: Host"), (Kills::None, "0: lost a worker to SIGKILL")] {
        let mut trial = Trial::after(kills);
        trial.raise(1.0, 0, Via::Excepthook, "DataLoader worker (pid 7) is killed by signal: Killed.");
        assert_eq!(trial.decide(2.0, &JobState::Exited(1)), [report]);
    }
}

#[test]
fn the_output_counts_only_when_the_job_has_failed() {
    let output = Some(error(Via::Printed, "", "what():  std::bad_alloc"));
    let trial = || Trial { output: output.clone(), ..Trial::default() };
    assert_eq!(trial().decide(1.0, &JobState::Signalled(6)), ["0: Host"]);
    assert_eq!(trial().decide(1.0, &JobState::Exited(1)), ["0: Host"]);
    assert!(trial().decide(1.0, &JobState::Exited(0)).is_empty());
}

#[test]
fn a_helper_that_the_job_kills_is_nobody_s_death() {
    let mut trial = Trial::default();
    trial.end(1.0, 9, Some(KILLED));
    assert!(trial.decide(5.0, &JobState::Running).is_empty());
    assert!(trial.decide(6.0, &JobState::Exited(1)).is_empty());
}

#[test]
fn a_device_oom_is_dated_by_the_first_word_of_it() {
    let (allocator, count, caught, uncaught) =
        ((Via::Observer, true), (Via::Observer, false), (Via::Capture, false), (Via::Excepthook, false));
    for (reports, second) in [
        (vec![allocator, count, uncaught], 0),
        (vec![allocator, caught, count, uncaught], 0),
        (vec![caught, uncaught], 0),
        (vec![count, uncaught], 0),
        (vec![allocator, caught, allocator, uncaught], 2),
    ] {
        let mut causes = Causes::default();
        for (time, &(via, has_size)) in (0..).map(f64::from).zip(&reports) {
            let raised =
                Raised { requested: has_size.then_some(Bytes(1)), ..error(via, "RuntimeError", CUDA) };
            causes.raised(0, facts(0, time), raised, moment(time));
        }
        let time = causes.processes[&Some(0)].oom.as_ref().unwrap().time;
        let failure = at(second.into());
        assert!(time <= failure && failure.since(time) < Duration::from_millis(1), "{reports:?}");
    }
}
