//! What a process has answered. Any user can send an answer, so no key is relied on.

use placewire_sys::inspect::{AskError, Reply};
use serde_json::{Map, Value};

/// Room for 5,000 listeners, which share the first line.
const MAX_LINE: usize = 1 << 20;

/// A process's answer. Any user can send one, and parsed JSON can take 90 times the memory of its
/// text, so only one answer is held, and its connections are parsed one at a time.
pub struct Answer {
    pub endpoint: Value,
    lines: String,
}

fn object(line: &str) -> Result<Map<String, Value>, AskError> {
    let line = Some(line).filter(|line| line.len() <= MAX_LINE);
    line.and_then(|line| serde_json::from_str(line).ok()).ok_or(AskError::Garbled)
}

impl Answer {
    /// Who answered is taken from the kernel, and not from the answer.
    pub fn parse(reply: Reply) -> Result<Self, AskError> {
        let lines = reply.description?;
        lines.lines().skip(1).try_for_each(|line| object(line).map(drop))?;
        let mut endpoint = object(lines.lines().next().unwrap_or_default())?;
        endpoint.remove("connections");
        let mut endpoint = Value::Object(endpoint);
        let name = std::fs::read(format!("/proc/{}/comm", reply.pid)).unwrap_or_default();
        endpoint["program"] = String::from_utf8_lossy(&name).trim_end_matches('\n').into();
        (endpoint["pid"], endpoint["uid"]) = (reply.pid.into(), reply.user.into());
        Ok(Self { endpoint, lines })
    }

    pub fn connections(&self) -> impl Iterator<Item = Value> {
        self.lines.lines().skip(1).flat_map(object).map(Value::Object)
    }
}

pub fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    object[key].as_str().unwrap_or_default()
}

pub fn list<'a>(object: &'a Value, key: &str) -> &'a [Value] {
    object[key].as_array().map_or(&[], Vec::as_slice)
}
