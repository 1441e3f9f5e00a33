//! Sends a client's messages back to it: `cargo run --example echo-server`

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let server = placewire::Server::bind("localhost:7174").await?;
    let client = server.accept().await?;
    while let Some(message) = client.receive().await? {
        client.send(message).await?;
    }
    Ok(())
}
