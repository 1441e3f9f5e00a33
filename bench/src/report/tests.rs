use super::*;
use crate::format::*;
use crate::groups::everything;
use crate::sample::Sample;

fn plan(name: &str) -> Plan {
    everything().select(&[name.into()]).unwrap()
}

#[test]
fn numbers_keep_three_digits() {
    let written = [0.012345, 0.9996, 2.5, 99.96, 1234.4].map(number);
    assert_eq!(written, ["0.0123", "1.00", "2.50", "100", "1234"]);
    assert_eq!([64, 1500, 65_536, MIB].map(size), ["64 B", "1500 B", "64 KiB", "1 MiB"]);
}

#[test]
fn a_verdict_follows_the_median_of_ratios_and_not_the_ratio_of_medians() {
    let plan = plan("auto-write");
    let results = Results::invented(&plan, |name, round| {
        let gbps = if name.starts_with("iperf3") { [2.0, 5.0, 10.0] } else { [1.0, 9.0, 7.0] };
        Sample::throughput(gbps[round], 1.0, 1.0)
    });
    assert_eq!(
        summary(&plan, &results).lines().last().unwrap(),
        "| auto-write | 7.00 Gb/s | 5.00 Gb/s | 0.700 (0.500–1.80) | ≥ 0.8  | missed |"
    );
    let row = &json::document(&Setup::default(), &plan, &results)["rows"][0];
    assert_eq!(row["ratio"]["rounds"], serde_json::json!([0.5, 1.8, 0.7]));
    assert_eq!(results.check(), Ok(()));
}

#[test]
fn a_failure_in_one_round_voids_the_row_and_fails_the_run() {
    let plan = plan("xdp-latency-raw");
    let results = Results::invented(&plan, |name, round| match round {
        2 if name.starts_with("raw") => Err("no \x1b echo\nand more".into()),
        _ => Sample::latency(1.0, None),
    });
    assert_eq!(results.outcome(&plan.rows[0]), Some("not measured"));
    assert!(results.check().unwrap_err().ends_with("latency: no \u{fffd} echo"));
    assert!(markdown::document(&Setup::default(), &plan, &results).contains("## Failed"));
}

#[test]
fn srp_is_held_to_the_lesser_of_dd_and_a_perf_that_meets_its_target() {
    let plan = plan("srp-read");
    let results = Results::invented(&plan, |name, round| {
        let gbps = match name.split(',').next().unwrap() {
            "dd" => [5.0, 50.0, 50.0],
            "placewire auto" => [9.0, 9.0, 2.0],
            _ => [10.0; 3],
        };
        Sample::throughput(gbps[round], 1.0, 1.0)
    });
    assert_eq!(results.values(&plan.rows[0].theirs), [5.0, 9.0, 8.0]);
}

#[test]
fn the_tail_on_one_core_is_held_to_a_fixed_time() {
    let plan = plan("verbs-one-core");
    let outcome = |p99| {
        let results = Results::invented(&plan, |_, _| Sample::latency(1.0, Some(p99)));
        tally(&plan, &results)
    };
    assert_eq!(outcome(99.0), "Targets met: 1 of 1.");
    assert_eq!(outcome(100.0), "Targets met: 0 of 1. Not met: verbs-one-core");
}

#[test]
fn a_goal_is_no_target() {
    let plan = plan("packet-latency-ceiling");
    let results = Results::invented(&plan, |name, _| {
        Sample::latency(if name.starts_with("raw") { 1.0 } else { 1.2 }, None)
    });
    assert!(summary(&plan, &results).contains("≤ 1.11 | short"));
    assert_eq!(tally(&plan, &results), "Targets met: 0 of 0.");
    assert_eq!(results.check(), Ok(()));
}

#[test]
fn ticks_enclose_the_values() {
    assert_eq!(chart::ticks(0.3, 12.0), [0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0]);
    assert_eq!(chart::ticks(0.002, 2000.0), [0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4]);
    assert_eq!(chart::ticks(1.0, 1.0), [1.0]);
}

#[test]
fn a_chart_leaves_out_only_the_points_that_failed() {
    let plan = plan("chart-latency");
    let points = |failing: &str| {
        let results = Results::invented(&plan, |name, round| match name.starts_with(failing) {
            true => Err("failed".into()),
            false => Sample::latency(1.0 + round as f64, None),
        });
        let svg = chart::draw(&plan.charts[0], &results);
        assert!(!svg.contains("NaN"));
        svg.matches("<circle").count()
    };
    assert_eq!(points("nothing") - points("sockperf, 1 KiB"), 1);
    assert!(points("") < points("sockperf"));
}
