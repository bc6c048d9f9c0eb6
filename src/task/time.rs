//! Instants and durations, as callers write them.

use std::{fmt, str::FromStr, time::Duration};

use jiff::{Timestamp, ZonedDateTime, civil};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::openapi::{ObjectBuilder, OneOfBuilder, RefOr, Schema, Type};

/// Longer durations are refused, so that adding one to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// RFC 3339 in UTC. Always six decimals, so that the text sorts as the time does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime, example = "2026-12-25T10:00:00.000000Z")]
pub struct Time(Timestamp);

impl Time {
    pub const DAY: Duration = Duration::from_secs(24 * 3600);

    pub fn now() -> Self {
        let now = Timestamp::now();
        Self::from_micros(now.as_microsecond()).unwrap_or(Self(now))
    }

    /// A coming time as people type it: whole, in the local zone, a time of day, or a delay.
    pub fn as_typed(text: &str) -> Result<Self, String> {
        Self::as_typed_at(text.trim(), &ZonedDateTime::now()).map(Self).ok_or_else(|| {
            "write a time such as 22:00, \"2026-12-25 22:00\" or 2026-12-25T22:00:00Z, or a delay \
             such as 2h"
                .to_owned()
        })
    }

    fn as_typed_at(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
        let local = |time: civil::DateTime| now.time_zone().to_timestamp(time).ok();
        let of_day = ["%H:%M", "%T"].iter().find_map(|it| civil::Time::strptime(it, text).ok());
        if let Some(time) = of_day {
            let day = if time > now.time() { now.date() } else { now.date().tomorrow().ok()? };
            return local(day.to_datetime(time));
        }
        // A bare number could be an hour as well as seconds.
        let delay = || text.parse::<Span>().ok().filter(|_| text.parse::<f64>().is_err())?.0;
        let whole = text.parse().ok().or_else(|| local(text.parse().ok()?));
        whole.or_else(|| now.timestamp().checked_add(delay()?).ok())
    }

    pub fn from_micros(micros: i64) -> Option<Self> {
        Timestamp::from_microsecond(micros).ok().map(Self)
    }

    pub fn from_seconds(seconds: i64) -> Option<Self> {
        Timestamp::from_second(seconds).ok().map(Self)
    }

    pub fn micros(self) -> i64 {
        self.0.as_microsecond()
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.checked_add(duration).unwrap_or(Timestamp::MAX))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.checked_sub(duration).unwrap_or(Timestamp::MIN))
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }

    /// Zero for a time in the future.
    pub fn age(self) -> Duration {
        Self(Timestamp::now()).since(self)
    }

    /// The midnight, in UTC, at which its day began.
    pub fn start_of_day(self) -> Self {
        let day = Self::DAY.as_secs().cast_signed();
        Self::from_seconds(self.0.as_second().div_euclid(day) * day).unwrap_or(self)
    }

    /// Its day in UTC, such as "2026-12-25".
    pub fn day(self) -> String {
        self.0.strftime("%F").to_string()
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.*}", f.precision().unwrap_or(6), self.0)
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(time)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let wrong = |_| {
            serde::de::Error::custom(
                "expected a time with its zone, such as \"2026-12-25T22:00:00Z\"",
            )
        };
        Timestamp::deserialize(deserializer).map(Self).map_err(wrong)
    }
}

/// A duration, or "never".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span(Option<Duration>);

impl Span {
    pub const NEVER: Self = Self(None);
    pub const ZERO: Self = Self::secs(0);

    pub const fn secs(seconds: u64) -> Self {
        Self(Some(Duration::from_secs(seconds)))
    }

    /// `None` for "never".
    pub fn duration(self) -> Option<Duration> {
        self.0
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("never") {
            return Ok(Self::NEVER);
        }
        let duration = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // The parser reads a capital M as months, which nobody who types "10M" means.
            Err(_) => humantime::parse_duration(&text.to_ascii_lowercase()).ok(),
        };
        match duration {
            Some(duration) if duration <= LONGEST => Ok(Self(Some(duration))),
            _ => Err(format!(
                "{:?} is not a duration; write seconds, or text such as \"90s\", \"10m\", \"2h\" \
                 or \"never\"",
                super::text::head(text, 40)
            )),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(duration) => humantime::format_duration(duration).fmt(f),
            None => f.write_str("never"),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Span;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("seconds, or text such as \"90s\", \"10m\", \"2h\" or \"never\"")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
                text.parse().map_err(E::custom)
            }
            fn visit_u64<E: de::Error>(self, seconds: u64) -> Result<Span, E> {
                self.visit_str(&seconds.to_string())
            }
            fn visit_i64<E: de::Error>(self, seconds: i64) -> Result<Span, E> {
                self.visit_str(&seconds.to_string())
            }
            fn visit_f64<E: de::Error>(self, seconds: f64) -> Result<Span, E> {
                self.visit_str(&seconds.to_string())
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

impl utoipa::ToSchema for Span {}

impl utoipa::PartialSchema for Span {
    fn schema() -> RefOr<Schema> {
        OneOfBuilder::new()
            .item(ObjectBuilder::new().schema_type(Type::Number).minimum(Some(0)))
            .item(ObjectBuilder::new().schema_type(Type::String))
            .description(Some(r#"Seconds, or text such as "90s", "10m", "2h" or "never"."#))
            .examples(["10m"])
            .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_or_text_and_survive_a_round_trip() {
        let cases = [
            ("90", Span::secs(90)),
            (r#""90""#, Span::secs(90)),
            (r#""1h30m""#, Span::secs(5400)),
            (r#""10M""#, Span::secs(600)),
            (r#""45d""#, Span::secs(45 * 86400)),
            ("0.25", Span(Some(Duration::from_millis(250)))),
            (r#""never""#, Span::NEVER),
        ];
        for (json, expected) in cases {
            assert_eq!(serde_json::from_str::<Span>(json).unwrap(), expected, "{json}");
            assert_eq!(expected.to_string().parse(), Ok(expected));
        }
    }

    #[test]
    fn a_typed_time_is_the_next_such_in_the_local_zone() {
        let now: ZonedDateTime = "2026-12-25T10:00+02:00[+02:00]".parse().unwrap();
        for (text, expected) in [
            ("22:00", Some("2026-12-25T20:00:00Z")),
            ("2:30", Some("2026-12-26T00:30:00Z")),
            ("2026-12-27 09:00", Some("2026-12-27T07:00:00Z")),
            ("2026-12-27T09:00:00-05:00", Some("2026-12-27T14:00:00Z")),
            ("90m", Some("2026-12-25T09:30:00Z")),
            ("22", None),
            ("never", None),
            ("25:00", None),
        ] {
            let read = Time::as_typed_at(text, &now).map(|time| time.to_string());
            assert_eq!(read.as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn negative_endless_and_misspelt_durations_are_refused() {
        for text in ["-1", "NaN", "inf", "1e300", "soon", "", "9999y"] {
            assert!(text.parse::<Span>().unwrap_err().contains("not a duration"), "{text}");
        }
    }
}
