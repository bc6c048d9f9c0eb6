pub use super::text::Text as Pty;
