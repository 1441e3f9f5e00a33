//! From an address as people type it to a connection.

use std::net::SocketAddr;
use std::sync::{Mutex, PoisonError};

use crate::net::{Host, look_up, parse_address};
use crate::{Endpoint, Error, ErrorKind, Result};

/// The endpoint of programs that ask for none. Like the kernel's sockets, it lasts as long as the process,
/// and waits for a peer that is only slow.
pub(super) fn default_endpoint() -> Result<Endpoint> {
    static ENDPOINT: Mutex<Option<Endpoint>> = Mutex::new(None);
    let mut endpoint = ENDPOINT.lock().unwrap_or_else(PoisonError::into_inner);
    match &*endpoint {
        Some(endpoint) => Ok(endpoint.clone()),
        None => {
            Ok(endpoint.insert(Endpoint::builder().wait_for_stopped_peers(true).open()?).clone())
        }
    }
}

/// Looks a name up without blocking the runtime.
async fn addresses_of(text: &str) -> Result<Vec<SocketAddr>> {
    let (name, port) = match parse_address(text, None)? {
        Host::Address(address) => return Ok(vec![address]),
        Host::Name(name, port) => (name, port),
    };
    let Ok(runtime) = tokio::runtime::Handle::try_current() else { return look_up(&name, port) };
    let found = runtime.spawn_blocking(move || look_up(&name, port)).await;
    found.unwrap_or(Err(Error::fixed(ErrorKind::System, "the runtime is shutting down")))
}

/// Makes `attempt` on each address of `text`, until one works or its program answers.
pub(super) async fn try_each<T, F>(text: String, attempt: impl Fn(SocketAddr) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut failures = Vec::new();
    for address in addresses_of(&text).await? {
        match attempt(address).await {
            Err(error) if error.kind() != ErrorKind::Rejected => failures.push(error),
            outcome => return outcome,
        }
    }
    Err(Error::of_all(failures))
}
