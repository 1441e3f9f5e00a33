//! `perf --sweep` and `--sizes`.

use lab::{Host, Link, Pair, Signal};
use serde_json::json;

use crate::rig::*;

#[test]
fn each_size_is_measured_for_bandwidth_and_for_latency() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2");
    let sweep =
        |words| program(&net.a, "perf 192.0.2.2 --verify --seconds 0.005").words(words).succeed();
    let result = sweep("--sweep --json").json();
    assert_eq!(column(&result["tests"], "size"), json!(Vec::from_iter((6..=20).map(|it| 1 << it))));
    let tests = result["tests"].as_array().unwrap();
    assert!(result["errors"] == 0 && tests.iter().all(|it| it["messages"] != 0), "{result}");
    assert!(tests[0]["depth"] == 2048 && tests[14]["depth"] == 4, "{result}");

    let result = sweep("--sizes 4k,1..3 --latency --op stream --json").json();
    assert_eq!(column(&result["tests"], "size"), json!([1, 2, 3, 4096]));
    assert!(result["tests"][3]["latency_us"]["p50"].as_f64() > Some(0.0), "{result}");

    for (words, heading) in [("--sizes 1k,64k", "Gb/s"), ("--sizes 1k,64k --latency", "median µs")]
    {
        let text = sweep(words).stdout;
        let (table, chart) = text.split_once("\n\n").unwrap();
        assert!(table.lines().count() == 4 && table.contains(heading), "{text}");
        assert!(chart.contains(heading) && chart.contains(&"█".repeat(50)), "{text}");
        for (row, bar) in table.lines().skip(2).zip(chart.lines().skip(1)) {
            let figure = row.split_whitespace().nth(5).unwrap();
            assert!(bar.starts_with(&row[..10]) && bar.ends_with(figure), "{text}");
        }
    }
}

#[test]
fn a_signal_or_a_refusal_keeps_what_was_measured() {
    let host = Host::new();
    // Each of its threads may use a sixteenth of the memory.
    let _listener = listen(&host, "perf --listen 127.0.0.1 --threads 16 --transport kernel");
    let output = program(&host, "perf 127.0.0.1 --sizes 1k,300M --seconds 0.005 --json").output();
    assert!(output.code == 1 && output.stderr.contains("at 300 MiB: "), "{output}");
    assert_eq!(column(&output.json()["tests"], "size"), json!([1024]));

    let client = program(&host, "perf 127.0.0.1 --sweep --seconds 1000").spawn();
    client.wait_for_line("connected to");
    let output = client.stop(Signal::INT).success();
    assert!(
        output.stdout.contains(" 64 B ") && output.stderr.contains("after 1 of 15"),
        "{output}"
    );
}

#[test]
fn a_wrong_sweep_is_refused_before_it_connects() {
    let host = Host::new();
    for (words, status, cause) in [
        ("--sizes 1M..1k", 2, "from the smaller size"),
        ("--sizes 1k,,2k", 2, "write a size as"),
        ("--sweep --size 1k", 2, "cannot be used with"),
        ("--sweep --compare", 2, "cannot be used with"),
        ("--sweep --op atomic", 2, "no sizes to sweep"),
        ("--sizes 0..8 --latency", 2, "an empty Write"),
        ("--sizes 1,2G --op read --verify --depth 8", 1, "at 2 GiB: the test needs"),
        ("--sweep", 1, "connection refused"),
    ] {
        assert_one_sentence(&program(&host, "perf ::1").words(words).output(), status, cause);
    }
}
