//! The command line.

use std::path::{Path, PathBuf};

/// Measures placewire beside the raw links and its peers, in network namespaces of its own.
#[derive(Debug, clap::Parser)]
#[command(name = "placewire-bench")]
pub struct Options {
    /// Rows and charts to measure, each by its name or the start of several [default: all]
    #[arg(value_name = "ROW")]
    pub(crate) rows: Vec<String>,

    /// Print the names of the rows and charts, and measure nothing
    #[arg(long)]
    pub(crate) list: bool,

    /// Measure only the targets and the ceilings, in fewer and shorter rounds
    #[arg(long)]
    pub(crate) quick: bool,

    /// How often to measure [default: 9, or 3 with --quick]
    #[arg(long, value_parser = rounds, default_value = "9", hide_default_value = true)]
    #[arg(default_value_if("quick", "true", "3"))]
    pub(crate) rounds: usize,

    /// How long to measure each time [default: 0.8, or 0.3 with --quick]
    #[arg(long, value_parser = seconds, default_value = "0.8", hide_default_value = true)]
    #[arg(default_value_if("quick", "true", "0.3"))]
    pub(crate) seconds: f64,

    /// Where to write the reports [default: target/bench, or with --quick or a ROW
    /// target/bench-partial]
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,

    /// The placewire program [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    pub(crate) binary: Option<PathBuf>,

    /// The cores of the two ends [default: the last two that are not threads of one core]
    #[arg(long, num_args = 2, value_names = ["CLIENT", "SERVER"])]
    pub(crate) cores: Option<Vec<usize>>,

    /// More arguments for the client of `placewire perf`
    #[arg(last = true, value_name = "PERF_ARGUMENT")]
    pub(crate) perf_arguments: Vec<String>,
}

impl Options {
    pub(crate) fn is_full_run(&self) -> bool {
        self.rows.is_empty() && !self.quick
    }

    /// Unless told, a partial run leaves the report of the last full one alone.
    pub(crate) fn out(&self) -> &Path {
        let usual = if self.is_full_run() { "target/bench" } else { "target/bench-partial" };
        self.out.as_deref().unwrap_or(usual.as_ref())
    }
}

fn rounds(text: &str) -> crate::Result<usize> {
    text.parse().ok().filter(|n| (1..=1000).contains(n)).ok_or("give 1 to 1000".into())
}

fn seconds(text: &str) -> crate::Result<f64> {
    text.parse().ok().filter(|s| (0.05..=600.0).contains(s)).ok_or("give 0.05 to 600".into())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_partial_run_has_its_own_defaults() {
        for (line, rounds, seconds, out) in [
            ("bench", 9, 0.8, "target/bench"),
            ("bench --quick", 3, 0.3, "target/bench-partial"),
            ("bench --quick --rounds 5 --out here", 5, 0.3, "here"),
            ("bench auto-write --rounds 21", 21, 0.8, "target/bench-partial"),
        ] {
            let options = Options::parse_from(line.split(' '));
            assert_eq!((options.rounds, options.seconds), (rounds, seconds), "{line}");
            assert_eq!(options.out(), Path::new(out), "{line}");
        }
    }
}
