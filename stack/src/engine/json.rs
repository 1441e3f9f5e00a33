//! Writes JSON objects. serde_json would add `PartialEq` impls to the integers, which breaks type
//! inference in programs that depend on this crate.

use std::fmt::{self, Display, Write};

/// What a program serves: a key, and what gives its value as JSON.
pub(crate) type Service = (&'static str, Box<dyn Fn() -> String + Send>);

/// An object that is being written. It displays as JSON, on one line.
#[derive(Default)]
pub(crate) struct Object(String);

impl Object {
    /// Adds a value that displays as JSON: a number, a boolean or an object.
    pub(crate) fn with(mut self, key: &str, value: impl Display) -> Self {
        let comma = if self.0.is_empty() { "" } else { "," };
        let _ = write!(self.0, "{comma}\"{key}\":{value}");
        self
    }

    pub(crate) fn text(self, key: &str, text: impl Display) -> Self {
        let mut quoted = String::from('"');
        for character in text.to_string().chars() {
            match character {
                '"' | '\\' | ..' ' => quoted += &format!("\\u{:04x}", u32::from(character)),
                _ => quoted.push(character),
            }
        }
        self.with(key, quoted + "\"")
    }

    pub(crate) fn text_or_null(self, key: &str, text: Option<impl Display>) -> Self {
        match text {
            Some(text) => self.text(key, text),
            None => self.with(key, "null"),
        }
    }

    pub(crate) fn list(self, key: &str, objects: impl Iterator<Item = Self>) -> Self {
        let objects: Vec<String> = objects.map(|object| object.to_string()).collect();
        self.with(key, format_args!("[{}]", objects.join(",")))
    }
}

impl Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.0)
    }
}

#[test]
fn text_cannot_leave_its_string() {
    let object = Object::default().text("a", "\"\\\né").list("b", [Object::default()].into_iter());
    assert_eq!(object.to_string(), r#"{"a":"\u0022\u005c\u000aé","b":[{}]}"#);
}
