//! The terminal that the program believes it is on: its screen, and its answers to queries.

use vt100::{
    Callbacks, Parser, Screen,
    capture::{
        BasicFormattedCaptureRange as Range, BasicFormattedCaptureState, RowContents,
        basic_formatted_to_plain,
    },
};

use crate::{profile::PtySettings, task::text};

/// How much of what has scrolled away is kept for an answer.
const SCROLLED_BYTES: usize = 1024 * 1024;

pub struct Terminal(Parser<Outputs>);

/// What leaves the screen: rows at its top, and replies to the program.
#[derive(Default)]
struct Outputs {
    scrolled: String,
    capture: BasicFormattedCaptureState,
    replies: String,
}

impl Terminal {
    pub fn new(settings: &PtySettings) -> Self {
        let (rows, columns) = (settings.rows.cells(), settings.columns.cells());
        Self(Parser::new_with_callbacks(rows, columns, 0, Outputs::default()))
    }

    /// Returns the replies to any queries in `bytes`.
    pub fn process(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.0.process(bytes);
        std::mem::take(&mut self.0.callbacks_mut().replies).into_bytes()
    }

    pub fn takes_pastes(&self) -> bool {
        self.0.screen().bracketed_paste()
    }

    pub fn is_full_screen(&self) -> bool {
        self.0.screen().alternate_screen()
    }

    pub fn screen(&self) -> String {
        let contents = self.0.screen().contents();
        let lines: Vec<_> = contents.trim_end().lines().map(str::trim_end).collect();
        lines.join("\n")
    }

    /// The cursor's line, up to the cursor.
    pub fn before_cursor(&self) -> String {
        let screen = self.0.screen();
        let (row, column) = screen.cursor_position();
        let first = (0..row).rev().take_while(|above| screen.row_wrapped(*above)).last();
        let mut line = screen.contents_between(first.unwrap_or(row), 0, row, column);
        // A prompt's last space may have been skipped rather than written.
        let blank = |x: &u16| screen.cell(row, *x).is_some_and(|cell| !cell.has_contents());
        let skipped = (0..column).rev().take_while(blank).count();
        line.extend(std::iter::repeat_n(' ', skipped));
        line
    }

    pub fn forget_scrolled(&mut self) {
        let outputs = self.0.callbacks_mut();
        (outputs.scrolled, outputs.capture) = Default::default();
    }

    /// What has scrolled away, then the screen. A line that was wrapped is whole again.
    pub fn lines(&self) -> Vec<String> {
        let outputs = self.0.callbacks();
        let (mut text, mut capture) = (outputs.scrolled.clone(), outputs.capture.clone());
        let mut rest = String::new();
        // Writing to a string cannot fail.
        let _ =
            self.0.screen().write_contents_formatted_basic(&mut rest, Range::Full(&mut capture));
        text.extend(basic_formatted_to_plain(&rest));
        text.trim_end().lines().map(|line| line.trim_end().to_owned()).collect()
    }
}

impl Callbacks for Outputs {
    fn on_scroll(&mut self, row: RowContents<'_>, alternate_screen: bool) {
        let mut formatted = String::new();
        if !alternate_screen && row.write_formatted_basic(&mut formatted, &mut self.capture).is_ok()
        {
            self.scrolled.extend(basic_formatted_to_plain(&formatted));
        }
        if self.scrolled.len() > 2 * SCROLLED_BYTES {
            self.scrolled = text::tail(&self.scrolled, SCROLLED_BYTES).to_owned();
        }
    }

    /// Programs probe for newer features by asking for the device attributes last, so silence on
    /// the rest is an answer too.
    fn unhandled_csi(
        &mut self,
        screen: &mut Screen,
        prefix: Option<u8>,
        _: Option<u8>,
        params: &[&[u16]],
        action: char,
    ) {
        let (rows, columns) = screen.size();
        let (row, column) = screen.cursor_position();
        let (row, column) = (row + 1, (column + 1).min(columns.get()));
        let first = params.first().and_then(|param| param.first()).copied().unwrap_or(0);
        self.replies += &match (prefix, first, action) {
            (None, 0, 'c') => "\x1b[?62;22c".to_owned(),
            (Some(b'>'), 0, 'c') => "\x1b[>1;10;0c".to_owned(),
            (None, 5, 'n') => "\x1b[0n".to_owned(),
            (None, 6, 'n') => format!("\x1b[{row};{column}R"),
            (Some(b'?'), 6, 'n') => format!("\x1b[?{row};{column}R"),
            (None, 18, 't') => format!("\x1b[8;{rows};{columns}t"),
            _ => return,
        };
    }

    /// Asked for its colours, it is white on black.
    fn unhandled_osc(&mut self, _: &mut Screen, params: &[&[u8]]) {
        self.replies += match params {
            [b"10", b"?"] => "\x1b]10;rgb:ffff/ffff/ffff\x1b\\",
            [b"11", b"?"] => "\x1b]11;rgb:0000/0000/0000\x1b\\",
            _ => "",
        };
    }
}
