//! Times and lengths of time as sacct, or a spreadsheet after it, writes them.

use super::log::SECONDS_MAX;

fn amount(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value| (0.0..=SECONDS_MAX).contains(value))
}

/// `[days-][hours:]minutes:seconds`, or a bare number of `unit` seconds.
pub fn length(text: &str, unit: f64) -> Option<f64> {
    let (days, clock) = text.split_once('-').map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts: Vec<f64> = clock.split(':').map(amount).collect::<Option<_>>()?;
    let seconds = match (days, &parts[..]) {
        (None, &[bare]) => bare * unit,
        (None, &[minutes, seconds]) => minutes * 60.0 + seconds,
        (Some(_), &[hours, minutes]) => hours * 3600.0 + minutes * 60.0,
        (_, &[hours, minutes, seconds]) => hours * 3600.0 + minutes * 60.0 + seconds,
        _ => return None,
    };
    Some(days.map_or(Some(0.0), amount)? * 86_400.0 + seconds).filter(|&seconds| seconds <= SECONDS_MAX)
}

/// Unix time, or `2024-03-01T09:30:00` with or without a zone. Only differences matter, so no zone is UTC.
pub fn timestamp(text: &str) -> Option<f64> {
    let Some((date, clock)) = text.split_once(['T', 't', ' ']) else {
        // A smaller number is no Unix time, but a spreadsheet's count of days.
        return amount(text).filter(|&seconds| seconds >= 1e8);
    };
    let date: Vec<i64> = date.split(['-', '/']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let [year @ 1970..=5000, month @ 1..=12, day @ 1..=31] = date[..] else { return None };
    let (clock, zone) = clock.split_at(clock.find(['Z', 'z', '+', '-']).unwrap_or(clock.len()));
    let clock: Vec<f64> = clock.trim().split(':').map(amount).collect::<Option<_>>()?;
    let seconds = match clock[..] {
        [hours @ ..24.0, minutes @ ..60.0] => hours * 3600.0 + minutes * 60.0,
        [hours @ ..24.0, minutes @ ..60.0, seconds @ ..61.0] => hours * 3600.0 + minutes * 60.0 + seconds,
        _ => return None,
    };
    let ahead = match zone {
        "" | "Z" | "z" => 0,
        hours if hours.len() == 3 => i64::from(hours.parse::<i16>().ok()?) * 3600,
        _ => zone
            .replace(':', "")
            .parse::<i16>()
            .ok()
            .map(|hhmm| i64::from(hhmm / 100 * 60 + hhmm % 100) * 60)?,
    };
    // Years start in March here, so that a leap day comes last.
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    let days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day - 719_469;
    Some((days * 86_400 - ahead) as f64 + seconds)
}
