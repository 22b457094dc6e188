//! Colours that read on dark and light backgrounds alike, and what the terminal can show.
//!
//! Text keeps the terminal's own colours, and every colour has a glyph or a word beside it that
//! says the same. Amber and red are kept for what needs attention.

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

/// The colour of an area, and that of the band between its lows and its peaks.
#[derive(Clone, Copy, Debug)]
pub struct Ink {
    pub area: Style,
    pub band: Style,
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
    /// Whether there are enough colours to fill a chart's areas with. Else they differ by texture.
    pub is_solid: bool,
    /// By [`Pressure`].
    fullness: [Ink; 4],
    pub utilisation: Ink,
    /// Those of a breakdown, in its order.
    pub parts: [Style; 6],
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
        let ink = |area, band, basic| Ink { area: colour(area, basic), band: colour(band, basic) };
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
            reserved: colour(241, Color::DarkGray),
            is_solid: palette == Palette::Full && !ascii,
            fullness: [
                ink(37, 30, Color::Cyan),
                ink(32, 25, Color::Blue),
                ink(62, 54, Color::Magenta),
                ink(134, 91, Color::LightMagenta),
            ],
            utilisation: ink(71, 28, Color::Green),
            parts: [
                colour(33, Color::Blue),
                colour(134, Color::Magenta),
                colour(71, Color::Green),
                colour(37, Color::Cyan),
                colour(244, Color::DarkGray),
                colour(244, Color::DarkGray),
            ],
            good: colour(35, Color::Green),
            warning: colour(172, Color::Yellow),
            critical: colour(196, Color::Red),
        }
    }

    pub fn severity(&self, severity: Severity) -> Style {
        match severity {
            Severity::Info => self.accent,
            Severity::Warning => self.warning,
            Severity::Critical => self.critical,
        }
    }

    /// The colours of a share of the limit.
    pub fn fullness(&self, share: Option<f64>) -> Ink {
        self.fullness[share.map_or(Pressure::Low, Pressure::at) as usize]
    }

    /// Colours that tell neighbours apart and raise no alarm.
    pub fn nth(&self, index: usize) -> Style {
        [self.accent, self.muted][index % 2]
    }
}
