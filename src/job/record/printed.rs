//! Reading the error that a job's output ends with.

use std::sync::LazyLock;

use regex_lite::Regex;

use crate::analysis::oom::classify;
use crate::format::probe::Raised;
use crate::model::{Bytes, CallSite, Exception, Site};

/// A program that is not Python says why it fails in about this many last lines.
const LAST_LINES: usize = 5;
/// A job that has printed more than this since a traceback, indented lines aside, went on working.
const MOST_LINES_AFTER: usize = 25;
/// NCCL, XLA and `cudaMallocAsync` give their figures in the lines after the error's first.
const LONGEST_MESSAGE: usize = 60;

static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(\[\w+\]:? ?)*(?:([\w.]+)\.)?(\w*(?:Error|Exception))(?:: ?(.*))?$")
        .expect("the pattern is valid")
});

/// Whether an exception only says that a child process failed.
pub fn is_passed_on(error: &Exception) -> bool {
    ["ChildFailedError", "CalledProcessError", "ProcessExitedException"].contains(&error.name.as_str())
}

/// The OOM that a failed job's output ends with. Logs mention OOMs freely, so an earlier one counts
/// only if what follows it is its consequence.
pub fn final_oom(lines: &[String]) -> Option<Raised> {
    let is_oom = |error: &Exception| classify(&error.name, &error.message).is_some();
    let is_the_jobs = |line: &&str| !line.trim().is_empty() && !line.starts_with("stormlog-tui: ");
    let lines: Vec<_> = lines.iter().map(String::as_str).filter(is_the_jobs).collect();
    let (mut cause_may_precede, mut lines_after) = (true, 0);
    for (at, line) in lines.iter().enumerate().rev().take(300) {
        let Some(found) = ERROR.captures(line) else {
            let lower = line.to_lowercase();
            cause_may_precede |= lower.contains("the above exception");
            lines_after += usize::from(!line.starts_with(' ') && !line.starts_with('['));
            let has = |words: &[&str]| words.iter().any(|word| lower.contains(word));
            let is_fatal = has(&["error", "fatal", "fail", "what():", "bad_alloc", " allocate "])
                && !has(&["warn", "retry", "info"]);
            let is_last = lines.len() - at <= LAST_LINES && !line.starts_with("    ") || has(&["what():"]);
            let error = Exception { message: line.trim().to_owned(), ..Exception::default() };
            if cause_may_precede && is_fatal && is_last && is_oom(&error) {
                return Some(Raised { exceptions: vec![error], ..Raised::default() });
            }
            continue;
        };
        let part = |index| found.get(index).map_or("", |part| part.as_str()).to_owned();
        let error = Exception { module: part(2), name: part(3), message: part(4) };
        if !cause_may_precede {
            return None;
        } else if is_oom(&error) {
            let whole = Some(with_following(error, &lines[at + 1..]));
            let error = whole.filter(|whole| lines_after <= MOST_LINES_AFTER && is_oom(whole))?;
            return Some(Raised {
                exceptions: vec![error],
                site: own_frame(&lines[..at]),
                ..Raised::default()
            });
        }
        // One rank's OOM makes the others fail with errors of their own, and a launcher says much.
        cause_may_precede = found.get(1).is_some() || is_passed_on(&error);
        lines_after = 0;
    }
    None
}

fn with_following(mut error: Exception, following: &[&str]) -> Exception {
    let goes_on = |line: &&&str| !ERROR.is_match(line) && !line.contains("Traceback (most recent");
    for line in
        following.iter().take(if error.message.is_empty() { 0 } else { LONGEST_MESSAGE }).take_while(goes_on)
    {
        error.message.extend(["\n", line]);
    }
    error
}

/// The innermost frame of the user's own code in the traceback that these lines end with.
fn own_frame(before: &[&str]) -> Option<CallSite> {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"  File "(.+)", line (\d+), in (\S+)$"#).expect("the pattern is valid")
    });
    let is_within = |line: &&&str| !line.contains("Traceback (most recent") && !ERROR.is_match(line);
    let mut frames =
        before.iter().rev().take(400).take_while(is_within).filter_map(|line| FRAME.captures(line));
    let own = frames.find(|frame| Site::is_users_script(&frame[1]))?;
    let (file, function) = (own[1].to_owned(), own[3].to_owned());
    Some(CallSite { file, line: own[2].parse().ok()?, function, bytes: Bytes(0), growth: None })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::job::output::as_shown;

    fn read(text: &str) -> Option<Raised> {
        final_oom(&text.lines().map(as_shown).collect::<Vec<_>>())
    }

    fn oom_in(text: &str) -> Option<String> {
        read(text).map(|raised| raised.exceptions[0].name.clone())
    }

    #[test]
    fn only_an_oom_that_the_output_ends_with_counts() {
        let oom = "torch.OutOfMemoryError: CUDA out of memory.";
        let launcher = "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n====\nfailed";
        for (text, name) in [
            (format!("Traceback\n\x1b[1;31m{oom}\x1b[0m"), Some("OutOfMemoryError")),
            (
                format!("[rank3]: {oom}\n[rank0]: RuntimeError: Connection closed\n{launcher}"),
                Some("OutOfMemoryError"),
            ),
            (
                "MemoryError\nDuring handling of the above exception, another\nValueError: x".into(),
                Some("MemoryError"),
            ),
            ("terminate called after throwing\n  what():  std::bad_alloc".into(), Some("")),
            ("CUDA error: out of memory".into(), Some("")),
            (format!("{oom}\nretrying\nTraceback\nValueError: bad shape"), None),
            (format!("{oom}\n{}", "step done\n".repeat(30)), None),
            ("WARNING: step failed, out of memory; retrying\nbad config".into(), None),
            ("if you run out of memory, lower the batch size".into(), None),
            ("    raise ValueError('out of memory')\nKeyError: 'out of memory'".into(), None),
        ] {
            assert_eq!(oom_in(&text).as_deref(), name, "{text}");
        }
    }

    #[test]
    fn the_site_is_the_innermost_frame_outside_libraries_and_the_message_has_all_its_lines() {
        let text = r#"Traceback (most recent call last):
  File "/app/train.py", line 9, in <module>
  File "/app/model.py", line 41, in forward
  File "/usr/lib/python3/dist-packages/torch/nn/linear.py", line 5, in forward
torch.OutOfMemoryError: Allocation on device 0 would exceed allowed memory. (out of memory)
Requested : 2.00 GiB"#;
        let raised = read(text).unwrap();
        assert_eq!(raised.site.unwrap().to_string(), "/app/model.py:41 (forward)");
        assert!(raised.exceptions[0].message.ends_with("\nRequested : 2.00 GiB"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn any_output_before_the_error_changes_nothing(noise in "(\\PC|\x1b\\[|[\r\n]|Error|: |\\[r\\]){0,80}") {
            oom_in(&noise);
            prop_assert_eq!(oom_in(&format!("{noise}\nMemoryError")), Some("MemoryError".into()));
        }
    }
}
