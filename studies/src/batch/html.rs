//! A study as one page that needs no script and no other file.

use super::replay::Metrics;
use super::report::{Run, Study, WAIT_BANDS};
use sapwood_protocol::units::show_seconds;
use sapwood_report::escape_html;

const STYLE: &str = "
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 80rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin: 2rem 0 .4rem }
section { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #8884 }
.name { text-align: left } th { white-space: normal }
.plot { width: 65% } .plot div { display: flex; height: 1rem }
i { display: inline-block; min-height: .8rem; background: #3b82b8 } p i { width: .8rem; margin-left: .8rem }
.band0 { background: #bcd9ee } .band1 { background: #6baed6 } .band2 { background: #f0c05a }
.band3 { background: #e0802f } .band4 { background: #b02a30 }";

fn section(title: &str, note: &str, rows: impl Iterator<Item = String>) -> String {
    format!(
        "<h2>{title}</h2>\n<p>{note}</p>\n<section><table>\n{}</table></section>\n",
        rows.collect::<String>()
    )
}

fn row(tag: &str, names: usize, cells: &[impl AsRef<str>]) -> String {
    let cell = |(at, text): (usize, &_)| {
        let class = if at < names { " class=\"name\"" } else { "" };
        format!("<{tag}{class}>{}</{tag}>", escape_html(AsRef::<str>::as_ref(text)))
    };
    format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
}

fn band_name(band: usize) -> String {
    match WAIT_BANDS.get(band) {
        Some(0.0) => "no wait".to_owned(),
        Some(&seconds) => format!("up to {}", show_seconds(seconds)),
        None => "longer".to_owned(),
    }
}

impl Study {
    fn plot_row(&self, run: &Run, figure: &str, bars: &str) -> String {
        let name: Vec<&str> = self.varied().into_iter().map(|at| run.choices()[at]).collect();
        let name = escape_html(&name.join(", "));
        format!(
            "<tr><td class=\"name\">{name}</td><td>{figure}</td><td class=\"plot\"><div>{bars}</div></td></tr>\n"
        )
    }

    fn ranking(&self, title: &str, note: &str, seconds: fn(&Metrics) -> f64) -> String {
        let mut runs: Vec<(f64, &Run)> = self.runs.iter().map(|run| (seconds(&run.metrics), run)).collect();
        runs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let most = runs.last().map_or(0.0, |last| last.0).max(f64::MIN_POSITIVE);
        let bar = |(value, run): (f64, &Run)| {
            let bar = format!("<i style=\"width:{:.2}%\"></i>", value / most * 100.0);
            self.plot_row(run, &show_seconds(value), &bar)
        };
        section(title, note, runs.into_iter().map(bar))
    }

    fn waits(&self) -> String {
        let bands = || 0..=WAIT_BANDS.len();
        let key: String =
            bands().map(|band| format!(" <i class=\"band{band}\"></i> {}", band_name(band))).collect();
        let bars = |run: &Run| {
            let within = |band: usize| run.started_within.get(band).copied().unwrap_or(self.jobs);
            let percent = |band: usize| {
                100.0 * (within(band) - band.checked_sub(1).map_or(0, within)) as f64 / self.jobs as f64
            };
            let bar = |band| {
                let (share, name) = (percent(band), band_name(band));
                format!(
                    "<i class=\"band{band}\" style=\"width:{share:.2}%\" title=\"{name}: {share:.1}%\"></i>"
                )
            };
            self.plot_row(run, &format!("{:.1}% at once", percent(0)), &bands().map(bar).collect::<String>())
        };
        section("How long jobs waited", &format!("Share of jobs:{key}"), self.runs.iter().map(bars))
    }

    pub fn html(&self) -> String {
        let (header, rows) = self.cells();
        let names = self.varied().len();
        let figures =
            [row("th", names, &header)].into_iter().chain(rows.iter().map(|cells| row("td", names, cells)));
        let meaning = "A ratio is a job's wait over its runtime. Fragmentation counts the times that the oldest job \
                       waited though the free processors added up to enough.";
        let mut body = section("Figures", meaning, figures);
        body += &self
            .ranking("Mean turnaround", "From submission to end, best first.", |run| run.mean_turnaround_s);
        body += &self.ranking("Longest wait", "What the least lucky job paid.", |run| run.max_wait_s);
        body += &self.waits();
        if self.skipped > 0 {
            let reasons = self.skipped_reasons.0.iter().map(|skip| {
                row("td", 1, &[skip.reason.clone(), skip.count.to_string(), skip.first_line.to_string()])
            });
            let rows = [row("th", 1, &["reason", "records", "first on line"])].into_iter().chain(reasons);
            body += &section(
                "Skipped records",
                &format!("{} in all, left out of every run.", self.skipped),
                rows,
            );
        }
        let (title, setting) =
            (escape_html(&format!("Replay of {}", self.log)), escape_html(&self.setting()));
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n<title>{title}</title>\n\
             <style>{STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>\n<p>{setting}.</p>\n{body}</body>\n</html>\n"
        )
    }
}
