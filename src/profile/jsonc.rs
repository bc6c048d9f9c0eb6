//! JSON as the CLIs' settings have it.

use jsonc_parser::{ParseOptions, errors::ParseError};
use serde_json::Value;

/// JSON, perhaps with comments and trailing commas. The rest of JSON5 counts as damage.
pub fn parse(content: &str) -> Result<Value, ParseError> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    jsonc_parser::parse_to_serde_value(content, &options)
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_and_trailing_commas_go_and_strings_stay() {
        let content = "{ // one\n\"a\": \"http://x/*\\\",}\", /* two\n */ \"b\": [1, /**/ ], }";
        let expected = serde_json::json!({"a": "http://x/*\",}", "b": [1]});
        assert_eq!(super::parse(content).unwrap(), expected);
        assert_eq!(super::parse("/*\n*/\n{]").unwrap_err().line_display(), 3);
    }

    #[test]
    fn looser_syntax_and_endless_nesting_are_errors() {
        for content in ["{a: 1}", "[1 2]", "['a']", "[0x1]", &"[{\"a\":".repeat(100_000)] {
            assert!(super::parse(content).is_err(), "{content:.20}");
        }
    }
}
