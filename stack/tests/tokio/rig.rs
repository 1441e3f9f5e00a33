//! Two ends, and a wait that cannot hang.

use std::time::Duration;

use placewire::{Connection, Endpoint, EndpointBuilder, Server, Transport};

pub const PATIENCE: Duration = Duration::from_secs(30);
pub const MIB: usize = 1 << 20;
pub const TRANSPORTS: [Transport; 2] = [Transport::Kernel, Transport::Shm];

/// Fails at a lost wake-up, where `timeout` would poll once more and hide it.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        () = tokio::time::sleep(PATIENCE) => panic!("the future was never woken"),
        output = future => output,
    }
}

pub fn builder(transport: Transport) -> EndpointBuilder {
    Endpoint::builder().transport(transport).timeout(2 * PATIENCE)
}

pub struct Ends {
    pub endpoint: Endpoint,
    pub server: Server,
}

impl Ends {
    pub async fn new(builder: EndpointBuilder) -> Self {
        let server = builder.clone().open().unwrap().bind("127.0.0.1:0").await.unwrap();
        Self { endpoint: builder.open().unwrap(), server }
    }

    pub async fn connect(&self) -> (Connection, Connection) {
        let near = self.endpoint.connect(self.server.address());
        soon(async { tokio::try_join!(near, self.server.accept()) }).await.unwrap()
    }
}

pub async fn connected(transport: Transport) -> (Connection, Connection) {
    let (near, far) = Ends::new(builder(transport)).await.connect().await;
    assert_eq!(near.info().transport.transport(), transport);
    (near, far)
}

pub async fn next(connection: &Connection) -> Vec<u8> {
    soon(connection.receive()).await.unwrap().expect("a message").into()
}

/// Bytes that differ with `seed`, and from place to place.
pub fn patterned(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|at| ((at + seed) % 251 + at / 65_521) as u8).collect()
}
