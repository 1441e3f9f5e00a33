//! The client: connects the lanes, keeps them full, and times them.

use std::collections::VecDeque;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use placewire::{ConnectionInfo, Endpoint};

use super::control::Control;
use super::meter::Meter;
use super::plan::{Op, Plan, Side, memory_limit};
use super::rdma::RdmaTraffic;
use super::report::{Report, Totals, link_gbps};
use super::stream::StreamTraffic;
use super::traffic::{Spin, Spinner, Traffic};
use super::wire::{Reply, Request};
use crate::failure::{Failure, Result, with_reason};
use crate::stop::Stop;
use crate::timing::{DRAIN_TIMEOUT, LONGEST_WARM_UP};

/// Filling thousands of lanes with no poll in between would leave their ACKs unread for too long.
const LAUNCHES_PER_POLL: usize = 16;

/// How many lanes may be connecting at once.
const CONNECTING: usize = 64;

/// A test that is connected, and ready to run.
pub struct Client {
    endpoint: Endpoint,
    plan: Plan,
    control: Control,
    traffic: Box<dyn Traffic>,
    warm_up: Option<Result<()>>,
    pub(super) meter: Arc<Meter>,
}

impl Client {
    pub fn connect(
        endpoint: &Endpoint,
        addresses: &[SocketAddr],
        plan: Plan,
        timeout: Duration,
    ) -> Result<Self> {
        let (mut control, reply) = Control::open(endpoint, addresses, plan, timeout)?;
        let address = control.info.remote;
        let limit = memory_limit() / endpoint.engines().len();
        plan.check_memory(Side::Client, limit, limit).map_err(Failure::new)?;
        let traffic: Box<dyn Traffic> = match (reply, plan.op) {
            (Reply::Stream { port }, Op::Stream) => {
                Box::new(connect_streams(endpoint, &mut control, plan, port, timeout)?)
            }
            (Reply::Rdma { token, spans }, Op::Write | Op::Read | Op::Send | Op::Atomic) => {
                let mut traffic = RdmaTraffic::new(endpoint, plan, Side::Client)?;
                traffic.set_peer(spans).map_err(Failure::new)?;
                connect_pairs(&traffic, &mut control, token)?;
                Box::new(traffic)
            }
            _ => return Err(Failure::new(format_args!("{address} offered another test"))),
        };
        let (endpoint, meter) = (endpoint.clone(), Arc::default());
        Ok(Self { endpoint, plan, control, traffic, warm_up: None, meter })
    }

    /// What the control connection negotiated, as the lanes did.
    pub fn info(&self) -> &ConnectionInfo {
        &self.control.info
    }

    /// Touches all memory and all connections, unless that has been done.
    pub fn warm_up(&mut self, duration: Duration, stop: &Stop) {
        if self.warm_up.is_none() {
            let every_slot = self.plan.active_lanes() * self.plan.window();
            let duration = (duration / 10).min(LONGEST_WARM_UP);
            self.warm_up = Some(self.phase(duration, every_slot, stop, &mut Totals::new()));
        }
    }

    /// Warms up, and then measures for `duration` or until `stop`.
    pub fn measure(mut self, duration: Duration, stop: &Stop) -> Report {
        let (mut totals, in_flight) = (Totals::new(), self.plan.batches_in_flight());
        self.warm_up(duration, stop);
        self.meter.start();
        let outcome = (self.warm_up.take().unwrap_or(Ok(())))
            .and_then(|()| self.phase(duration, in_flight, stop, &mut totals))
            .and_then(|()| self.control.finish());
        let (wrong_there, failures) = match outcome {
            Ok(wrong_bytes) => (wrong_bytes, 0),
            Err(_) => (0, self.traffic.failures().max(1)),
        };
        self.control.info.paths = self.control.paths();
        Report {
            plan: self.plan,
            threads: 1,
            info: self.control.info.clone(),
            link_gbps: link_gbps(&self.control.info),
            totals,
            wrong_bytes: self.traffic.wrong_bytes().saturating_add(wrong_there),
            failures,
            failure: outcome.err(),
        }
    }

    /// Starts and ends with nothing in flight, so that all it counts has arrived within its time.
    /// It launches at least `owed` batches, however long they take.
    fn phase(
        &mut self,
        duration: Duration,
        mut owed: usize,
        stop: &Stop,
        totals: &mut Totals,
    ) -> Result<()> {
        let Self { endpoint, plan, control, traffic, meter, .. } = self;
        let (lanes, batch, most) = (plan.active_lanes(), plan.batch(), plan.batches_in_flight());
        // A lane is in here once for each batch that it has room for.
        let mut ready: VecDeque<usize> = (0..lanes).cycle().take(lanes * plan.window()).collect();
        let (mut turns, mut spinner) = (Vec::with_capacity(most), Spinner::default());
        let (start, mut in_flight, mut has_time) = (Instant::now(), 0, !stop.is_requested());
        let (mut launched_at, mut stopped_at) = (start, None);
        if !has_time {
            owed = 0;
        }
        control.heard(start);
        while has_time || owed > 0 || in_flight > 0 {
            let wanted = if has_time { LAUNCHES_PER_POLL } else { owed.min(LAUNCHES_PER_POLL) };
            let count = wanted.min(most - in_flight);
            ready.drain(..count).try_for_each(|lane| traffic.launch(lane))?;
            (in_flight, owed) = (in_flight + count, owed.saturating_sub(count));
            let moved = traffic.collect(&mut turns)?;
            if let Spin::Again = spinner.after_poll(endpoint, moved) {
                continue;
            }
            let now = Instant::now();
            has_time = now - start < duration;
            if stop.is_requested() {
                (has_time, owed) = (false, 0);
                if now - *stopped_at.get_or_insert(now) > DRAIN_TIMEOUT {
                    return Err(Failure::new("interrupted with messages still in flight"));
                }
            }
            if !turns.is_empty() {
                let unasked = || Failure::new("the peer answered a message that was never sent");
                in_flight = in_flight.checked_sub(turns.len()).ok_or_else(unasked)?;
                (totals.messages, totals.elapsed) =
                    (totals.messages + (batch * turns.len()) as u64, now - start);
                meter.set(totals.messages);
                control.heard(now);
            }
            control.keep_alive(now)?;
            if plan.latency && !turns.is_empty() {
                totals.round_trips.saturating_record((now - launched_at).as_nanos() as u64);
                launched_at = Instant::now();
            }
            ready.extend(turns.drain(..));
        }
        Ok(())
    }
}

fn connect_pairs(traffic: &RdmaTraffic, control: &mut Control, token: u64) -> Result<()> {
    let (address, spans) = (control.info.remote, traffic.spans());
    let mut starting = traffic.pairs().enumerate().map(|(lane, pair)| {
        let request = Request::Join { token, lane, spans }.to_bytes();
        pair.start_connect(address, traffic.handshake().private_data(request))
    });
    starting.by_ref().take(CONNECTING).collect::<Result<(), _>>()?;
    for pair in traffic.pairs() {
        pair.wait_connected().map_err(with_reason)?;
        starting.next().transpose()?;
        let now = Instant::now();
        control.heard(now);
        control.keep_alive(now)?;
    }
    Ok(())
}

/// The listener starts each stream with a byte, so both ends number them alike.
fn connect_streams(
    endpoint: &Endpoint,
    control: &mut Control,
    plan: Plan,
    port: u16,
    timeout: Duration,
) -> Result<StreamTraffic> {
    let (mut traffic, mut address) = (StreamTraffic::new(plan, Side::Client), control.info.remote);
    address.set_port(port);
    for _ in 0..plan.connections {
        let mut stream = endpoint.connect_stream(address)?;
        stream.set_timeout(timeout);
        stream.read_exact(&mut [0]).map_err(|error| {
            Failure::new(format_args!("{address} did not take the stream: {error}"))
        })?;
        // Where the control connection has shared memory, a stream has not.
        control.info.transport = stream.transport().clone();
        traffic.add_lane(stream);
        let now = Instant::now();
        control.heard(now);
        control.keep_alive(now)?;
    }
    Ok(traffic)
}
