//! The end that echoes pings, for all clients from one thread.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use placewire::limits::MAX_COMPLETIONS;
use placewire::{
    Buffer, Completion, CompletionQueue, ConnectionRequest, Endpoint, Listener, Operation,
    QueuePair, QueuePairOptions, Work,
};

use super::wire::{MAX_SIZE, MESSAGE_LEN, advertised, handshake};
use crate::failure::{Failure, Result};
use crate::listening::note_failure;
use crate::output::note;
use crate::stop::Stop;
use crate::timing::{LISTENER_SLEEP, STOP_CHECK};

/// Each holds at most one ping.
pub const MAX_CLIENTS: usize = 10_000;

enum Stage {
    AwaitingSource,
    Reading,
    AwaitingSink(Buffer),
    Writing,
}

struct Client {
    pair: QueuePair,
    address: SocketAddr,
    stage: Stage,
    pings: u64,
}

pub fn serve(endpoint: &Endpoint, listener: &Listener, stop: &Stop) -> Result<()> {
    let completions = endpoint.completion_queue(MAX_COMPLETIONS)?;
    let mut clients = HashMap::new();
    while !stop.is_requested() {
        let mut timeout = if clients.is_empty() { STOP_CHECK } else { Duration::ZERO };
        while let Some(request) = listener.wait(std::mem::take(&mut timeout)) {
            let address = request.info().remote;
            match Client::accept(endpoint, &completions, request) {
                Ok(client) => drop(clients.insert(client.pair.id(), client)),
                Err(failure) => note(format_args!("{address}: {failure}")),
            }
        }
        note_failure(listener);
        let until = Instant::now() + LISTENER_SLEEP;
        while let Some(left) = until.checked_duration_since(Instant::now())
            && !clients.is_empty()
            && let Some(completion) = completions.wait(left)
        {
            let id = completion.queue_pair();
            if clients.get_mut(&id).is_some_and(|client| !client.on_completion(completion)) {
                clients.remove(&id);
            }
        }
    }
    Ok(())
}

impl Client {
    fn accept(
        endpoint: &Endpoint,
        completions: &CompletionQueue,
        request: ConnectionRequest,
    ) -> Result<Self> {
        let address = request.info().remote;
        if !request.info().private_data.is_empty() {
            const REASON: &str = "this port serves only `placewire ping` and rping";
            request.reject(REASON.as_bytes())?;
            return Err(Failure::new(format_args!("rejected: {REASON}")));
        }
        let options = QueuePairOptions::new(completions).send_depth(4).receive_depth(1);
        let pair = endpoint.protection_domain().queue_pair(options)?;
        pair.post_receive(0, Buffer::zeroed(MESSAGE_LEN))?;
        request.accept(&pair, handshake())?;
        Ok(Self { pair, address, stage: Stage::AwaitingSource, pings: 0 })
    }

    /// Takes the next step. False, after a line that says why, if the client is done with.
    fn on_completion(&mut self, completion: Completion) -> bool {
        let failure = if completion.result().is_err() {
            self.pair.error().map(Failure::new)
        } else {
            let Err(failure) = self.advance(completion) else { return true };
            Some(failure)
        };
        let (address, pings) = (self.address, self.pings);
        let count = format!("{pings} ping{}", if pings == 1 { "" } else { "s" });
        match failure {
            None => note(format_args!("{address}: closed after {count}")),
            Some(failure) => note(format_args!("{address}: dropped after {count}: {failure}")),
        }
        false
    }

    fn advance(&mut self, completion: Completion) -> Result<()> {
        let not_rping = || Failure::new("the client does not keep to the rping protocol");
        let (operation, len) = (completion.operation(), completion.byte_len());
        let buffer = completion.into_buffers().last().ok_or_else(not_rping)?;
        match (operation, std::mem::replace(&mut self.stage, Stage::AwaitingSource)) {
            (Operation::Receive, Stage::AwaitingSource) => {
                let source = advertised(&buffer[..len]).ok_or_else(not_rping)?;
                if source.len > MAX_SIZE as u64 {
                    let len = source.len;
                    let cause =
                        format_args!("a ping of {len} bytes passes the limit of {MAX_SIZE}");
                    return Err(Failure::new(cause));
                }
                self.pair.post_receive(0, buffer)?;
                self.pair.post(Work::read(Buffer::zeroed(source.len as usize), source))?;
                self.stage = Stage::Reading;
            }
            (Operation::Read, Stage::Reading) => {
                self.stage = Stage::AwaitingSink(buffer);
                self.go_ahead()?;
            }
            (Operation::Receive, Stage::AwaitingSink(ping)) => {
                let sink = advertised(&buffer[..len]).ok_or_else(not_rping)?;
                self.pair.post_receive(0, buffer)?;
                self.pair.post(Work::write(ping, sink))?;
                self.stage = Stage::Writing;
            }
            (Operation::Write, Stage::Writing) => {
                self.pings += 1;
                self.go_ahead()?;
            }
            _ => return Err(not_rping()),
        }
        Ok(())
    }

    fn go_ahead(&self) -> Result<()> {
        Ok(self.pair.post(Work::send(Buffer::zeroed(MESSAGE_LEN)).signalled(false))?)
    }
}
