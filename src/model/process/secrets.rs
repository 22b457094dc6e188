//! Masks passwords, tokens and keys in command lines, which end up on shared screens and in bug reports.

use std::ops::Range;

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
/// Words that stand before the secret, in any letter case.
const SCHEMES: [&str; 3] = ["bearer ", "basic ", "token "];
/// Headers whose whole value is secret, whatever its scheme.
const HEADERS: [&str; 2] = ["authorization", "cookie"];

impl Process {
    /// Whether a word such as `password` stands for a secret.
    pub fn names_secret(word: &str) -> bool {
        is_secret_name(word)
    }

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
                Some((name, login)) if announces_login(name) => format!("{name}={}", mask_login(login)),
                _ if announces_login(previous) => mask_login(argument),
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
            let in_query = before.ends_with(['?', '&']) && !before.ends_with("&&");
            rest = match password_after(word, after).or_else(|| secret_after(word, after, in_query)) {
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

/// Whether the next word may be `user:password`, as after curl's `-u`, `-sSu` or `--proxy-user`.
fn announces_login(word: &str) -> bool {
    match word.strip_prefix('-') {
        Some(long) if long.starts_with('-') => long.ends_with("-user") && long.chars().all(is_in_name),
        Some("gpu" | "cpu" | "tpu") | None => false,
        Some(short) => short.ends_with(['u', 'U']) && short.chars().all(|c| c.is_ascii_alphabetic()),
    }
}

/// Where the password starts in `user:password`. An address, a path or `uid:gid` has none.
fn password_start(login: &str) -> Option<usize> {
    let (user, password) = login.split_once(':')?;
    let is_uid = !user.is_empty() && user.chars().all(|c| c.is_ascii_digit());
    let is_user = !is_uid && user.chars().all(|c| c.is_alphanumeric() || "_-.@+\\$".contains(c));
    (is_user && !password.is_empty() && !password.starts_with("//")).then_some(user.len() + 1)
}

fn mask_login(login: &str) -> String {
    let (kept, mask) = password_start(login).map_or((login, ""), |start| (&login[..start], MASK));
    Process::mask_secrets(kept) + mask
}

/// Where in `after` the password lies, if `word` is an option that takes a login.
fn password_after(word: &str, after: &str) -> Option<Range<usize>> {
    let is_glued = word.starts_with("-u") && after.starts_with(':');
    if !(is_glued || announces_login(word) && after.starts_with([' ', '='])) {
        return None;
    }
    let login = value_in(after, after.trim_start_matches([' ', '=']), ends_word)?;
    Some(login.start + password_start(&after[login.clone()])?..login.end)
}

fn is_token(word: &str) -> bool {
    let is_random = |rest: &str| {
        rest.len() >= 12 && rest.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
    };
    PREFIXES.iter().filter_map(|prefix| word.strip_prefix(prefix)).any(is_random)
}

/// Where in `after` the secret lies that `word` introduces. In an address's query, `&` ends it.
fn secret_after(word: &str, after: &str, in_query: bool) -> Option<Range<usize>> {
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
    let scheme = SCHEMES
        .iter()
        .find(|scheme| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)));
    let value = value[scheme.map_or(0, |scheme| scheme.len())..].trim_start_matches(' ');
    let is_header =
        unquoted.starts_with(':') && HEADERS.iter().any(|name| word.to_ascii_lowercase().ends_with(name));
    value_in(after, value, |c| match c {
        ' ' => !is_header,
        '&' => in_query,
        _ => ends_word(c),
    })
}

/// Where in `text` the value lies that begins its tail: within its quotes, or else up to what `ends` it.
fn value_in(text: &str, tail: &str, ends: impl Fn(char) -> bool) -> Option<Range<usize>> {
    let tail = tail.trim_start_matches('\\');
    let (value, end) = match tail.chars().next()? {
        quote @ ('"' | '\'') => (&tail[1..], tail[1..].find(quote)),
        _ => (tail, tail.find(ends)),
    };
    let start = text.len() - value.len();
    Some(start..start + end.unwrap_or(value.len())).filter(|value| !value.is_empty())
}

fn ends_word(character: char) -> bool {
    character.is_whitespace() || matches!(character, '"' | '\'')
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
            "curl -H 'authorization: bearer hunter2'",
            "curl -H 'Authorization: Token hunter2'",
            "curl -H 'Proxy-Authorization: Negotiate hunter2'",
            "curl -H 'X-Auth: TOKEN hunter2'",
            "curl -H 'Cookie: theme=dark; id=hunter2'",
            "curl -u bob:hunter2",
            "curl -sSu 'bob@example.org:a hunter2'",
            "curl -ubob:hunter2",
            "curl --proxy-user=bob:hunter2",
            "sh -c 'curl --user :hunter2 example.org'",
            "sh -c 'cd /&&DB_PASSWORD=ab&hunter2 python'",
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
            "python -u train.py -gpu cuda:0 --at 10:30",
            "docker run -u 1000:1000 --user root image:tag",
            "pip install -U git+https://example.org/a",
        ] {
            assert_eq!(line(command), command);
        }
        for text in ["python -u train.py --device cuda:0", "get https://example.org/a?sig=***&page=2"] {
            assert_eq!(Process::mask_secrets(text), text);
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn a_secret_stays_hidden_among_any_other_arguments(
            noise in prop::collection::vec("(--|-u|token|key|cookie|://|[=:@/'\" \\\\é]|\\PC){0,8}", 0..5),
        ) {
            let arguments = [noise.clone(), vec!["--api-key".to_owned(), "hunter2".to_owned()], noise].concat();
            prop_assert!(!Process::command_line(&arguments).contains("hunter2"));
        }
    }
}
