pub use super::text::Text as Claude;
