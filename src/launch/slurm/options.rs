//! What the arguments of `sbatch` ask for, and Slurm's way of writing times.

use std::time::Duration;

/// Takes `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S`. Words such as `UNLIMITED` are `None`.
pub fn parse_time(text: &str) -> Option<Duration> {
    let numbers: Vec<u32> =
        text.trim().split(['-', ':']).map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let scales: &[u64] = match (text.contains('-'), numbers.len()) {
        (true, ..=4) => &[86_400, 3600, 60, 1],
        (false, ..=2) => &[60, 1],
        (false, 3) => &[3600, 60, 1],
        _ => return None,
    };
    Some(Duration::from_secs(
        numbers.iter().zip(scales).map(|(&number, scale)| u64::from(number) * scale).sum(),
    ))
}

/// The time limit that these arguments of `sbatch` ask for. Slurm rounds it up to whole minutes.
pub fn requested_time(arguments: &[String]) -> Option<Duration> {
    let time = parse_time(last_value(arguments, "-t", "--time")?).filter(|time| !time.is_zero())?;
    Some(Duration::from_secs(time.as_secs().next_multiple_of(60)))
}

/// The clusters that these arguments name, or else the environment.
pub fn requested_clusters(arguments: &[String]) -> Vec<String> {
    let given = last_value(arguments, "-M", "--clusters").map(str::to_owned);
    let list = given.or_else(|| std::env::var("SBATCH_CLUSTERS").ok()).unwrap_or_default();
    list.split(',').filter(|name| !["", "all"].contains(name)).map(str::to_owned).collect()
}

fn last_value<'a>(arguments: &'a [String], short: &str, long: &str) -> Option<&'a str> {
    (0..arguments.len()).rev().find_map(|at| match arguments[at].as_str() {
        name if name == short || name == long => arguments.get(at + 1).map(String::as_str),
        argument => argument.strip_prefix(&format!("{long}=")).or(argument.strip_prefix(short)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_each_of_slurms_forms() {
        for (text, seconds) in [
            ("30", 1800),
            ("1:05", 65),
            ("2:00:01", 7201),
            ("1-2", 93_600),
            ("1-0:1", 86_460),
            ("1-00:00:01\n", 86_401),
        ] {
            assert_eq!(parse_time(text), Some(Duration::from_secs(seconds)), "{text}");
        }
        assert_eq!(["UNLIMITED", "", "1:2:3:4"].map(parse_time), [None; 3]);
    }

    #[test]
    fn the_last_time_argument_counts() {
        let minutes = |line: &str| {
            requested_time(&line.split(' ').map(str::to_owned).collect::<Vec<_>>())
                .map(|time| time.as_secs() / 60)
        };
        assert_eq!(
            ["-t 5 --time=1:00:00", "--time 0:10 -p x", "-t30", "--time-min=5", "-t 0"].map(minutes),
            [Some(60), Some(1), Some(30), None, None]
        );
    }
}
