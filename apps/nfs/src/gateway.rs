//! The loop that serves all clients from one thread.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt::Arguments;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use placewire::{
    CompletionQueue, ConnectionRequest, Endpoint, Event, EventQueue, Listener, Notify,
};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::client::{self, Client, Failure};
use crate::limits::{MAX_CLIENTS, MAX_CLIENTS_PER_HOST};
use crate::monitor::Monitor;
use crate::server::{Connecting, Origin, Role, Server};
use crate::shared::Shared;
use crate::timing::STOP_CHECK;

/// The completions, and the events, that one round takes.
const BATCH: usize = 256;

type Report<'a> = &'a mut dyn FnMut(Arguments<'_>);

/// The command that mounts the server's NFS 4 root on `/mnt` through a gateway at `address`.
pub fn mount_command(address: SocketAddr) -> String {
    let (netid, host) = match address.ip().to_canonical() {
        ip if ip.is_ipv4() => ("rdma", ip.to_string()),
        ip => ("rdma6", format!("[{ip}]")),
    };
    format!("mount -t nfs -o proto={netid},port={} '{host}:/' /mnt", address.port())
}

/// Takes NFS clients over RDMA, and relays each to one NFS server over TCP.
pub struct Gateway {
    endpoint: Endpoint,
    listener: Listener,
    events: EventQueue,
    completions: CompletionQueue,
    /// Clients are accepted only once the server has taken their connection.
    connecting: Vec<(ConnectionRequest, Connecting)>,
    /// By the id of the queue pair.
    clients: HashMap<u64, Client>,
    /// Each is opened for its first call, and stays while its origin has a client.
    shared: HashMap<Origin, Shared>,
    monitor: Monitor,
    /// Dropped last, since the connections' resets need its translation to reach the server.
    server: Server,
}

impl Gateway {
    /// Listens on `listen`. It takes the endpoint's event queue, and needs its background thread.
    ///
    /// # Errors
    ///
    /// Those of [`Endpoint::event_queue`] and [`Endpoint::listen`].
    pub fn new(endpoint: &Endpoint, listen: SocketAddr, server: Server) -> placewire::Result<Self> {
        Ok(Self {
            endpoint: endpoint.clone(),
            events: endpoint.event_queue()?,
            // Twice what the clients can fill, since those that have just left have some too.
            completions: endpoint.completion_queue(2 * MAX_CLIENTS * client::COMPLETIONS)?,
            listener: endpoint.listen(listen)?,
            connecting: Vec::new(),
            clients: HashMap::new(),
            shared: HashMap::new(),
            monitor: Monitor::default(),
            server,
        })
    }

    /// Tells the address and the transport.
    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Tells of the clients and their calls while the gateway runs.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Serves until `stop` says so. `report` gets a line when a client comes, fails or leaves.
    ///
    /// # Errors
    ///
    /// If the kernel cannot wait for the sockets. A client's or the server's fault is no error.
    pub fn run(
        mut self,
        stop: impl Fn() -> bool,
        mut report: impl FnMut(Arguments<'_>),
    ) -> io::Result<()> {
        let mut batch = Vec::new();
        while !stop() {
            let mut busy = self.endpoint.progress();
            self.completions.poll_many(&mut batch, BATCH);
            for completion in batch.drain(..) {
                if let Some(client) = self.clients.get_mut(&completion.queue_pair())
                    && let Err(failure) = client.complete(completion)
                {
                    end(client, &failure, &mut report);
                }
                busy = true;
            }
            busy |= self.advance_clients(&mut report);
            self.take_events(&mut report);
            self.pass_on_shared_calls(&mut report);
            busy |= self.advance_shared(&mut report);
            let idle = !busy && self.completions.arm(Notify::Next) && self.events.arm();
            self.watch_sockets(if idle { STOP_CHECK } else { Duration::ZERO }, &mut report)?;
        }
        Ok(())
    }

    fn advance_clients(&mut self, report: Report) -> bool {
        let mut busy = false;
        for client in self.clients.values_mut() {
            match client.advance() {
                Ok(more) => busy |= more,
                Err(failure) => end(client, &failure, report),
            }
            if let Some(refusal) = client.take_refusal() {
                let (address, xid, why) = (client.address, refusal.xid, refusal.why.0);
                report(format_args!("{address}: refused call {xid:#x}: {why}"));
            }
        }
        busy
    }

    fn pass_on_shared_calls(&mut self, report: Report) {
        for (&id, client) in &mut self.clients {
            if client.shared_calls().is_empty() {
                continue;
            }
            let shared = match self.shared.entry(client.origin) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    match self.server.start_connect(client.origin, Role::Shared) {
                        Ok(connecting) => entry.insert(Shared::new(connecting)),
                        Err(error) => {
                            end(client, &Failure::Server(error), report);
                            continue;
                        }
                    }
                }
            };
            shared.take_calls(id, client.shared_calls());
        }
    }

    fn advance_shared(&mut self, report: Report) -> bool {
        let (mut busy, mut failed) = (false, Vec::new());
        for (&origin, shared) in &mut self.shared {
            let outcome = shared.advance(|id, reply| {
                if let Some(client) = self.clients.get_mut(&id).filter(|client| client.is_open())
                    && let Err(failure) = client.take_shared_reply(reply)
                {
                    end(client, &failure, report);
                }
            });
            busy |= outcome.unwrap_or_else(|error| {
                failed.push((origin, error));
                true
            });
        }
        failed.into_iter().for_each(|(origin, error)| self.end_shared(origin, error, report));
        busy
    }

    /// The clients that wait for it are disconnected, which makes them repeat their calls.
    fn end_shared(&mut self, origin: Origin, error: io::Error, report: Report) {
        let (Some(shared), failure) = (self.shared.remove(&origin), Failure::Server(error)) else {
            return;
        };
        for id in shared.callers() {
            if let Some(client) = self.clients.get_mut(&id).filter(|client| client.is_open()) {
                end(client, &failure, report);
            }
        }
    }

    fn remove_client(&mut self, id: u64, report: Report) {
        let Some(client) = self.clients.remove(&id) else { return };
        self.monitor.note_departed(id);
        if self.clients.values().all(|other| other.origin != client.origin) {
            self.shared.remove(&client.origin);
        } else if let Some(shared) = self.shared.get_mut(&client.origin) {
            shared.forget(id);
        }
        match client.queue_pair.error() {
            _ if !client.is_open() => {}
            Some(error) => report(format_args!("{}: lost: {error}", client.address)),
            None => report(format_args!("{}: left", client.address)),
        }
    }

    fn take_events(&mut self, report: Report) {
        for _ in 0..BATCH {
            match self.events.poll() {
                Some(Event::Incoming(_)) => self.take_requests(report),
                Some(Event::Closed(id)) => self.remove_client(id, report),
                Some(_) => {}
                None => break,
            }
        }
    }

    fn take_requests(&mut self, report: Report) {
        if let Some(error) = self.listener.take_failure() {
            report(format_args!("{error}"));
        }
        while let Some(request) = self.listener.poll() {
            let address = request.info().remote;
            if self.connecting.len() + self.clients.len() >= MAX_CLIENTS {
                self.note_rejected(
                    address,
                    format_args!("there are {MAX_CLIENTS} clients"),
                    report,
                );
                continue;
            }
            if self.connections_of(address.ip()) >= MAX_CLIENTS_PER_HOST {
                let limit = MAX_CLIENTS_PER_HOST;
                self.note_rejected(
                    address,
                    format_args!("its address has {limit} connections"),
                    report,
                );
                continue;
            }
            match self.server.start_connect(Origin::of(request.info()), Role::Own) {
                Ok(connecting) => self.connecting.push((request, connecting)),
                Err(error) => self.report_unreachable(address, &error, report),
            }
        }
    }

    fn connections_of(&self, host: IpAddr) -> usize {
        let connecting = self.connecting.iter().map(|(request, _)| request.info().remote);
        let all = connecting.chain(self.clients.values().map(|client| client.address));
        all.filter(|address| address.ip() == host).count()
    }

    /// Sleeps for up to `timeout`, until a socket or an armed queue is ready.
    fn watch_sockets(&mut self, timeout: Duration, report: Report) -> io::Result<()> {
        let (ids, mut watched): (Vec<u64>, Vec<_>) =
            self.clients.iter().filter_map(|(&id, client)| Some((id, client.interest()?))).unzip();
        let (origins, shared): (Vec<Origin>, Vec<_>) =
            self.shared.iter().filter_map(|(&origin, one)| Some((origin, one.interest()?))).unzip();
        watched.extend(shared);
        watched.extend(
            self.connecting.iter().map(|(_, connecting)| PollFd::new(connecting, PollFlags::OUT)),
        );
        watched.push(PollFd::new(&self.completions, PollFlags::IN));
        watched.push(PollFd::new(&self.events, PollFlags::IN));
        match rustix::event::poll(&mut watched, timeout.try_into().ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready: Vec<_> = watched.iter().map(PollFd::revents).collect();
        let (of_clients, rest) = ready.split_at(ids.len());
        let (of_shared, of_connecting) = rest.split_at(origins.len());
        for (&id, &flags) in ids.iter().zip(of_clients) {
            self.clients.entry(id).and_modify(|client| client.note_ready(flags));
        }
        for (&origin, &flags) in origins.iter().zip(of_shared) {
            if let Some(shared) = self.shared.get_mut(&origin)
                && let Err(error) = shared.note_ready(flags, &mut self.server)
            {
                self.end_shared(origin, error, report);
            }
        }
        for index in
            (0..self.connecting.len()).rev().filter(|&index| !of_connecting[index].is_empty())
        {
            let (request, connecting) = self.connecting.swap_remove(index);
            self.admit(request, connecting, report);
        }
        Ok(())
    }

    fn admit(&mut self, request: ConnectionRequest, connecting: Connecting, report: Report) {
        let (address, transport) = (request.info().remote, request.info().transport.clone());
        let upstream = match self.server.establish(connecting) {
            Ok(upstream) => upstream,
            Err(error) => return self.report_unreachable(address, &error, report),
        };
        match Client::accept(request, upstream, &self.endpoint, &self.completions) {
            Ok(client) => {
                report(format_args!("{address}: connected over {transport}"));
                self.monitor.note_accepted(client.queue_pair.id(), address, client.counts());
                self.clients.insert(client.queue_pair.id(), client);
            }
            Err(error) => self.note_rejected(address, format_args!("{error}"), report),
        }
    }

    fn report_unreachable(&self, client: SocketAddr, error: &io::Error, report: Report) {
        let server = self.server.address;
        self.note_rejected(
            client,
            format_args!("cannot reach the NFS server {server}: {error}"),
            report,
        );
    }

    fn note_rejected(&self, client: SocketAddr, cause: Arguments<'_>, report: Report) {
        self.monitor.note_rejected();
        report(format_args!("{client}: rejected: {cause}"));
    }
}

fn end(client: &mut Client, failure: &Failure, report: Report) {
    report(format_args!("{}: disconnected: {failure}", client.address));
    client.close();
}
