//! Where an axis has its ticks.

use sapwood_protocol::units::show_seconds;

const STEPS_MAX: f64 = 8.0;

/// Round values from 0 to `most`.
pub fn ticks(most: f64) -> impl Iterator<Item = f64> {
    let rough = most / STEPS_MAX;
    let decade = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0].map(|times| times * decade).into_iter().find(|&step| step >= rough);
    let step = step.unwrap_or(10.0 * decade);
    (0..=STEPS_MAX as u32).map(move |count| f64::from(count) * step).filter(move |&value| value <= most)
}

/// Times from 0 to `span_s` that are round in the unit of their labels.
pub fn time_ticks(span_s: f64) -> impl Iterator<Item = (f64, String)> {
    let unit = [86_400.0, 3600.0, 60.0].into_iter().find(|&unit| span_s / STEPS_MAX >= unit).unwrap_or(1.0);
    let labelled = |at: f64| (at, if at > 0.0 { show_seconds(at) } else { "0".to_owned() });
    ticks(span_s / unit).map(move |count| labelled(count * unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_in_their_unit() {
        assert_eq!(ticks(37.0).collect::<Vec<_>>(), [0.0, 5.0, 10.0, 15.0, 20.0, 25.0, 30.0, 35.0]);
        assert_eq!(time_ticks(1000.0).map(|(at, _)| at).collect::<Vec<_>>(), [0.0, 300.0, 600.0, 900.0]);
    }
}
