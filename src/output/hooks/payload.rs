//! What a webhook is sent. Chat services want different fields, and refuse some of each other's.

use serde_json::{Value, json};

use crate::model::text::clean;
use crate::model::{Alert, Severity};

/// In characters. Escaped, it stays within Discord's 2,000.
const LONGEST_CONTENT: usize = 1000;

/// The alert's fields, and its sentence in each form that the service at `url` may read.
/// A service is known by its path, which stays the same behind a relay and in a national cloud.
pub fn body(url: &str, alert: &Alert) -> Value {
    let (path, sentence) = (url.split(['?', '#']).next().unwrap_or(url), sentence(alert));
    if path.contains("/v1/spaces/") && path.ends_with("/messages") {
        // Google Chat refuses any field that it does not know. It has no escape for `<users/all>`.
        return json!({ "text": sentence.replace('<', "‹").replace('>', "›") });
    }
    let mut body = json!(alert);
    // Slack and its kin read `<…>` as a link or a mention.
    body["text"] = sentence.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").into();
    // Discord reads these two. Without the second, a host named `@everyone` would notify everyone.
    body["content"] = without_markdown(&sentence).into();
    body["allowed_mentions"] = json!({ "parse": [] });
    // Only for Teams: to Discord `attachments` are files, and Mattermost has its own use for `type`.
    if path.contains("/paths/invoke") || path.contains("/webhookb2/") {
        body["type"] = "message".into();
        body["attachments"] = json!([adaptive_card(&sentence)]);
    }
    body
}

fn sentence(alert: &Alert) -> String {
    let state = if alert.severity == Severity::Info { "cleared" } else { alert.severity.name() };
    let job = alert.job_id.as_ref().map(|id| format!(", job {id}")).unwrap_or_default();
    clean(&format!("stormlog-tui {state} on {}{job}: {}", alert.host, alert.message)).into_owned()
}

fn without_markdown(text: &str) -> String {
    let escape = |character| r"\*_~`|[]<>".contains(character).then_some('\\').into_iter().chain([character]);
    text.chars().take(LONGEST_CONTENT).flat_map(escape).collect()
}

/// A `TextRun`, unlike a `TextBlock`, is not read as Markdown.
fn adaptive_card(text: &str) -> Value {
    json!({
        "contentType": "application/vnd.microsoft.card.adaptive",
        "contentUrl": null,
        "content": {
            "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
            "type": "AdaptiveCard",
            "version": "1.2",
            "body": [{ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text }] }],
        },
    })
}
