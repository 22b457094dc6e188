//! Reads a setting's value from the text that was typed.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use crate::collect::backends;
use crate::model::{Bytes, DurationError, Level, parse_duration, split_number};

/// Why a text is no value for its setting.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    /// The public parsers of sizes and levels give their reason as text.
    #[error("{0}")]
    Quantity(String),
    #[error(transparent)]
    Duration(#[from] DurationError),
    #[error("the value is empty")]
    Empty,
    #[error("`{0}` is neither true nor false")]
    Switch(String),
    #[error("`{text}` is not a whole number from {least} up")]
    Whole { text: String, least: u32 },
    #[error("the address must begin with http:// or https://")]
    Url,
    #[error("give the tenant's id alone, such as team-a, or team-a|team-b for several")]
    Tenant,
    #[error("{size} is too small; the least is {least}")]
    TooSmall { size: Bytes, least: Bytes },
    #[error("`{0}` is not between 10ms and 24h")]
    Interval(String),
    #[error("`{0}` is not a ratio above 0 and up to 1, such as 0.3")]
    Ratio(String),
    #[error("`{0}` is not one of {names}", names = backend_list())]
    Backend(String),
    #[error("`{0}` is neither a port (9464) nor an address (0.0.0.0:9464)")]
    Address(String),
}

pub fn level(text: &str) -> Result<Level, ValueError> {
    text.parse().map_err(ValueError::Quantity)
}

/// A level, or none at all.
pub fn tolerance(text: &str) -> Result<Level, ValueError> {
    let is_zero = split_number(text).is_ok_and(|(number, _)| number == 0.0);
    if is_zero { Ok(Level::Size(Bytes(0))) } else { level(text) }
}

pub fn switch(text: &str) -> Result<bool, ValueError> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" | "1" => Ok(true),
        "false" | "off" | "no" | "0" => Ok(false),
        _ => Err(ValueError::Switch(text.to_owned())),
    }
}

pub fn whole<T: TryFrom<u32>>(text: &str, least: u32) -> Result<T, ValueError> {
    let number = text.trim().parse::<u32>().ok().filter(|number| *number >= least);
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| ValueError::Whole { text: text.to_owned(), least })
}

/// Empty text unsets, so that a flag can undo the config file.
#[expect(clippy::unnecessary_wraps, reason = "it has the shape of every other reader here")]
pub fn words(text: &str) -> Result<Option<String>, ValueError> {
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}

pub fn required(text: &str) -> Result<String, ValueError> {
    words(text)?.ok_or(ValueError::Empty)
}

/// No shell has expanded a `~` in the config file.
pub fn path(text: &str) -> Result<Option<PathBuf>, ValueError> {
    let in_home = text.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    Ok(words(text)?.map(|_| in_home.unwrap_or_else(|| text.into())))
}

pub fn url(text: &str) -> Result<Option<String>, ValueError> {
    match words(text)? {
        Some(url) if !url.starts_with("http://") && !url.starts_with("https://") => Err(ValueError::Url),
        url => Ok(url),
    }
}

/// It goes into a header.
pub fn tenant(text: &str) -> Result<Option<String>, ValueError> {
    match words(text)? {
        Some(id) if !id.bytes().all(|byte| byte.is_ascii_graphic()) => Err(ValueError::Tenant),
        id => Ok(id),
    }
}

pub fn size(text: &str, least: Bytes) -> Result<Bytes, ValueError> {
    let size = text.parse().map_err(ValueError::Quantity)?;
    if size < least { Err(ValueError::TooSmall { size, least }) } else { Ok(size) }
}

pub fn interval(text: &str) -> Result<Duration, ValueError> {
    let interval = parse_duration(text)?;
    if (Duration::from_millis(10)..=Duration::from_hours(24)).contains(&interval) {
        Ok(interval)
    } else {
        Err(ValueError::Interval(text.to_owned()))
    }
}

pub fn time_or_off(text: &str) -> Result<Duration, ValueError> {
    Ok(if matches!(switch(text), Ok(false)) { Duration::ZERO } else { parse_duration(text)? })
}

pub fn ratio(text: &str) -> Result<f64, ValueError> {
    let (digits, scale) = text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let ratio = digits.trim().replace(',', ".").parse::<f64>().map(|number| number / scale);
    ratio.ok().filter(|ratio| *ratio > 0.0 && *ratio <= 1.0).ok_or_else(|| ValueError::Ratio(text.to_owned()))
}

pub fn backend_list() -> String {
    backends().collect::<Vec<_>>().join(", ")
}

pub fn backend(text: &str) -> Result<&'static str, ValueError> {
    let found = backends().find(|name| name.eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| ValueError::Backend(text.to_owned()))
}

pub fn address(text: &str) -> Result<SocketAddr, ValueError> {
    match text.trim().trim_start_matches(':').parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => (text.trim().to_socket_addrs().ok().and_then(|mut found| found.next()))
            .ok_or_else(|| ValueError::Address(text.to_owned())),
    }
}
