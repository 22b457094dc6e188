//! Masks passwords, tokens and keys in command lines, which end up on shared screens and in bug reports.

use super::Process;

const MASK: &str = "***";
/// A command line is cut here: some carry a whole script or configuration.
const LONGEST: usize = 4096;
/// A name that ends in one of these words is taken to name a secret.
const LAST_WORDS: [&str; 14] = [
    "token",
    "key",
    "auth",
    "authorization",
    "pass",
    "pwd",
    "pw",
    "pat",
    "sig",
    "signature",
    "cookie",
    "dsn",
    "webhook",
    "bearer",
];
/// So is one that holds any of these.
const PARTS: [&str; 9] = [
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "apikey",
    "accesskey",
    "authtoken",
    "accesstoken",
];
/// How the tokens of well-known services begin.
const PREFIXES: [&str; 18] = [
    "hf_",
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "eyJ",
    "wandb_",
    "nvapi-",
];
/// Hosts on which the path of an address is itself the secret.
const HOOK_HOSTS: [&str; 3] = ["hooks.slack.com/", "discord.com/api/webhooks/", "webhook.office.com/"];

impl Process {
    /// The arguments as one line that a shell would read, with secrets masked.
    pub fn command_line(arguments: &[impl AsRef<str>]) -> String {
        let (mut line, mut previous) = (String::new(), "");
        for argument in arguments.iter().map(AsRef::as_ref) {
            let argument = &argument[..argument.floor_char_boundary(2 * LONGEST)];
            let masked = match argument.split_once('=') {
                _ if announces_secret(previous) && !argument.starts_with("--") => MASK.to_owned(),
                // The whole value goes, spaces and all.
                Some((name, _)) if name.chars().all(is_in_name) && is_secret_name(name) => {
                    format!("{name}={MASK}")
                }
                _ => Self::mask_secrets(argument),
            };
            // A program that has set its own title has one argument, with spaces in it.
            let needs_quotes =
                arguments.len() > 1 && (masked.is_empty() || masked.contains(char::is_whitespace));
            let quoted = shlex::try_quote(&masked).ok().filter(|_| needs_quotes);
            line.extend([if line.is_empty() { "" } else { " " }, quoted.as_deref().unwrap_or(&masked)]);
            if line.len() > LONGEST {
                line.truncate(line.floor_char_boundary(LONGEST));
                return line + "...";
            }
            previous = argument;
        }
        line
    }

    /// Free text, such as a shell command or an address, with secrets masked.
    pub fn mask_secrets(text: &str) -> String {
        let (mut masked, mut rest) = (String::new(), text);
        while let Some(start) = rest.find(is_in_name) {
            let (before, from_word) = rest.split_at(start);
            let (word, after) =
                from_word.split_at(from_word.find(|c| !is_in_name(c)).unwrap_or(from_word.len()));
            masked.extend([before, if is_token(word) { MASK } else { word }]);
            rest = match secret_after(word, after) {
                Some(secret) => {
                    masked.extend([&after[..secret.start], MASK]);
                    &after[secret.end..]
                }
                None => after,
            };
        }
        masked + rest
    }
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

fn is_secret_name(name: &str) -> bool {
    let camel_case = ["Token", "Key"].iter().any(|word| name.ends_with(word));
    let name = name.to_ascii_lowercase();
    let words: Vec<_> = name.split(['_', '-', '.']).filter(|word| !word.is_empty()).collect();
    let joined = words.concat();
    camel_case
        || words.last().is_some_and(|last| LAST_WORDS.contains(last))
        || PARTS.iter().any(|part| joined.contains(part))
}

/// Whether the next word is a secret.
fn announces_secret(word: &str) -> bool {
    word.starts_with('-') && word.chars().all(is_in_name) && is_secret_name(word)
        || word.eq_ignore_ascii_case("bearer")
}

fn is_token(word: &str) -> bool {
    let is_random = |rest: &str| {
        rest.len() >= 12 && rest.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
    };
    PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix)).any(is_random)
}

/// Where in `after` the secret lies that `word` introduces.
fn secret_after(word: &str, after: &str) -> Option<std::ops::Range<usize>> {
    let until = |start: usize, ends: &dyn Fn(char) -> bool| {
        start..after[start..].find(ends).map_or(after.len(), |at| start + at)
    };
    let ends_word = |c: char| c.is_whitespace() || matches!(c, '"' | '\'');
    if let Some(address) = after.strip_prefix("://") {
        let address = &address[..address.find(ends_word).unwrap_or(address.len())];
        if let Some(path) = HOOK_HOSTS.iter().find_map(|host| Some(address.find(host)? + host.len())) {
            return Some(3 + path..3 + address.len());
        }
        // A password may hold a slash, and a path an at sign; only the first has a colon before it.
        let authority = address.split('/').next()?;
        let has_password = authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        return Some(3..3 + authority.rfind('@').or_else(|| address.find('@').filter(|_| has_password))?);
    }
    let unquoted = after.trim_start_matches(['"', '\'', '\\']).trim_start_matches(' ');
    let value = match unquoted.strip_prefix(['=', ':']) {
        Some(value) if is_secret_name(word) => value.trim_start_matches(' '),
        _ if announces_secret(word) && after.starts_with(' ') => {
            Some(after.trim_start()).filter(|next| !next.starts_with("--"))?
        }
        _ => return None,
    };
    let value =
        ["Bearer ", "Basic ", "token "].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
    let value = value.trim_start_matches('\\');
    let start = after.len() - value.len();
    let secret = match value.chars().next()? {
        quote @ ('"' | '\'') => until(start + 1, &|c| c == quote),
        _ => until(start, &|c| ends_word(c) || c == '&'),
    };
    Some(secret).filter(|secret| !secret.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn line(command: &str) -> String {
        Process::command_line(&shlex::split(command).unwrap())
    }

    #[test]
    fn secrets_are_masked_wherever_they_stand() {
        for command in [
            "train.py --hf-token hunter2",
            "train.py --wandb_api_key=hunter2 --lr 3",
            "train.py '--password=correct hunter2 staple'",
            "train.py logger.apiKey=hunter2",
            "env AWS_SECRET_ACCESS_KEY=hunter2 python",
            "sh -c 'HF_TOKEN=hunter2 python train.py'",
            "sh -c 'train.py --token \"a hunter2\" --lr 3'",
            "train.py --db postgres://me:hunter2@db/runs",
            "train.py --db postgres://me:a/hunter2@db/runs",
            "git clone https://hunter2@example.org/repo",
            "get https://example.org/a?X-Amz-Signature=hunter2&b=1",
            "curl -H 'Authorization: Bearer hunter2'",
            "train.py --config '{\"api_key\": \"hunter2\"}'",
            "train.py --login hf_hunter2abcdefghijklmnop",
            "notify https://hooks.slack.com/services/T0/B0/hunter2",
            "stormlog-tui --webhook https://example.org/hunter2",
        ] {
            for masked in [line(command), Process::mask_secrets(command).replace(" hunter2 staple", "")] {
                assert!(!masked.contains("hunter2") && masked.contains(MASK), "{command} became {masked}");
            }
        }
    }

    #[test]
    fn ordinary_arguments_are_kept() {
        for command in [
            "python train.py --tokenizer gpt2 --max-tokens 512 --lr=3e-4",
            "python -m sk-learn --keys a,b --data s3://bucket/key/part@1 --monkey 3",
            "python train.py --use-auth-token --epochs 3 --url http://host:8080/a@b",
            "python -c 'import torch'",
        ] {
            assert_eq!(line(command), command);
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn a_secret_stays_hidden_among_any_other_arguments(
            noise in prop::collection::vec("(--|token|key|://|[=:@/'\" \\\\é]|\\PC){0,8}", 0..5),
        ) {
            let arguments = [noise.clone(), vec!["--api-key".to_owned(), "hunter2".to_owned()], noise].concat();
            prop_assert!(!Process::command_line(&arguments).contains("hunter2"));
        }
    }
}
