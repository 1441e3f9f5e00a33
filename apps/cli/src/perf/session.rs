//! The listener's end of one test.

use std::io::Write;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use placewire::{
    Buffer, Completion, CompletionQueue, Endpoint, Handshake, QueuePair, QueuePairOptions, State,
    StreamListener, Work,
};

use super::memory::Spans;
use super::plan::{Op, Plan, Side};
use super::rdma::RdmaTraffic;
use super::stream::StreamTraffic;
use super::traffic::{Traffic, closed_early};
use super::wire::Reply;
use crate::failure::{Failure, Result};

enum Lanes {
    Rdma(Box<RdmaTraffic>),
    /// With a port of its own, until all streams have come.
    Stream(Box<StreamTraffic>, Option<StreamListener>),
}

pub struct Session {
    pub token: u64,
    pub client: SocketAddr,
    pub plan: Plan,
    pub control: QueuePair,
    /// When the client last showed that it is alive.
    pub heard_at: Instant,
    /// The client has asked its last question, so its closing is no fault.
    pub finished: bool,
    lanes: Lanes,
    joined: usize,
}

impl Session {
    /// Prepares a test. Its control connection completes on `questions`, with `token` for an id.
    pub fn new(
        endpoint: &Endpoint,
        questions: &CompletionQueue,
        (mut local, client): (SocketAddr, SocketAddr),
        token: u64,
        plan: Plan,
    ) -> Result<(Self, Reply)> {
        let (lanes, reply) = if plan.op == Op::Stream {
            local.set_port(0);
            let listener = endpoint.listen_stream(local)?;
            let reply = Reply::Stream { port: listener.address().port() };
            (
                Lanes::Stream(Box::new(StreamTraffic::new(plan, Side::Listener)), Some(listener)),
                reply,
            )
        } else {
            let traffic = RdmaTraffic::new(endpoint, plan, Side::Listener)?;
            let reply = Reply::Rdma { token, spans: traffic.spans() };
            (Lanes::Rdma(Box::new(traffic)), reply)
        };
        let options = QueuePairOptions::new(questions).send_depth(2).receive_depth(1);
        let control = endpoint.protection_domain().queue_pair(options)?;
        control.post_receive(token, Buffer::zeroed(1))?;
        let (heard_at, finished, joined) = (Instant::now(), false, 0);
        Ok((Self { token, client, plan, control, heard_at, finished, lanes, joined }, reply))
    }

    /// The queue pair that a lane is to be accepted on, and the terms.
    pub fn join(&mut self, lane: usize, spans: Spans) -> Result<(&QueuePair, Handshake)> {
        let Lanes::Rdma(traffic) = &mut self.lanes else {
            return Err(Failure::new("the test takes only streams"));
        };
        traffic.set_peer(spans).map_err(Failure::new)?;
        let pair = traffic.pair(lane).filter(|pair| pair.state() == State::Idle);
        let pair = pair.ok_or_else(|| Failure::new("the test has no room for this connection"))?;
        self.joined += 1;
        self.heard_at = Instant::now();
        Ok((pair, traffic.handshake()))
    }

    /// Takes the client's streams, if the listener with this id is this test's.
    pub fn accept_streams(&mut self, id: u64) {
        let Lanes::Stream(traffic, port) = &mut self.lanes else { return };
        while let Some(listener) = port.as_ref().filter(|listener| listener.id() == id) {
            let Some(mut stream) = listener.accept(Duration::ZERO) else { return };
            stream.set_timeout(Duration::ZERO);
            if stream.remote().ip() == self.client.ip() && stream.write_all(&[0]).is_ok() {
                traffic.add_lane(stream);
                self.joined += 1;
            }
            port.take_if(|_| self.joined == self.plan.connections);
        }
    }

    pub fn is_running(&self) -> bool {
        self.joined == self.plan.connections && !self.finished
    }

    /// Answers the batches that have come. Returns whether anything was moved.
    #[inline]
    pub fn step(&mut self, turns: &mut Vec<usize>) -> Result<bool> {
        let traffic = self.traffic();
        turns.clear();
        let moved = traffic.collect(turns)?;
        turns.iter().try_for_each(|&lane| traffic.launch(lane))?;
        Ok(moved)
    }

    /// Answers a question on the control connection.
    pub fn answer(&mut self, completion: Completion) -> Result<()> {
        if completion.result().is_err() {
            return Err(self.control.error().map_or_else(closed_early, Failure::new));
        }
        let Some(question) = completion.into_buffers().last() else { return Ok(()) };
        (self.finished, self.heard_at) = (self.finished || question[0] == 1, Instant::now());
        self.control.post_receive(self.token, question)?;
        drop(self.control.reclaim());
        let answer = Buffer::from(self.wrong_bytes().to_be_bytes().to_vec());
        Ok(self.control.post(Work::send(answer).id(self.token).signalled(false))?)
    }

    pub fn wrong_bytes(&mut self) -> u64 {
        self.traffic().wrong_bytes()
    }

    #[inline]
    fn traffic(&mut self) -> &mut dyn Traffic {
        match &mut self.lanes {
            Lanes::Rdma(traffic) => traffic.as_mut(),
            Lanes::Stream(traffic, _) => traffic.as_mut(),
        }
    }
}
