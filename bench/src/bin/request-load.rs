//! One request and reply service, on placewire's futures or on `tokio::net`, with its load.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use placewire::{Connection, Endpoint, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

#[derive(Parser)]
struct Arguments {
    address: SocketAddr,

    /// Be the server, which answers each request with its bytes in reverse
    #[arg(long)]
    listen: bool,

    /// Use tokio::net in place of placewire
    #[arg(long)]
    sockets: bool,

    #[arg(long, default_value = "auto")]
    transport: Transport,

    /// Each has a connection, and one request at a time
    #[arg(long, default_value_t = 64)]
    tasks: usize,

    #[arg(long, default_value_t = 64)]
    size: usize,

    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
}

/// What the service needs of a connection. Both kinds reuse the message's memory.
trait Messages: Send + 'static {
    fn send(&mut self, message: Vec<u8>) -> impl Future<Output = io::Result<Vec<u8>>> + Send;

    fn receive(&mut self, spare: Vec<u8>) -> impl Future<Output = io::Result<Vec<u8>>> + Send;
}

impl Messages for Connection {
    async fn send(&mut self, message: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(Connection::send(self, message).await?)
    }

    async fn receive(&mut self, spare: Vec<u8>) -> io::Result<Vec<u8>> {
        self.receive_into(spare).await?.ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

/// A length goes before each message. Each takes one system call to send, and one to receive.
struct Socket {
    stream: BufReader<TcpStream>,
    frame: Vec<u8>,
}

impl Socket {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::new(stream), frame: Vec::new() })
    }
}

impl Messages for Socket {
    async fn send(&mut self, message: Vec<u8>) -> io::Result<Vec<u8>> {
        self.frame.clear();
        self.frame.extend((message.len() as u32).to_be_bytes());
        self.frame.extend(&message);
        self.stream.write_all(&self.frame).await.map(|()| message)
    }

    async fn receive(&mut self, mut spare: Vec<u8>) -> io::Result<Vec<u8>> {
        spare.resize(self.stream.read_u32().await? as usize, 0);
        self.stream.read_exact(&mut spare).await.map(|_| spare)
    }
}

async fn serve(mut client: impl Messages) -> io::Result<()> {
    let mut message = Vec::new();
    loop {
        message = client.receive(message).await?;
        message.reverse();
        message = client.send(message).await?;
    }
}

/// Returns how many requests were answered.
async fn ask(mut server: impl Messages, size: usize, is_over: Arc<AtomicBool>) -> io::Result<u64> {
    let (mut message, mut count) = (vec![0; size], 0);
    while !is_over.load(Ordering::Relaxed) {
        message[0] = count as u8;
        message = server.send(message).await?;
        message = server.receive(message).await?;
        if message.len() != size || message[size - 1] != count as u8 {
            return Err(io::Error::other("a reply is wrong"));
        }
        count += 1;
    }
    Ok(count)
}

async fn measure(
    arguments: &Arguments,
    servers: Vec<impl Messages>,
    transport: &str,
) -> io::Result<()> {
    let (is_over, start) = (Arc::new(AtomicBool::new(false)), Instant::now());
    let task = |server| ask(server, arguments.size, Arc::clone(&is_over));
    let tasks = JoinSet::from_iter(servers.into_iter().map(task));
    tokio::time::sleep(Duration::from_secs_f64(arguments.seconds)).await;
    is_over.store(true, Ordering::Relaxed);
    let count = tasks.join_all().await.into_iter().sum::<io::Result<u64>>()?;
    let seconds = start.elapsed().as_secs_f64();
    let rate = count as f64 / seconds;
    let report = serde_json::json!({
        "transport": transport,
        "gbps": rate * arguments.size as f64 * 8e-9,
        "messages_per_second": rate,
        "seconds": seconds,
    });
    println!("{report}");
    Ok(())
}

async fn on_sockets(arguments: &Arguments) -> io::Result<()> {
    if arguments.listen {
        let listener = TcpListener::bind(arguments.address).await?;
        eprintln!("listening on {}", arguments.address);
        loop {
            tokio::spawn(serve(Socket::new(listener.accept().await?.0)?));
        }
    }
    let mut servers = Vec::new();
    for _ in 0..arguments.tasks {
        servers.push(Socket::new(TcpStream::connect(arguments.address).await?)?);
    }
    measure(arguments, servers, "sockets").await
}

async fn on_placewire(arguments: &Arguments) -> io::Result<()> {
    let endpoint = Endpoint::builder().transport(arguments.transport).open()?;
    if arguments.listen {
        let server = endpoint.bind(arguments.address).await?;
        eprintln!("listening on {}", arguments.address);
        loop {
            tokio::spawn(serve(server.accept().await?));
        }
    }
    let mut servers = Vec::new();
    for _ in 0..arguments.tasks {
        servers.push(endpoint.connect(arguments.address).await?);
    }
    let mut transports =
        Vec::from_iter(servers.iter().map(|it| it.info().transport.transport().to_string()));
    transports.dedup();
    measure(arguments, servers, &transports.join(" and ")).await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Arguments::parse();
    if arguments.size == 0 {
        return Err("a request needs at least a byte".into());
    }
    Ok(if arguments.sockets {
        on_sockets(&arguments).await
    } else {
        on_placewire(&arguments).await
    }?)
}
