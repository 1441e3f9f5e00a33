//! Endpoints on lab hosts, and connections between them.

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;

use lab::{Host, PATIENCE};
use placewire::{
    Access, Buffer, Completion, CompletionQueue, ConnectionInfo, Endpoint, EndpointBuilder,
    Listener, MemoryRegion, ProtectionDomain, QueuePair, QueuePairOptions, Span, Transport, Work,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{check, patterned};

/// Settings whose timeouts no busy test machine reaches.
pub fn builder(transport: Transport) -> EndpointBuilder {
    Endpoint::builder().transport(transport).timeout(PATIENCE).receive_wait(PATIENCE)
}

/// An endpoint with its host, in which all its sockets have to be made.
pub struct Side {
    pub host: Host,
    pub endpoint: Endpoint,
    pub domain: ProtectionDomain,
}

impl Side {
    pub fn new(host: &Host, transport: Transport) -> Self {
        Self::with(host, builder(transport))
    }

    pub fn with(host: &Host, builder: EndpointBuilder) -> Self {
        let endpoint = host.run(|| builder.open()).unwrap();
        Self { host: host.clone(), domain: endpoint.protection_domain(), endpoint }
    }

    pub fn listen(&self, address: impl Into<IpAddr>) -> Listener {
        let address = SocketAddr::new(address.into(), 0);
        self.host.run(|| self.endpoint.listen(address)).unwrap()
    }

    /// Registers `buffer` with every right.
    pub fn share(&self, buffer: Buffer) -> MemoryRegion {
        let all = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        self.domain.register(buffer, all).unwrap()
    }

    /// An idle queue pair with a completion queue of its own.
    pub fn end(&self) -> End {
        self.end_on(&self.endpoint.completion_queue(1024).unwrap())
    }

    pub fn end_with(&self, adjust: impl FnOnce(QueuePairOptions) -> QueuePairOptions) -> End {
        let completions = self.endpoint.completion_queue(1024).unwrap();
        let pair = self.domain.queue_pair(adjust(QueuePairOptions::new(&completions))).unwrap();
        End { pair, completions }
    }

    pub fn end_on(&self, completions: &CompletionQueue) -> End {
        End { pair: self.domain.queue_pair(completions).unwrap(), completions: completions.clone() }
    }

    #[track_caller]
    pub fn dial(&self, end: &End, address: SocketAddr) -> ConnectionInfo {
        self.host.run(|| end.connect(address, ())).unwrap()
    }

    /// Connects `near`, which is this side's, to `far` through its side's listener.
    #[track_caller]
    pub fn join(&self, near: &End, listener: &Listener, far: &End) {
        std::thread::scope(|scope| {
            scope.spawn(|| far.accept(listener));
            self.dial(near, listener.address());
        });
    }

    /// This side's end and the server's, of a new connection to one of the server's addresses.
    #[track_caller]
    pub fn connect(&self, server: &Side, address: impl Into<IpAddr>) -> (End, End) {
        let (near, far) = (self.end(), server.end());
        self.join(&near, &server.listen(address), &far);
        (near, far)
    }

    /// Makes `count` connections, a few hundred at a time. Each side's ends share one queue.
    pub fn connect_many(
        &self,
        server: &Side,
        listener: &Listener,
        count: usize,
    ) -> Vec<(End, End)> {
        // Each outgoing connection reserves its port with a socket.
        let most = getrlimit(Resource::Nofile).maximum;
        assert!(most.is_none_or(|most| most > 10_100), "this needs `ulimit -Hn` above 10,100");
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();

        let queues = [self, server].map(|side| side.endpoint.completion_queue(16).unwrap());
        let ends = |_| (self.end_on(&queues[0]), server.end_on(&queues[1]));
        let connections = Vec::from_iter((0..count).map(ends));
        for batch in connections.chunks(250) {
            let start = |(near, _): &(End, End)| near.start_connect(listener.address(), ());
            self.host.run(|| {
                batch.iter().try_for_each(start).unwrap();
                batch.iter().for_each(|(_, far)| far.accept(listener));
                batch.iter().for_each(|(near, _)| drop(near.wait_connected().unwrap()));
            });
        }
        connections
    }
}

pub struct End {
    pair: QueuePair,
    pub completions: CompletionQueue,
}

impl End {
    #[track_caller]
    pub fn accept(&self, listener: &Listener) {
        listener.wait(PATIENCE).expect("a request").accept(self, ()).unwrap();
    }

    pub fn transport(&self) -> Transport {
        self.info().expect("a connection").transport.transport()
    }

    /// The next completion, which has to be a success.
    #[track_caller]
    pub fn next(&self) -> Completion {
        let completion = self.completions.wait(3 * PATIENCE).expect("a completion");
        completion.result().unwrap();
        completion
    }

    /// The one buffer of the next completion.
    #[track_caller]
    pub fn next_buffer(&self) -> Buffer {
        self.next().into_buffers().next().expect("a buffer")
    }

    /// Posts `work`, and waits for its success.
    #[track_caller]
    pub fn run(&self, work: Work) -> Completion {
        self.post(work).unwrap();
        self.next()
    }

    /// Posts `work`, and waits for its one buffer.
    #[track_caller]
    pub fn run_for_buffer(&self, work: Work) -> Buffer {
        self.post(work).unwrap();
        self.next_buffer()
    }

    /// Fills `remote` with the pattern from `start` on, reads it back and checks it.
    #[track_caller]
    pub fn write_and_read_back(&self, remote: Span, start: usize) {
        let len = remote.len as usize;
        self.run(Work::write(patterned(start, len), remote));
        check(start, &self.run_for_buffer(Work::read(Buffer::zeroed(len), remote)));
    }

    /// Waits for an orderly close.
    #[track_caller]
    pub fn closed(&self) {
        self.wait_closed(PATIENCE).expect("the close").unwrap();
    }
}

impl Deref for End {
    type Target = QueuePair;

    fn deref(&self) -> &QueuePair {
        &self.pair
    }
}
