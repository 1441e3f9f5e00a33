//! `request-load`: one service, on placewire's futures and on `tokio::net`.

use placewire::Transport;

use super::load;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC};

const METHOD: &str = "**Requests** are those of `request-load`, on tokio's default runtime. Each task has \
    a connection, sends 64 bytes, and checks the reply before it sends again. The server has a task for \
    each connection. The same code runs on `placewire::Connection`, and on `tokio::net` with Nagle's \
    algorithm off, a length before each message, and one write and one buffered read for each.";

#[derive(Clone, Copy)]
pub(crate) struct Requests {
    /// `None` for `tokio::net`.
    pub transport: Option<Transport>,
    pub is_local: bool,
    pub tasks: usize,
}

impl Requests {
    pub fn rate(self) -> Measurement {
        let Self { transport, is_local, tasks } = self;
        let (option, expected) = match transport {
            None => ("--sockets".into(), "sockets".into()),
            Some(Transport::Auto) if is_local => (String::new(), "shm".into()),
            Some(Transport::Auto) => (String::new(), load::bypass()),
            Some(named) => (format!("--transport {named}"), named.to_string()),
        };
        let name =
            format!("requests of {tasks}, {expected}{}", if is_local { ", one host" } else { "" });
        Measurement::new(name, METHOD, move |rig, seconds| {
            let (pair, program) = (rig::veth(CUBIC), rig.placewire.with_file_name("request-load"));
            let common = format!("{}:7174 {option}", pair.b.v4);
            let server = rig.server(&pair.b, &program).words(&common).arg("--listen").spawn();
            server.wait_for_line("listening on");
            let client = rig.client(if is_local { &pair.b } else { &pair.a }, &program);
            let client = client.words(&format!("{common} --tasks {tasks} --seconds {seconds}"));
            rig.measure(&server, client, |output| {
                if expected == load::bypass() {
                    rig::check_bypassed([&pair.a, &pair.b])?;
                }
                load::parse(output, &expected)
            })
        })
    }
}
