//! A message board that its clients read and write themselves: `cargo run --example board-server`

use placewire::{Access, Buffer, Server};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or("localhost:7175".into());
    let server = Server::bind(address).await?;
    let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
    let board = server.domain().register(Buffer::zeroed(1 << 20), rights)?;
    let span = board.span();
    println!("listening on {}", server.address());
    loop {
        let client = server.accept().await?;
        println!("a client has come over {}", client.info().transport);
        tokio::spawn(async move {
            // If this fails, the connection has ended, and `closed` tells why.
            let _ = client.send(span.to_bytes()).await;
            if let Err(error) = client.closed().await {
                println!("{error}");
            }
        });
    }
}
