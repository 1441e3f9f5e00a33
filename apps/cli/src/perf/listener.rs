//! The listener: one thread that serves all tests. It spins while one runs, and sleeps otherwise.

use std::fmt;
use std::time::{Duration, Instant};

use placewire::limits::MAX_COMPLETIONS;
use placewire::{
    CompletionQueue, ConnectionInfo, ConnectionRequest, Endpoint, Event, EventQueue, Handshake,
    Listener, QueuePair,
};

use super::plan::{Side, memory_limit, unpredictable};
use super::session::Session;
use super::traffic::{Spin, Spinner};
use super::wire::Request;
use crate::failure::{Failure, Result};
use crate::stop::Stop;
use crate::timing::{CONTROL_CHECK, LISTENER_SLEEP, LONGEST_SPIN, SETUP_GRACE, STOP_CHECK};

struct Server<'a> {
    endpoint: &'a Endpoint,
    listener: &'a Listener,
    events: EventQueue,
    questions: CompletionQueue,
    sessions: Vec<Session>,
    memory_limit: usize,
    idle_timeout: Duration,
    /// When there was last a reason to spin.
    active_at: Instant,
    log: fn(fmt::Arguments<'_>),
}

/// Serves tests until `stop`, and gives `log` a line for each that ends or is turned away.
pub fn serve(
    endpoint: &Endpoint,
    listener: &Listener,
    timeout: Duration,
    stop: &Stop,
    log: fn(fmt::Arguments<'_>),
) -> Result<()> {
    let mut server = Server {
        endpoint,
        listener,
        events: endpoint.event_queue()?,
        questions: endpoint.completion_queue(MAX_COMPLETIONS)?,
        sessions: Vec::new(),
        memory_limit: memory_limit() / endpoint.engines().len(),
        idle_timeout: timeout + SETUP_GRACE,
        active_at: Instant::now(),
        log,
    };
    let mut turns = Vec::new();
    while !stop.is_requested() {
        let is_running = server.sessions.iter().any(Session::is_running);
        let sleep = if server.sessions.is_empty() {
            STOP_CHECK
        } else if is_running && server.active_at.elapsed() < LONGEST_SPIN {
            Duration::ZERO
        } else {
            LISTENER_SLEEP
        };
        server.serve_control(sleep);
        if is_running {
            server.spin(&mut turns);
        }
    }
    Ok(())
}

impl Server<'_> {
    /// Drives the running tests until the control connections are due.
    fn spin(&mut self, turns: &mut Vec<usize>) {
        let (until, mut spinner) = (Instant::now() + CONTROL_CHECK, Spinner::default());
        loop {
            let mut moved = false;
            for index in 0..self.sessions.len() {
                let session = &mut self.sessions[index];
                match session.is_running().then(|| session.step(turns)) {
                    None => {}
                    Some(Ok(more)) => moved |= more,
                    Some(Err(failure)) => return self.end(index, &failure),
                }
            }
            match spinner.after_poll(self.endpoint, moved) {
                Spin::Again => {}
                Spin::Moved => {
                    self.active_at = Instant::now();
                    if self.active_at >= until {
                        return;
                    }
                }
                Spin::Yielded => return,
            }
        }
    }

    fn serve_control(&mut self, sleep: Duration) {
        let mut event = if sleep.is_zero() { self.events.poll() } else { self.events.wait(sleep) };
        while let Some(found) = event {
            if let Event::Incoming(id) = found {
                self.take_incoming(id);
            }
            event = self.events.poll();
        }
        for _ in 0..self.sessions.len() {
            let Some(question) = self.questions.poll() else { break };
            if let Some(index) = self.sessions.iter().position(|it| it.token == question.id())
                && let Err(failure) = self.sessions[index].answer(question)
            {
                self.end(index, &failure);
            }
        }
        let now = Instant::now();
        if let Some(index) =
            self.sessions.iter().position(|it| now > it.heard_at + self.idle_timeout)
        {
            self.end(index, &Failure::new("the client has stopped answering"));
        }
    }

    fn take_incoming(&mut self, id: u64) {
        self.active_at = Instant::now();
        if id != self.listener.id() {
            return self.sessions.iter_mut().for_each(|session| session.accept_streams(id));
        }
        while let Some(request) = self.listener.poll() {
            self.admit(request);
        }
        if let Some(failure) = self.listener.take_failure() {
            (self.log)(format_args!("{failure}"));
        }
    }

    fn admit(&mut self, request: ConnectionRequest) {
        let (client, log) = (request.info().remote, self.log);
        // An answer fails only if the client has gone, and then its test ends by itself.
        let _ = match self.place(request.info()) {
            Ok((pair, handshake)) => request.accept(pair, handshake),
            Err(reason) => {
                log(format_args!("{client}: rejected: {reason}"));
                request.reject(reason.to_string().into_bytes())
            }
        };
    }

    /// Finds the queue pair for a new connection, or the reason to reject it.
    fn place(&mut self, info: &ConnectionInfo) -> Result<(&QueuePair, Handshake)> {
        match Request::parse(&info.private_data) {
            None => {
                Err(Failure::new("this port serves only `placewire perf`, of the same version"))
            }
            Some(Request::Join { token, lane, spans }) => {
                let session = self.sessions.iter_mut().find(|session| session.token == token);
                session.ok_or_else(|| Failure::new("the test has ended"))?.join(lane, spans)
            }
            Some(Request::Open(plan)) => {
                plan.check().map_err(Failure::new)?;
                let used: usize =
                    self.sessions.iter().map(|it| it.plan.memory(Side::Listener)).sum();
                let limit = self.memory_limit;
                plan.check_memory(Side::Listener, limit - used, limit).map_err(Failure::new)?;
                let ends = (self.listener.address(), info.remote);
                let (session, reply) =
                    Session::new(self.endpoint, &self.questions, ends, unpredictable(), plan)?;
                Ok((&self.sessions.push_mut(session).control, reply.to_bytes().into()))
            }
        }
    }

    fn end(&mut self, index: usize, cause: &Failure) {
        let mut session = self.sessions.swap_remove(index);
        let (client, op, wrong_bytes) =
            (session.client, session.plan.op.name(), session.wrong_bytes());
        match (session.finished, wrong_bytes) {
            (true, 0) => (self.log)(format_args!("{client}: {op} test done")),
            (true, _) => (self.log)(format_args!("{client}: {op} test: {wrong_bytes} wrong bytes")),
            (false, _) => (self.log)(format_args!("{client}: {op} test ended early: {cause}")),
        }
    }
}
