//! A strict reader of the text format of Prometheus.

use std::collections::{BTreeMap, BTreeSet};

/// One line with a value.
#[derive(Clone, Debug)]
pub struct Sample {
    /// Its metric.
    pub name: String,
    /// With the escapes undone.
    pub labels: BTreeMap<String, String>,
    /// All of placewire's are whole.
    pub value: u64,
}

/// Panics unless each metric comes once, as HELP, TYPE and its series, and no series comes twice.
#[track_caller]
pub fn prometheus_samples(text: &str) -> Vec<Sample> {
    assert!(text.starts_with("# HELP ") && text.ends_with('\n'), "{text}");
    let (mut samples, mut names, mut series) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for family in text["# HELP ".len()..].split("\n# HELP ") {
        let mut lines = family.lines();
        let (name, _help) =
            lines.next().and_then(|line| line.split_once(' ')).expect("a help text");
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        assert_eq!(lines.next(), Some(&*format!("# TYPE {name} {kind}")));
        assert!(is_name(name) && names.insert(name), "{name} in {text}");
        for line in lines {
            let (labels, value) =
                line.strip_prefix(name).and_then(|it| it.rsplit_once(' ')).expect(line);
            let labels =
                if labels.is_empty() { BTreeMap::new() } else { read_labels(labels).expect(line) };
            assert!(series.insert((name, labels.clone())), "twice: {line}");
            samples.push(Sample { name: name.into(), labels, value: value.parse().expect(line) });
        }
    }
    samples
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|it| it.is_ascii_lowercase() || it == '_')
}

fn read_labels(text: &str) -> Option<BTreeMap<String, String>> {
    let (mut labels, mut rest) = (BTreeMap::new(), text.strip_prefix('{')?);
    loop {
        let (name, quoted) = rest.split_once("=\"").filter(|it| is_name(it.0))?;
        let (mut value, mut characters) = (String::new(), quoted.chars());
        loop {
            value.push(match characters.next()? {
                '"' => break,
                '\\' => match characters.next()? {
                    'n' => '\n',
                    escaped @ ('"' | '\\') => escaped,
                    _ => return None,
                },
                plain => plain,
            });
        }
        labels.insert(name.into(), value).is_none().then_some(())?;
        match characters.as_str() {
            "}" => return Some(labels),
            more => rest = more.strip_prefix(',')?,
        }
    }
}
