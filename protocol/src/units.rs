//! Quantities as users type and read them: `200ms`, `1.5 h`, `125 kB`, `2GiB`, `10 Mbit/s`.

use std::time::Duration;

const SECONDS_MAX: f64 = 100.0 * 365.0 * 86_400.0;
const BYTES_MAX: f64 = 1e16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` {fault}")]
pub struct UnitError {
    text: String,
    fault: &'static str,
}

fn bad(text: &str, fault: &'static str) -> UnitError {
    UnitError { text: text.trim().to_owned(), fault }
}

fn split(text: &str) -> Result<(f64, &str), UnitError> {
    let text = text.trim();
    let bytes = text.as_bytes();
    let is_exponent = |at: usize| {
        at > 0
            && matches!(bytes[at], b'e' | b'E')
            && matches!(bytes.get(at + 1), Some(b'0'..=b'9' | b'-' | b'+'))
    };
    let end = (0..bytes.len())
        .find(|&at| !(matches!(bytes[at], b'0'..=b'9' | b'.' | b',' | b'-' | b'+') || is_exponent(at)))
        .unwrap_or(bytes.len());
    let (number, unit) = text.split_at(end);
    match number.parse::<f64>() {
        Ok(value) if value >= 0.0 && value.is_finite() => Ok((value, unit.trim())),
        Ok(_) => Err(bad(text, "is negative or too large")),
        Err(_) if number.contains(',') => Err(bad(text, "has a comma; write 1.5 or 1500")),
        Err(_) => Err(bad(text, "does not start with a number")),
    }
}

/// Also takes sums, such as `1h30m`. Only 0 may go without a unit.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let mut seconds = 0.0;
    let mut rest = text;
    loop {
        let (value, tail) = split(rest)?;
        let (unit, after) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let scale = match unit.trim().to_lowercase().as_str() {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" | "msec" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            "" if value == 0.0 => 1.0,
            _ => return Err(bad(text, "needs a unit of time: ms, s, min, h or d")),
        };
        seconds += value * scale;
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    if seconds > SECONDS_MAX {
        return Err(bad(text, "is longer than 100 years"));
    }
    Ok(Duration::from_nanos((seconds * 1e9).round() as u64))
}

fn prefix_scale(prefix: &str) -> Option<f64> {
    let prefix = prefix.to_lowercase();
    let (letter, base) =
        prefix.strip_suffix('i').map_or((prefix.as_str(), 1000f64), |letter| (letter, 1024.0));
    let power = ["", "k", "m", "g", "t", "p"].iter().position(|known| *known == letter)?;
    (power > 0 || prefix.is_empty()).then(|| base.powi(power as i32))
}

/// Bytes. `kB` is 1000 and `KiB` 1024; a bare number is bytes.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    let (value, unit) = split(text)?;
    let unit = unit.to_lowercase();
    let prefix = ["bytes", "byte", "b"].iter().find_map(|end| unit.strip_suffix(end)).unwrap_or(&unit);
    match prefix_scale(prefix).map(|scale| value * scale) {
        Some(bytes) if bytes <= BYTES_MAX => Ok(bytes.round() as u64),
        Some(_) => Err(bad(text, "is larger than 10 PB")),
        None => Err(bad(text, "needs a unit of size, such as kB, MB or GiB")),
    }
}

/// Bits a second.
pub fn parse_bandwidth(text: &str) -> Result<f64, UnitError> {
    let (value, unit) = split(text)?;
    let lower = unit.to_lowercase();
    let in_bytes = ["B/s", "Bps"].iter().find_map(|end| unit.strip_suffix(end)).map(|prefix| (prefix, 8.0));
    let in_bits = ["bit/s", "bits/s", "bit", "b/s", "bps"].iter().find_map(|end| lower.strip_suffix(end));
    in_bytes
        .or(in_bits.map(|prefix| (prefix, 1.0)))
        .and_then(|(prefix, bits)| Some(value * bits * prefix_scale(prefix)?))
        .filter(|rate| rate.is_finite())
        .ok_or_else(|| bad(text, "needs a unit of bandwidth, such as Mbit/s or MB/s"))
}

/// About three significant digits, without trailing zeros.
pub fn show_number(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().position(|&limit| value.abs() >= limit).unwrap_or(3);
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

fn show_scaled(mut value: f64, unit: &str) -> String {
    let mut prefix = "";
    for larger in ["k", "M", "G", "T", "P"] {
        if value >= 999.5 {
            value /= 1000.0;
            prefix = larger;
        }
    }
    format!("{} {prefix}{unit}", show_number(value))
}

pub fn show_size(bytes: u64) -> String {
    show_scaled(bytes as f64, "B")
}

pub fn show_bandwidth(bits_per_second: f64) -> String {
    show_scaled(bits_per_second, "bit/s")
}

pub fn show_seconds(seconds: f64) -> String {
    let (value, unit) = match seconds {
        ..1.0 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "d"),
    };
    format!("{} {unit}", show_number(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_with_or_without_a_space() {
        assert_eq!(parse_duration("200ms"), Ok(Duration::from_millis(200)));
        assert_eq!(parse_duration("1.5 h"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_size("125 kB"), Ok(125_000));
        assert_eq!(parse_size("2GiB"), Ok(2 << 30));
        assert_eq!(parse_bandwidth("10 Mbit/s"), Ok(1e7));
        assert_eq!(parse_bandwidth("2 MB/s"), Ok(1.6e7));
    }

    #[test]
    fn doubtful_quantities_are_refused() {
        for text in ["5", "-1s", "1,5 s", "1e99 s", "fast", "", "3 parsecs"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_size("3 iB").is_err());
        assert!(parse_bandwidth("10 MB").is_err());
    }

    #[test]
    fn quantities_are_shown_short() {
        assert_eq!(show_size(1_500_000), "1.5 MB");
        assert_eq!(show_bandwidth(1e8), "100 Mbit/s");
        assert_eq!(show_seconds(0.25), "250 ms");
        assert_eq!(show_seconds(5400.0), "90 min");
    }
}
