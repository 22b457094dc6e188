//! The last step of a frame where the terminal may not speak UTF-8.

use ratatui::buffer::Buffer;

/// Replaces every character outside ASCII by the nearest one inside it.
pub fn reduce(buffer: &mut Buffer) {
    for cell in buffer.content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
        let character = cell.symbol().chars().next().unwrap_or(' ');
        cell.set_char(nearest(character));
    }
}

fn nearest(character: char) -> char {
    match character {
        _ if character.is_ascii() => character,
        '─' | '–' | '╌' | '▃' | '▄' => '-',
        '━' | '▪' | '▅' | '▆' => '=',
        '│' | '┤' | '┊' | '┃' | '‖' | '▏' => '|',
        '╭' | '╮' | '╰' | '╯' | '├' | '┴' | '✓' => '+',
        '└' => '`',
        '■' | '█' | '▇' => '#',
        '▁' => '_',
        '·' | '▂' => '.',
        '▸' | '→' => '>',
        '←' | '◂' => '<',
        '↑' => '^',
        '↓' => 'v',
        '▲' | '◆' => '!',
        '✕' | '×' => 'x',
        '●' | '•' => '*',
        '○' => 'o',
        '≈' | '…' => '~',
        '°' => ' ',
        _ => '?',
    }
}
