//! Saying on each line of output whose it is.

use undying_protocol::Rank;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Labels {
    #[default]
    None,
    /// `[3] `, as Hydra writes it.
    Rank,
    /// `[1,3]<stdout>: `, as Open MPI does.
    Tag,
}

#[derive(Default)]
pub struct Label {
    text: String,
    is_mid_line: bool,
}

impl Labels {
    /// `stream` is `stdout` or `stderr`.
    pub fn of(self, rank: Rank, stream: &str) -> Label {
        let text = match self {
            Labels::None => String::new(),
            Labels::Rank => format!("[{rank}] "),
            Labels::Tag => format!("[1,{rank}]<{stream}>: "),
        };
        Label { text, is_mid_line: false }
    }
}

impl Label {
    /// The next bytes of the stream, as the user is to see them.
    pub fn apply(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        if self.text.is_empty() {
            return bytes;
        }
        let mut labelled = Vec::new();
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            if !std::mem::replace(&mut self.is_mid_line, !line.ends_with(b"\n")) {
                labelled.extend(self.text.as_bytes());
            }
            labelled.extend(line);
        }
        labelled
    }
}
