pub use super::text::Text as Codex;
