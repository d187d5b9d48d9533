//! A table that scrolls under its header.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph};

const SIDE_STEP: u16 = 16;

#[derive(Default)]
pub struct Pane {
    header: String,
    rows: Vec<(String, Style)>,
    first: usize,
    shift: u16,
    /// How many rows there was room for when it was last drawn.
    room: usize,
}

impl Pane {
    pub fn fill(&mut self, mut lines: impl Iterator<Item = String>, styles: impl Iterator<Item = Style>) {
        self.header = lines.next().unwrap_or_default();
        self.rows = lines.zip(styles).collect();
    }

    /// With its title and its header.
    pub fn full_height(&self) -> usize {
        self.rows.len().saturating_add(2)
    }

    pub fn scroll_to_top(&mut self) {
        self.first = 0;
    }

    pub fn scroll(&mut self, key: KeyCode) {
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.first = self.first.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.first += 1,
            KeyCode::PageUp | KeyCode::Char('b') => self.first = self.first.saturating_sub(self.room),
            KeyCode::PageDown | KeyCode::Char(' ') => self.first += self.room,
            KeyCode::Home | KeyCode::Char('g') => (self.first, self.shift) = (0, 0),
            KeyCode::End | KeyCode::Char('G') => self.first = self.rows.len(),
            KeyCode::Left | KeyCode::Char('h') => self.shift = self.shift.saturating_sub(SIDE_STEP),
            KeyCode::Right | KeyCode::Char('l') => self.shift = self.shift.saturating_add(SIDE_STEP),
            _ => {}
        }
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect, [name, detail]: [&str; 2], has_keys: bool) {
        self.room = usize::from(area.height.saturating_sub(2));
        self.first = self.first.min(self.rows.len().saturating_sub(self.room));
        let end = self.rows.len().min(self.first + self.room);
        let rows = self.rows[self.first..end].iter().map(|(text, style)| Line::styled(text, *style));
        let lines: Vec<Line> = std::iter::once(Line::from(self.header.as_str()).bold()).chain(rows).collect();
        let width = lines.iter().map(Line::width).max().unwrap_or(0);
        let hidden = u16::try_from(width).unwrap_or(u16::MAX).saturating_sub(area.width);
        self.shift = self.shift.min(hidden);
        let title = format!(" {name} {}-{end} of {}{detail} ", end.min(self.first + 1), self.rows.len());
        let style = if has_keys { Style::new().reversed() } else { Style::new() };
        let more = Line::from(if self.shift < hidden { " more → " } else { "" }).right_aligned();
        let block = Block::new().borders(Borders::TOP).title(Line::styled(title, style)).title(more);
        frame.render_widget(Paragraph::new(lines).block(block).scroll((0, self.shift)), area);
    }
}
