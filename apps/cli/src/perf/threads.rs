//! A thread and a port for each of an endpoint's engines.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use placewire::Endpoint;

use crate::failure::{Failure, Result};

/// Counts a thread out, even if it panics or never starts.
struct Working<'a>(&'a AtomicUsize);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Runs `work` for each engine with its input. The first has the calling thread.
pub fn on_each<T: Send, R: Send>(
    endpoint: &Endpoint,
    inputs: Vec<T>,
    work: impl Fn(&Endpoint, T) -> R + Sync,
) -> Vec<R> {
    let working = AtomicUsize::new(inputs.len());
    let run = |((engine, input), own): ((Endpoint, T), Working<'_>)| {
        let result = work(&engine, input);
        drop(own);
        // The others' frames may arrive on this engine's queues.
        while working.load(Ordering::Relaxed) > 0 {
            if !engine.progress() {
                thread::yield_now();
            }
        }
        result
    };
    let counts = Vec::from_iter(inputs.iter().map(|_| Working(&working)));
    thread::scope(|scope| {
        let mut jobs = endpoint.engines().into_iter().zip(inputs).zip(counts);
        let first = jobs.next();
        let others = Vec::from_iter(jobs.map(|job| scope.spawn(|| run(job))));
        let joined = others.into_iter().map(|it| it.join().expect("its panic has been printed"));
        first.map(&run).into_iter().chain(joined).collect()
    })
}

/// The threads' ports follow each other, so that each client thread has a listener thread to itself.
pub fn port_of_thread(mut address: SocketAddr, thread: usize) -> Result<SocketAddr> {
    let port = u16::try_from(usize::from(address.port()) + thread);
    address.set_port(
        port.map_err(|_| Failure::usage("each thread needs the next port: choose a lower one"))?,
    );
    Ok(address)
}
