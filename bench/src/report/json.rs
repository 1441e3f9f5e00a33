//! Every figure of every round, for scripts.

use serde_json::{Value, json};

use super::Setup;
use crate::plan::{Figure, Plan, Row};
use crate::rounds::{Record, Results};
use crate::sample::{Metric, Sample};
use crate::statistics::Summary;

pub(super) fn document(setup: &Setup, plan: &Plan, results: &Results) -> Value {
    json!({
        "setup": {
            "processor": setup.processor,
            "virtual": setup.is_virtual,
            "kernel": setup.kernel,
            "cores": setup.cores,
            "second_cores": setup.second_cores,
            "background_share": setup.background_share,
            "rounds": results.finished_rounds,
            "seconds": setup.seconds,
            "perf_arguments": setup.perf_arguments,
            "packages": setup.packages,
        },
        "rows": Vec::from_iter(plan.rows.iter().map(|each| row(each, results))),
        "measurements": Vec::from_iter(results.records.iter().map(measurement)),
    })
}

fn row(row: &Row, results: &Results) -> Value {
    let side = |of: &Figure| {
        let names = Vec::from_iter(of.measurements.iter().map(|measurement| &measurement.name));
        json!({"measurements": names, "metric": of.metric.key(), "value": spread(&results.values(of))})
    };
    json!({
        "name": row.name,
        "section": format!("{:?}", row.section).to_lowercase(),
        "ours": side(&row.ours),
        "theirs": side(&row.theirs),
        "ratio": spread(&results.ratios(row)),
        "target": row.target.map(|target| target.to_string()),
        "result": results.outcome(row),
    })
}

fn measurement(record: &Record) -> Value {
    let settings = &record.measurement.settings;
    let mut object = json!({"name": record.measurement.name, "seconds": record.seconds, "error": record.failure});
    for metric in Metric::ALL {
        if let Some(spread) = spread(&record.values(metric)) {
            object[metric.key()] = spread;
        }
    }
    if settings.len() > 1 {
        object["setting"] = json!(settings[record.best_setting()].0);
        for ((setting, _), samples) in settings.iter().zip(&record.trials) {
            object["trials"][setting] = samples.iter().map(Sample::headline).map(|h| h.1).collect();
        }
    }
    object
}

fn spread(rounds: &[f64]) -> Option<Value> {
    let Summary { median, min, max } = Summary::of(rounds)?;
    Some(json!({"median": median, "min": min, "max": max, "rounds": rounds}))
}
