//! The number at the start of a size, level or time that a user typed.

/// Why a text does not begin with a number.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    #[error("the value is empty")]
    Empty,
    #[error("`{0}` is below zero")]
    Negative(String),
    #[error("the comma in `{0}` could mark thousands or decimals")]
    AmbiguousComma(String),
    #[error("`{0}` is not a number")]
    NotANumber(String),
}

/// Splits a typed quantity such as `85,5 %` into its number and its unit.
pub fn split_number(text: &str) -> Result<(f64, &str), NumberError> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.' && c != ',').unwrap_or(text.len());
    let (digits, unit) = text.split_at(end);
    if text.is_empty() {
        return Err(NumberError::Empty);
    }
    if text.starts_with('-') {
        return Err(NumberError::Negative(text.to_owned()));
    }
    if digits.split_once(',').is_some_and(|(whole, rest)| whole != "0" && rest.len() == 3) {
        return Err(NumberError::AmbiguousComma(text.to_owned()));
    }
    let number = digits.replace(',', ".").parse::<f64>().ok().filter(|number| number.is_finite());
    Ok((number.ok_or_else(|| NumberError::NotANumber(text.to_owned()))?, unit.trim()))
}
