//! Both ends of an RDMA Write, in one program: `cargo run --example hello`

use std::time::Duration;

use placewire::{Access, Buffer, Endpoint, Span, Work};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let endpoint = Endpoint::new()?;
    let (domain, completions) = (endpoint.protection_domain(), endpoint.completion_queue(16)?);
    let listener = endpoint.listen("127.0.0.1:0".parse()?)?;
    let (client, server) = (domain.queue_pair(&completions)?, domain.queue_pair(&completions)?);
    let patience = Duration::from_secs(10);

    // The server opens some memory, and names it to whoever connects.
    let region = domain.register(Buffer::zeroed(12), Access::REMOTE_WRITE)?;
    client.start_connect(listener.address(), ())?;
    listener.wait(patience).ok_or("no client")?.accept(&server, region.span().to_bytes())?;

    // The client writes there, and disconnects.
    let target = Span::from_bytes(&client.wait_connected()?.private_data)?;
    client.post(Work::write(Buffer::from("hello, world"), target))?;
    client.disconnect();

    server.wait_closed(patience).ok_or("still open")??;
    println!("{}", str::from_utf8(&region.deregister())?);
    Ok(())
}
