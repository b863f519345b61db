//! The two wire formats.
//!
//! ```text
//! version 1   cmd=put kvsname=job key=k value=v NEWLINE
//! version 2   SIX-CHARACTER-LENGTH cmd=kvs-put;key=k;value=v;      with ;; for a semicolon
//! ```

use std::fmt::Display;

/// Far above the longest request that has a valid key and value.
const MAX_MESSAGE: usize = 64 << 10;
const LENGTH_WIDTH: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    #[default]
    One,
    Two,
}

/// What a client did that leaves no way to answer it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("sent a PMI message of more than 64 KiB")]
    TooLong,
    #[error("sent something that is not a PMI message")]
    Malformed,
    #[error("sent the PMI command {0:?} before init")]
    BeforeInit(String),
    #[error("made more PMI connections than it has ranks")]
    NoFreeRank,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    fields: Vec<(String, Vec<u8>)>,
}

fn field(word: &[u8]) -> Option<(String, Vec<u8>)> {
    let (name, value) = word.split_at(word.iter().position(|&byte| byte == b'=')?);
    Some((String::from_utf8_lossy(name).trim().into(), value[1..].to_vec()))
}

impl Message {
    pub fn new(command: impl Display) -> Message {
        Message::default().with("cmd", command)
    }

    pub fn with(self, name: &str, value: impl Display) -> Message {
        self.with_bytes(name, value.to_string().as_bytes())
    }

    pub fn with_bytes(mut self, name: &str, value: &[u8]) -> Message {
        self.fields.push((name.into(), value.into()));
        self
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.fields.iter().find(|(known, _)| known == name).map(|(_, value)| &value[..])
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.bytes(name)?).ok()
    }

    /// Takes the first message out of `input`, if all of it is there.
    pub fn take(version: Version, input: &mut Vec<u8>) -> Result<Option<Message>, Violation> {
        let (start, end) = match version {
            Version::One => (0, Message::end_of_lines(input)),
            Version::Two => (LENGTH_WIDTH, Message::end_of_frame(input)?),
        };
        if end.unwrap_or(input.len()) > MAX_MESSAGE {
            return Err(Violation::TooLong);
        }
        let Some(body) = end.and_then(|end| input.get(start..end)) else { return Ok(None) };
        let message = match version {
            Version::One => Message::from_line(body),
            Version::Two => Message::from_frame(body),
        };
        input.drain(..start + body.len());
        message.map(Some).ok_or(Violation::Malformed)
    }

    /// A request to spawn is the only one of several lines.
    fn end_of_lines(input: &[u8]) -> Option<usize> {
        let ending: &[u8] = if input.starts_with(b"mcmd=") { b"endcmd\n" } else { b"\n" };
        input.windows(ending.len()).position(|it| it == ending).map(|at| at + ending.len())
    }

    fn end_of_frame(input: &[u8]) -> Result<Option<usize>, Violation> {
        let Some(digits) = input.get(..LENGTH_WIDTH) else { return Ok(None) };
        let length = str::from_utf8(digits).ok().and_then(|it| it.trim().parse::<usize>().ok());
        length.map(|length| Some(LENGTH_WIDTH + length)).ok_or(Violation::Malformed)
    }

    /// A word without `=`, or after an escaped space, goes on with the value before it.
    fn from_line(line: &[u8]) -> Option<Message> {
        let mut fields: Vec<(String, Vec<u8>)> = Vec::new();
        let line = line.strip_suffix(b"\nendcmd\n").unwrap_or(line);
        for word in line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()) {
            let is_escaped = fields.last().is_some_and(|(_, value)| value.ends_with(b"\\"));
            match field(word).filter(|_| !is_escaped) {
                Some(field) => fields.push(field),
                None => fields.last_mut()?.1.extend([b" ", word].concat()),
            }
        }
        Some(Message { fields })
    }

    fn from_frame(body: &[u8]) -> Option<Message> {
        let (mut fields, mut word) = (Vec::new(), Vec::new());
        let mut bytes = body.iter().copied().peekable();
        while let Some(byte) = bytes.next() {
            if byte != b';' || bytes.next_if_eq(&b';').is_some() {
                word.push(byte);
            } else {
                fields.push(field(&std::mem::take(&mut word))?);
            }
        }
        fields.extend(field(&word));
        Some(Message { fields })
    }

    pub fn encode(&self, version: Version) -> Vec<u8> {
        let pairs = self.fields.iter().map(|(name, value)| [name.as_bytes(), b"=", value].concat());
        if version == Version::One {
            return [pairs.collect::<Vec<_>>().join(&b' '), vec![b'\n']].concat();
        }
        let escape =
            |pair: Vec<u8>| pair.split(|&byte| byte == b';').collect::<Vec<_>>().join(&b";;"[..]);
        let body: Vec<u8> = pairs.flat_map(|pair| escape(pair).into_iter().chain([b';'])).collect();
        [format!("{:<LENGTH_WIDTH$}", body.len()).into_bytes(), body].concat()
    }
}
