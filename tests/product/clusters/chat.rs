//! `--webhook` to chat services, each played by a server on loopback that checks what it documents.

use serde_json::{Value, json};

use crate::recording::{Recorder, serve};
use crate::support::{DEADLINE, Home};

const JOB: &str = "@everyone <users/all> *run_1* [a](b)";

/// What is posted to `path` for an alert of this job.
fn posted(path: &str, job: &str) -> Value {
    let (home, (address, requests)) = (Home::new(), serve(|_| (204, String::new())));
    let webhook = format!("http://{address}{path}");
    let _recorder = Recorder::start(
        &home,
        &["--backend", "cpu", "--warn", "1KiB", "--job-id", job, "--webhook", &webhook],
    );
    requests.recv_timeout(DEADLINE).unwrap().1.parse().unwrap()
}

#[test]
fn discord_gets_content_that_fits_and_mentions_nobody() {
    let body = posted("/api/webhooks/1/token?thread_id=2", JOB);
    let content = body["content"].as_str().unwrap();
    assert!(content.starts_with("stormlog-tui warning on "), "{content}");
    assert!(content.contains(r"job @everyone \<users/all\> \*run\_1\* \[a\](b): "), "{content}");
    assert_eq!(body["allowed_mentions"], json!({"parse": []}));
    assert!(body.get("attachments").is_none(), "Discord takes those for files");
    for long in ["_", "𝄞"] {
        let body = posted("/api/v10/webhooks/1/token", &long.repeat(3000));
        assert!(body["content"].as_str().unwrap().encode_utf16().count() <= 2000);
    }
}

#[test]
fn teams_gets_an_adaptive_card_beside_the_alerts_fields() {
    for path in [
        "/powerautomate/automations/direct/workflows/1/triggers/manual/paths/invoke?api-version=1&sig=x",
        "/workflows/1/triggers/manual/paths/invoke/?sig=x",
        "/webhookb2/1@2/IncomingWebhook/3/4",
    ] {
        let body = posted(path, JOB);
        let [attachment] = &body["attachments"].as_array().unwrap()[..] else { panic!("{body}") };
        assert_eq!([&body["type"], &body["severity"], &body["job_id"]], ["message", "warning", JOB]);
        assert_eq!(attachment["contentType"], "application/vnd.microsoft.card.adaptive");
        assert_eq!(attachment["content"]["type"], "AdaptiveCard");
        let run = &attachment["content"]["body"][0]["inlines"][0];
        let text = run["text"].as_str().unwrap();
        assert!(run["type"] == "TextRun" && text.contains(JOB), "{run}");
        assert!(text.ends_with(body["message"].as_str().unwrap()), "{text}");
    }
}

#[test]
fn google_chat_gets_text_alone() {
    let body = posted("/v1/spaces/AAAA/messages?key=k&token=t", JOB);
    assert_eq!(body.as_object().unwrap().keys().collect::<Vec<_>>(), ["text"]);
    assert!(body["text"].as_str().unwrap().contains("‹users/all›"), "{body}");
}

#[test]
fn slack_and_mattermost_get_no_field_that_they_use_otherwise() {
    let body = posted("/services/T0/B0/token?next=/paths/invoke", JOB);
    assert!(body["text"].as_str().unwrap().contains("&lt;users/all&gt;"), "{body}");
    assert!(body.get("attachments").is_none() && body.get("type").is_none(), "{body}");
}
