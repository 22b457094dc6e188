//! Where the kernel's files are, and how their small texts are read.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crate::model::Bytes;

/// No file that is read here says anything of use past this.
const LONGEST: usize = 1 << 20;

/// The folders that stand for `/proc`, `/sys` and `/dev`.
#[derive(Clone, Debug)]
pub struct Roots {
    pub proc: PathBuf,
    pub sys: PathBuf,
    pub dev: PathBuf,
    /// A folder to take for the job's cgroup, in place of looking it up.
    pub cgroup: Option<PathBuf>,
}

impl Roots {
    /// The real ones, unless `STORMLOG_TUI_PROC`, `_SYS`, `_DEV` or `_CGROUP` name others.
    pub fn from_env() -> Self {
        let given = |name: &str| {
            std::env::var_os(format!("STORMLOG_TUI_{name}"))
                .filter(|path| !path.is_empty())
                .map(PathBuf::from)
        };
        Self {
            proc: given("PROC").unwrap_or_else(|| "/proc".into()),
            sys: given("SYS").unwrap_or_else(|| "/sys".into()),
            dev: given("DEV").unwrap_or_else(|| "/dev".into()),
            cgroup: given("CGROUP"),
        }
    }

    pub(super) fn process_file(&self, pid: u32, name: &str) -> PathBuf {
        self.proc.join(format!("{pid}/{name}"))
    }
}

/// A file's text, or `None` if it is missing, denied or fails. Unlike `fs::read` it does not ask
/// for the size first, which these files do not know.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    let mut file = std::fs::File::open(path).ok()?;
    let (mut bytes, mut block) = (Vec::new(), [0; 4096]);
    while bytes.len() < LONGEST {
        match file.read(&mut block).ok()? {
            0 => break,
            count => bytes.extend_from_slice(&block[..count]),
        }
    }
    Some(String::from_utf8(bytes).unwrap_or_else(|bad| String::from_utf8_lossy(bad.as_bytes()).into_owned()))
}

/// A file's one value, if it is not blank.
pub fn value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    Some(text(path)?.trim()).filter(|text| !text.is_empty())?.parse().ok()
}

pub fn size(path: impl AsRef<Path>) -> Option<Bytes> {
    value(path).map(Bytes)
}

/// What follows `key` on its line, whether a colon, an equals sign or a space parts them.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix([':', '=', ' ', '\t'])?.trim()))
}

/// Reads `4096`, `1968 kB` or `512 MiB`. The kernel's `kB` are KiB.
pub fn parse_size(text: &str) -> Option<Bytes> {
    let mut words = text.split_ascii_whitespace();
    let count = words.next()?.parse().ok()?;
    match words.next() {
        None => Some(Bytes(count)),
        Some("kB" | "KiB") => Some(Bytes::kib(count)),
        Some("MiB") => Some(Bytes::mib(count)),
        Some("GiB") => Some(Bytes::gib(count)),
        Some(_) => None,
    }
}

pub fn size_field(text: &str, key: &str) -> Option<Bytes> {
    parse_size(field(text, key)?)
}

pub fn count_field(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

/// The names in a folder, in no order. None if it cannot be read.
pub fn names(folder: impl AsRef<Path>) -> impl Iterator<Item = String> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

/// The sum of the sizes, if there are any.
pub fn sum(sizes: impl IntoIterator<Item = Bytes>) -> Option<Bytes> {
    sizes.into_iter().reduce(Bytes::saturating_add)
}
