//! Copies a file by RDMA Read. The server maps it, and takes no part in the transfer. Whoever can
//! connect can read it.
//!
//! ```sh
//! cargo run --example copy serve 127.0.0.1 README.md
//! cargo run --example copy fetch 127.0.0.1 /tmp/README.copy
//! ```
#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressStyle};
use placewire::{Access, Connection, MappedFile, Server, Span, resolve};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const PORT: u16 = 7471;
const CHUNK: u64 = 1 << 20;
const READS_IN_FLIGHT: usize = 8;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address, path] => serve(address, path).await,
        ["fetch", address, path] => fetch(address, path).await,
        _ => Err("usage: copy serve ADDR FILE, or copy fetch ADDR FILE".into()),
    }
}

/// Serves one client.
async fn serve(address: &str, path: &str) -> Result<()> {
    let file = MappedFile::open(path)?;
    let server = Server::bind(resolve(address, PORT)?).await?;
    eprintln!("listening on {} over {}", server.address(), server.transport());

    let client = server.accept().await?;
    let region = client.register_file(&file, Access::REMOTE_READ)?;
    client.send(region.span().to_bytes()).await?;
    Ok(client.closed().await?)
}

/// A host name stays one, so that all its addresses are tried.
fn with_port(address: &str) -> Result<String> {
    Ok(match address.matches(':').count() {
        0 => format!("{address}:{PORT}"),
        1 => address.into(),
        _ => resolve(address, PORT)?.to_string(),
    })
}

async fn fetch(address: &str, path: &str) -> Result<()> {
    let server = Arc::new(Connection::connect(with_port(address)?).await?);
    let remote = Span::from_bytes(&server.receive().await?.ok_or("the server has left")?)?;
    let mut file = File::create(path)?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let bar = ProgressBar::new(remote.len).with_style(style);

    let mut reads = (0..remote.len).step_by(CHUNK as usize).map(|start| {
        let (server, chunk) =
            (Arc::clone(&server), remote.slice(start, CHUNK.min(remote.len - start)));
        tokio::spawn(async move { server.read(chunk).await })
    });
    let mut in_flight = VecDeque::from_iter(reads.by_ref().take(READS_IN_FLIGHT));
    while let Some(read) = in_flight.pop_front() {
        let bytes = read.await??;
        in_flight.extend(reads.next());
        file.write_all(&bytes)?;
        bar.inc(bytes.len() as u64);
    }
    bar.finish();
    Ok(server.close().await?)
}
