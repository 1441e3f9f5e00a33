//! `--compare`: the same test over one transport after another, against one listener.

use placewire::{ConnectionInfo, Endpoint, Transport};
use serde_json::{Value, json};

use super::candidates::{CANDIDATES, Circumstances};
use super::client::Client;
use super::outcome::Outcome;
use super::plan::Plan;
use super::report::Report;
use super::runner::{Runner, builder};
use super::table;
use crate::failure::{Failure, Result};
use crate::options;

/// Runs of one transport differ by more than this, so a smaller lead decides nothing.
const CLEAR_LEAD: f64 = 1.1;

/// Refuses the options that contradict a comparison.
pub fn check(options: &options::EndpointOptions) -> Result<()> {
    Err(Failure::usage(if options.transport != Transport::Auto {
        "--compare chooses the transports itself: leave out --transport and PLACEWIRE_TRANSPORT"
    } else if options.pcap.is_some() {
        "--compare cannot record, since each transport would replace the file: leave out --pcap and PLACEWIRE_PCAP"
    } else {
        return Ok(());
    }))
}

pub fn run(runner: &Runner, plan: Plan, outcome: &mut Outcome) -> Result<()> {
    let interfaces = placewire::survey()?;
    let auto = match connect(runner, plan, Transport::Auto) {
        Ok(connected) => Ok(measure(runner, plan, connected, outcome)?),
        Err(failure) if failure.status == 2 => return Err(failure),
        Err(failure) => Err(failure),
    };
    let default = auto.as_ref().ok().map(|info| info.transport.transport());
    let circumstances = Circumstances { arguments: runner.arguments, plan, interfaces, auto };
    let mut left_out = Vec::new();
    for transport in CANDIDATES.into_iter().filter(|it| Some(*it) != default) {
        let obstacle = circumstances.obstacle(transport).or_else(|| {
            let has_failed = (outcome.errors() > 0).then(|| "an earlier test has failed".into());
            has_failed.or(runner.is_interrupted().then(|| "the comparison was interrupted".into()))
        });
        match obstacle.map_or_else(|| connect(runner, plan, transport), |it| Err(Failure::new(it)))
        {
            Ok(connected) => drop(measure(runner, plan, connected, outcome)?),
            Err(failure) => left_out.push((transport, failure.cause)),
        }
    }
    if outcome.reports.is_empty() {
        let mut failure =
            circumstances.auto.err().unwrap_or_else(|| Failure::new("nothing was measured"));
        let is_named = |it| {
            runner.arguments.include.contains(it)
                || *it == Transport::Dpdk && runner.arguments.endpoint.dpdk.is_some()
        };
        for (transport, cause) in left_out.iter().filter(|it| is_named(&it.0)) {
            failure.cause += &format!("; over {transport}: {cause}");
        }
        return Err(failure);
    }
    conclude(runner, default, &left_out, outcome)
}

/// Fails unless the connection really has the transport.
fn connect(runner: &Runner, plan: Plan, transport: Transport) -> Result<(Endpoint, Vec<Client>)> {
    let mut settings = runner.arguments.endpoint.clone();
    settings.transport = transport;
    settings.dpdk.take_if(|_| transport != Transport::Dpdk);
    settings.sctp_address.retain(|_| transport == Transport::Sctp);
    let builder = builder(&settings, runner.arguments.threads);
    // Its warnings are of falling back and of having one path, and the result tells both.
    let endpoint =
        if transport == Transport::Mptcp { builder.open()? } else { options::open(builder)? };
    let clients = runner.connect(&endpoint, plan)?;
    let taken = &clients[0].info().transport;
    match transport {
        _ if [Transport::Auto, taken.transport()].contains(&transport) => Ok((endpoint, clients)),
        Transport::Mptcp => Err(Failure::new(
            "it fell back to plain TCP: the listener needs --transport mptcp, and the network has to pass it",
        )),
        _ => Err(Failure::new(format_args!("the connection went over {taken}"))),
    }
}

fn measure(
    runner: &Runner,
    plan: Plan,
    (endpoint, clients): (Endpoint, Vec<Client>),
    outcome: &mut Outcome,
) -> Result<ConnectionInfo> {
    let report = runner.measure(&endpoint, clients, plan, "");
    if report.totals.messages == 0 && report.errors() == 0 {
        // It was interrupted while it warmed up.
        return Ok(report.info);
    }
    let head = outcome.reports.is_empty().then(|| [report.title(), table::heading(plan.latency)]);
    let lines = head.into_iter().flatten().chain([table::row(&report)]).collect();
    let info = report.info.clone();
    // Otherwise it closes now, so that the next transport has the interface to itself.
    outcome.endpoint = (report.errors() > 0).then_some(endpoint);
    outcome.reports.push(report);
    runner.show(outcome, lines).map(|()| info)
}

fn conclude(
    runner: &Runner,
    default: Option<Transport>,
    left_out: &[(Transport, String)],
    outcome: &mut Outcome,
) -> Result<()> {
    let is_sound = |it: &&Report| it.errors() == 0 && it.totals.messages > 0;
    let mut ranking = Vec::from_iter(
        outcome.reports.iter().filter(is_sound).map(|it| (it.transport(), merit(it))),
    );
    ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
    let reason = |(transport, cause): &(Transport, String)| json!({"transport": transport.to_string(), "reason": cause});
    outcome.json = Some(json!({
        "auto": default.map(|it| it.to_string()),
        "best": ranking.first().map(|best| best.0.to_string()),
        "errors": outcome.errors(),
        "left_out": Value::from_iter(left_out.iter().map(reason)),
        "tests": Value::from_iter(outcome.reports.iter().map(Report::to_json)),
    }));
    let mut lines = table::chart(&outcome.reports, |report| report.transport().to_string());
    lines.push(String::new());
    for report in outcome.reports.iter().filter(|it| !it.info.paths.is_empty()) {
        let paths = report.info.paths.len();
        lines.push(format!(
            "{} had {paths} path{}.",
            report.transport(),
            if paths == 1 { "" } else { "s" }
        ));
    }
    lines.extend((!left_out.is_empty()).then(|| "Left out:".into()));
    lines.extend(left_out.iter().map(|(transport, cause)| format!("  {transport:7} {cause}")));
    lines.extend([String::new(), verdict(&ranking, default)]);
    runner.show(outcome, lines)
}

/// More is better.
fn merit(report: &Report) -> f64 {
    if report.plan.latency { report.latency(0.5).recip() } else { report.messages_per_second() }
}

/// `ranking` has the best first. `default` is what `auto` took.
fn verdict(ranking: &[(Transport, f64)], default: Option<Transport>) -> String {
    let Some(&(best, merit)) = ranking.first() else {
        return "No test ran without an error.".into();
    };
    let lead = match ranking.get(1) {
        None => "the only one measured".into(),
        Some(&(next, its)) if merit / its < CLEAR_LEAD => {
            format!("but {next} is too close to tell apart")
        }
        Some(&(next, its)) => format!("{:.1} times as fast as {next}", merit / its),
    };
    let how = match best {
        _ if default == Some(best) => "It is what auto takes".into(),
        Transport::Dpdk => "Ask for it with --dpdk".into(),
        _ => format!("Ask for it with --transport {best}"),
    };
    format!("Best at this end: {best}, {lead}. {how}.")
}

#[test]
fn the_verdict_claims_only_a_clear_lead() {
    use Transport::{Kernel, Packet};
    assert_eq!(
        verdict(&[(Kernel, 4.0), (Packet, 2.0)], Some(Packet)),
        "Best at this end: kernel, 2.0 times as fast as packet. Ask for it with --transport kernel."
    );
    assert_eq!(
        verdict(&[(Packet, 2.1), (Kernel, 2.0)], Some(Packet)),
        "Best at this end: packet, but kernel is too close to tell apart. It is what auto takes."
    );
}
