//! Colours that read on dark and light backgrounds alike, and what the terminal can show.
//!
//! Text keeps the terminal's own colour, nothing sets a background, and every colour has a glyph
//! or a word beside it that says the same.

use jiff::tz::TimeZone;
use ratatui::style::{Color, Modifier, Style};

use crate::model::{Pressure, Severity};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Palette {
    /// No colour is set at all: under `NO_COLOR` crossterm would turn each into a full reset.
    None,
    Sixteen,
    Full,
}

#[derive(Clone, Debug)]
pub struct Theme {
    pub ascii: bool,
    pub zone: TimeZone,
    pub strong: Style,
    pub muted: Style,
    pub border: Style,
    pub accent: Style,
    pub reserved: Style,
    pub used: Style,
    pub good: Style,
    pub warning: Style,
    pub critical: Style,
}

impl Theme {
    /// The theme that the environment calls for.
    pub fn detect(ascii: bool) -> Self {
        let variable = |name: &str| std::env::var(name).unwrap_or_default();
        let term = variable("TERM");
        let rich = ["256", "direct", "kitty", "alacritty", "ghostty", "wezterm", "foot"]
            .iter()
            .any(|name| term.contains(name));
        let palette = match rich || !variable("COLORTERM").is_empty() {
            _ if !variable("NO_COLOR").is_empty() || term.starts_with("vt") => Palette::None,
            true => Palette::Full,
            false => Palette::Sixteen,
        };
        Self::new(palette, ascii, TimeZone::system())
    }

    pub fn new(palette: Palette, ascii: bool, zone: TimeZone) -> Self {
        let colour = |full: u8, basic: Color| match palette {
            Palette::None => Style::new(),
            Palette::Sixteen => Style::new().fg(basic),
            Palette::Full => Style::new().fg(Color::Indexed(full)),
        };
        Self {
            ascii,
            zone,
            strong: Style::new().add_modifier(Modifier::BOLD),
            muted: if palette == Palette::Full {
                colour(244, Color::Reset)
            } else {
                Style::new().add_modifier(Modifier::DIM)
            },
            border: colour(242, Color::DarkGray),
            accent: colour(33, Color::Blue),
            reserved: colour(135, Color::Magenta),
            used: colour(37, Color::Cyan),
            good: colour(35, Color::Green),
            warning: colour(172, Color::Yellow),
            critical: colour(197, Color::Red),
        }
    }

    pub fn severity(&self, severity: Severity) -> Style {
        match severity {
            Severity::Info => self.accent,
            Severity::Warning => self.warning,
            Severity::Critical => self.critical,
        }
    }

    /// The colour of a share of the limit.
    pub fn pressure(&self, share: Option<f64>) -> Style {
        match share.map(Pressure::at) {
            Some(Pressure::Low) => self.good,
            Some(Pressure::Moderate) | None => self.accent,
            Some(Pressure::High) => self.warning,
            Some(Pressure::Critical) => self.critical,
        }
    }

    /// Colours that tell neighbours apart and raise no alarm.
    pub fn nth(&self, index: usize) -> Style {
        [self.used, self.reserved, self.good, self.accent, self.muted][index % 5]
    }
}
