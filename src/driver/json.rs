//! Lenient reading of JSON from a CLI: a field that is missing, or of another type, is empty.

use serde_json::Value;

pub trait Lenient {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];

    /// The text, if there is any.
    fn filled(&self) -> Option<&str> {
        Some(self.text()).filter(|text| !text.is_empty())
    }

    /// The strings in a list, or the `text` of its blocks, a line each.
    fn joined(&self) -> String {
        let texts = self.items().iter().filter_map(|item| item.filled().or(item["text"].filled()));
        texts.collect::<Vec<_>>().join("\n")
    }
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}
