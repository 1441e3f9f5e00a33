//! Follows a page of the manual: saves its programs, runs its commands, and checks what it says they print.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use lab::{Command, Host, Link, Pair, Process, wait_until};

pub const README: &str = include_str!("../../../README.md");
pub const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");

pub struct Block<'a> {
    /// The prose before it.
    pub lead: &'a str,
    pub language: &'a str,
    pub text: &'a str,
}

pub fn blocks(page: &str) -> Vec<Block<'_>> {
    let parts = Vec::from_iter(page.split("```"));
    let block = |pair: &[_]| {
        let (language, text) = str::split_once(pair[1], '\n').unwrap();
        Block { lead: pair[0], language, text }
    };
    parts.chunks_exact(2).map(block).collect()
}

/// What to do with a line of a shell block.
pub enum Step {
    /// Run this in the lab.
    Run(String),
    /// Run it as it is, where the crates' registry can be reached. It opens no port.
    Build,
    /// Another test runs it.
    Elsewhere,
}

pub struct Reader {
    pub net: Pair,
    pub directory: PathBuf,
    /// Shell commands that come before each line.
    pub profile: String,
    servers: Vec<Process>,
    printed: String,
}

impl Reader {
    pub fn new(directory: impl Into<PathBuf>, profile: String) -> Self {
        let net = Pair::new(Link::default());
        Self {
            net,
            directory: directory.into(),
            profile,
            servers: Vec::new(),
            printed: String::new(),
        }
    }

    pub fn shell(&self, host: &Host, line: &str) -> Command {
        let shell = host.command("bash").args(["-ec", &format!("{}\n{line}", self.profile)]);
        shell.current_dir(&self.directory).timeout(Duration::from_secs(1200))
    }

    /// Returns how many lines it has run.
    pub fn follow(&mut self, page: &str, step: impl Fn(&str) -> Step) -> usize {
        let mut count = 0;
        for Block { lead, language, text } in blocks(page) {
            match language {
                "sh" => count += text.lines().filter(|line| self.run(line, step(line))).count(),
                "rust" => {
                    if let Some((_, name)) = lead.rsplit_once("Save this as `") {
                        fs::write(self.directory.join(name.split('`').next().unwrap()), text)
                            .unwrap();
                    }
                }
                "text" => wait_until(text, || {
                    let from_servers =
                        self.servers.iter().any(|it| it.stdout().contains(text.trim()));
                    from_servers || self.printed == text
                }),
                _ => panic!("no reader can follow a block of {language:?}"),
            }
        }
        count
    }

    fn run(&mut self, line: &str, step: Step) -> bool {
        let host: &Host = if line.contains("on 192.0.2.2") { &self.net.b } else { &self.net.a };
        match step {
            Step::Elsewhere => return false,
            _ if line.starts_with("cd ") => self.directory.push(&line[3..]),
            _ if line.starts_with("export ") => {
                let value = self.shell(host, &line.replacen("export", "echo", 1)).succeed().stdout;
                self.profile += &format!("\nexport '{}'", value.trim());
            }
            Step::Build => drop(self.shell(&Host::current(), line).succeed()),
            Step::Run(command) if line.contains("keeps running") => {
                let before = host.sh("ss -Hltn");
                let server = self.shell(host, &command).spawn();
                wait_until(line, || {
                    assert!(server.is_running(), "{server}");
                    host.sh("ss -Hltn").lines().any(|socket| !before.contains(socket))
                });
                self.servers.push(server);
            }
            Step::Run(command) => self.printed = self.shell(host, &command).succeed().stdout,
        }
        true
    }
}
