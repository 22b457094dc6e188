//! A job that asks for input waits, and is answered from the Output view.

use super::{Job, SIZE, dashboard, folder_of, kill, under};
use crate::support::pty::Pty;

/// Opens the Output view's entry, once the job shows this prompt.
fn answer_at(screen: &mut Pty, prompt: &str) {
    screen.send("6");
    screen.wait_until(prompt, |text| text.contains(prompt) && text.contains("enter type to the job"));
    screen.send("\r");
    screen.wait_for("to the job:");
}

#[test]
fn input_waits_says_so_and_is_answered() {
    let job = Job::new("print('Hello,', input('Name? '))");
    let mut screen = dashboard(&job.launch(""));
    assert!(!screen.wait_for("The job is waiting for input").contains('✓'));
    answer_at(&mut screen, "Name?");
    screen.send("quincy é\r");
    screen.wait_for("finished");
    let log = std::fs::read_to_string(folder_of(&job.wait_for_run("ended")).join("output.log"));
    assert_eq!(log.unwrap(), "Name? quincy é\nHello, quincy é\n");
}

#[test]
fn a_breakpoint_waits_for_a_later_dashboard_and_takes_lines_in_order() {
    let job = Job::new("loss = 20\nbreakpoint()\nsys.exit(loss)");
    let mut first = dashboard(&job.launch(""));
    first.wait_for("needs input");
    first.send("q");
    first.wait_for_bytes(") is waiting for input");
    let mut second = dashboard(&job.tool("attach"));
    answer_at(&mut second, "(Pdb)");
    second.send("!loss += 1\r!loss *= 2\rp loss * 100\r");
    second.wait_for("4200");
    second.send("c\r");
    second.wait_for("exit status 42");
}

#[test]
fn input_outlives_the_recorder_and_ctrl_d_ends_it() {
    let job = Job::new("print('Lines?'); print(sys.stdin.readlines())");
    let mut screen = dashboard(&job.launch(""));
    kill(&job.wait_for_run("running")["recorder_pid"]);
    screen.wait_for("recorder lost");
    answer_at(&mut screen, "Lines?");
    screen.send("one\r\x04");
    screen.wait_for("['one\\n']");
}

#[test]
fn a_password_is_neither_shown_nor_kept() {
    let job = Job::new("import getpass\nsys.exit(getpass.getpass('Your API key: ') != 'hunter2')");
    let mut screen = dashboard(&job.launch(""));
    answer_at(&mut screen, "Your API key:");
    screen.send("hunter2");
    screen.wait_for("to the job: *******");
    screen.send("\r");
    screen.wait_for("finished");
    let log = std::fs::read_to_string(folder_of(&job.wait_for_run("ended")).join("output.log")).unwrap();
    assert!(log.contains("Your API key:") && !log.contains("hunter"), "{log}");
}

#[test]
fn input_from_a_pipe_goes_to_the_job_and_the_keys_to_the_dashboard() {
    let job = Job::new("print(sys.stdin.read().upper())");
    let mut screen = Pty::spawn(&under(&["sh", "-c", "echo piped | \"$@\"", "sh"], &job.launch("")), SIZE);
    screen.wait_for("finished");
    screen.send("6");
    screen.wait_for("PIPED");
}

#[test]
fn a_job_that_has_failed_gets_no_tick() {
    let job = Job::new("wait('go'); sys.exit(3)");
    let mut screen = dashboard(&job.launch(""));
    screen.wait_for("● live");
    job.write("go", "");
    assert!(!screen.wait_for("The job failed with status 3").contains('✓'));
}
