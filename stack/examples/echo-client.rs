//! Sends a message, and prints the reply: `cargo run --example echo-client`

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = placewire::Connection::connect("localhost:7174").await?;
    server.send("hello, world").await?;
    let reply = server.receive().await?.ok_or("no reply")?;
    println!("{}", str::from_utf8(&reply)?);
    Ok(())
}
