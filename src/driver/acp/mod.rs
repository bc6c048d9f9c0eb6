pub use super::text::Text as Acp;
