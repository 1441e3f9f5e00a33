//! What the library tells people of its connections: fallbacks, and what went over RDMA.

use std::collections::BTreeMap;
use std::env;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use placewire::{ConnectionInfo, QueuePair, Transport};

use crate::log::{log, log_once};
use crate::settings;

/// Tells `placewire run`, which warns if no process has used RDMA, and fails after misuse.
pub fn record(word: &str) {
    let Some(path) = env::var_os("PLACEWIRE_RUN_RECORD") else { return };
    // The path holds the process id of `run`, which may have ended and left that to another.
    let is_record = |file: PathBuf| file.to_string_lossy().starts_with("/memfd:placewire-run");
    if fs::read_link(&path).is_ok_and(is_record)
        && let Ok(mut file) = OpenOptions::new().append(true).open(path)
    {
        let _ = file.write_all(format!("{word}\n").as_bytes());
    }
}

pub fn program() -> String {
    let name = fs::read_to_string("/proc/self/comm").unwrap_or_default();
    name.trim_end().escape_debug().to_string()
}

/// Open MPI's launcher moves nothing itself, and each of its ranks has a `run` of its own.
pub fn note_launcher() {
    if env::current_exe().is_ok_and(|path| {
        path.ends_with("orterun") || path.ends_with("prterun") || path.ends_with("prte")
    }) {
        record("launcher");
    }
}

#[derive(Default)]
struct Moved {
    connections: u64,
    sent: u64,
    received: u64,
}

/// What the connections of this process have moved, by transport.
#[derive(Default)]
pub struct Statistics {
    transports: BTreeMap<String, Moved>,
    has_connected: bool,
}

impl Statistics {
    pub fn note_connection(&mut self, info: &ConnectionInfo) {
        if !std::mem::replace(&mut self.has_connected, true) {
            record("connected");
        }
        let was_asked = || settings::options().is_ok_and(|set| set.transport == Transport::Kernel);
        if info.transport.transport() == Transport::Kernel && !was_asked() {
            log_once(format!("{} uses kernel TCP: {}", program(), info.transport.reason()));
        }
    }

    /// Counts a queue pair that will move no more.
    pub fn add(&mut self, queue_pair: &QueuePair) {
        let Some(info) = queue_pair.info().filter(|info| info.read_depths.is_some()) else {
            return;
        };
        self.note_connection(&info);
        let moved = self.transports.entry(info.transport.transport().to_string()).or_default();
        moved.connections += 1;
        moved.sent += info.bytes_sent;
        moved.received += info.bytes_received;
    }

    pub fn report(&self) {
        let is_idle = self.transports.values().all(|moved| moved.sent + moved.received == 0);
        if self.has_connected && is_idle {
            record("idle");
        }
        if !settings::wants_report() {
            return;
        }
        let who = format!("{}[{}]", program(), std::process::id());
        if self.transports.is_empty() {
            log(&format!("{who}: no connection"));
        }
        for (transport, Moved { connections, sent, received }) in &self.transports {
            log(&format!(
                "{who}: transport={transport} connections={connections} bytes_sent={sent} bytes_received={received}"
            ));
        }
    }
}
