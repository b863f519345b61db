//! One output stream of one rank, across all its incarnations: what is new, and what is a repeat.

use std::collections::VecDeque;

use super::history::History;

/// A longer line is released in pieces, between which other ranks' lines may come.
const LONGEST_LINE: usize = 16 << 20;
/// How much of a line is looked up and quoted when it differs.
const LOOK_BACK: u64 = 64 << 10;
/// How many released lines a rank may leave out after a jump, and still be recognised.
const LOOK_AHEAD: usize = 8;
const QUOTED: usize = 120;

/// What to do when a replay writes something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMismatch {
    /// Release nothing more: the caller restarts the job.
    Stop,
    /// Release the new output, from the line that differs.
    Follow,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// A replay differs from the incarnation before it.
    Replay { offset: u64, logged: String, found: String },
    /// The job was restarted, and now differs from what its earlier run released.
    Rerun,
}

pub struct Transcript {
    history: History,
    /// Where the running incarnation is, and the furthest that any has been in this run of the job.
    cursor: u64,
    reached: u64,
    /// The end of the history, which is held back until its line is complete.
    held: Vec<u8>,
    /// Released lines that are to come again after a jump. They are matched one by one, since a
    /// program that has been restored may well say so.
    expected: VecDeque<Vec<u8>>,
    left_out: bool,
    /// Everything is dropped until the next seek.
    muted: bool,
    on_mismatch: OnMismatch,
}

fn quote(line: &[u8]) -> String {
    let line = line.split(|&byte| byte == b'\n').next().unwrap_or_default();
    format!("{:?}", String::from_utf8_lossy(&line[..line.len().min(QUOTED)]))
}

impl Transcript {
    pub fn new(history: History, on_mismatch: OnMismatch) -> Transcript {
        Transcript {
            history,
            cursor: 0,
            reached: 0,
            held: Vec::new(),
            expected: VecDeque::new(),
            left_out: false,
            muted: false,
            on_mismatch,
        }
    }

    pub fn seek(&mut self, position: u64) {
        (self.cursor, self.muted) = (position.min(self.history.length()), false);
    }

    /// The rank starts again with nothing to replay, so it may write something else.
    pub fn begin_rerun(&mut self) {
        self.history.truncate(self.history.length() - self.held.len() as u64);
        self.held.clear();
        self.expected.drain(..).for_each(|line| self.history.append(&line));
        self.reached = 0;
        self.seek(0);
    }

    /// What has been written of the line that `position` is in.
    fn line_before(&mut self, position: u64) -> Vec<u8> {
        let start = position.saturating_sub(LOOK_BACK).max(self.history.base());
        let before = self.history.read(start, (position - start) as usize);
        before.rsplit(|&byte| byte == b'\n').next().unwrap_or_default().to_vec()
    }

    pub fn current_line(&mut self) -> Vec<u8> {
        if self.cursor == self.history.length() {
            self.held.clone()
        } else {
            self.line_before(self.cursor)
        }
    }

    /// Continues at a checkpoint's `position`, where `partial` had been written of a line.
    pub fn jump(&mut self, position: u64, partial: &[u8]) {
        let line_start = position.saturating_sub(partial.len() as u64);
        let (from, to) =
            (line_start.max(self.history.base()), self.history.length() - self.held.len() as u64);
        let released = self.history.read(from, to.saturating_sub(from) as usize);
        let lines = released.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec);
        self.expected = lines.chain(self.expected.drain(..)).collect();
        self.history.truncate(line_start);
        self.held.clear();
        self.reached = line_start;
        self.seek(line_start);
        self.extend(partial, &mut Vec::new());
    }

    fn release(&mut self, lines: &[u8], released: &mut Vec<u8>) {
        if self.expected.is_empty() {
            return released.extend_from_slice(lines);
        }
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            match self.expected.iter().take(LOOK_AHEAD).position(|expected| expected == line) {
                Some(index) => {
                    self.left_out |= index > 0;
                    self.expected.drain(..=index);
                }
                None => released.extend_from_slice(line),
            }
        }
    }

    /// Takes what the rank wrote, and adds the complete lines that are new to `released`.
    pub fn accept(&mut self, bytes: &[u8], released: &mut Vec<u8>) -> Option<Mismatch> {
        if self.muted {
            return None;
        }
        let repeated = (self.history.length() - self.cursor).min(bytes.len() as u64) as usize;
        let logged =
            if repeated > 0 { self.history.read(self.cursor, repeated) } else { Vec::new() };
        let Some(same) = logged.iter().zip(bytes).position(|(old, new)| old != new) else {
            self.cursor += repeated as u64;
            self.extend(&bytes[repeated..], released);
            return std::mem::take(&mut self.left_out).then_some(Mismatch::Rerun);
        };

        let offset = self.cursor + same as u64;
        let common = &self.line_before(offset)[..];
        let (line_start, new) = (offset - common.len() as u64, [common, &bytes[same..]].concat());
        let mismatch = match offset < self.reached {
            true => {
                let logged = quote(&self.history.read(line_start, QUOTED));
                Mismatch::Replay { offset, logged, found: quote(&new) }
            }
            false => Mismatch::Rerun,
        };
        if self.on_mismatch == OnMismatch::Stop && mismatch != Mismatch::Rerun {
            self.muted = true;
            return Some(mismatch);
        }
        let dropped = (self.history.length() - line_start) as usize;
        self.held.truncate(self.held.len().saturating_sub(dropped));
        self.history.truncate(line_start);
        (self.cursor, self.reached) = (line_start, line_start);
        self.extend(&new, released);
        Some(mismatch)
    }

    fn extend(&mut self, new: &[u8], released: &mut Vec<u8>) {
        self.history.append(new);
        self.cursor += new.len() as u64;
        self.reached = self.reached.max(self.cursor);
        let complete = new.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if complete > 0 {
            let lines = [&self.take_partial_line(), &new[..complete]].concat();
            self.release(&lines, released);
        }
        self.held.extend_from_slice(&new[complete..]);
        if self.held.len() > LONGEST_LINE {
            released.append(&mut self.held);
        }
    }

    pub fn holds_partial_line(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn take_partial_line(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    /// What is wrong, if the rank has ended here.
    pub fn shortfall(&mut self) -> Option<Mismatch> {
        if self.cursor < self.reached {
            let logged = quote(&self.history.read(self.cursor, QUOTED));
            return Some(Mismatch::Replay {
                offset: self.cursor,
                logged,
                found: "the end of the run".into(),
            });
        }
        (self.cursor < self.history.length() || !self.expected.is_empty())
            .then_some(Mismatch::Rerun)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transcript(on_mismatch: OnMismatch) -> Transcript {
        Transcript::new(History::new(&std::env::temp_dir(), u64::MAX), on_mismatch)
    }

    fn write(transcript: &mut Transcript, text: &str) -> (String, Option<Mismatch>) {
        let mut released = Vec::new();
        let mismatch = transcript.accept(text.as_bytes(), &mut released);
        (String::from_utf8(released).unwrap(), mismatch)
    }

    #[test]
    fn a_replay_completes_a_partial_line_and_repeats_nothing() {
        let mut stream = transcript(OnMismatch::Stop);
        assert_eq!(write(&mut stream, "one\ntw"), ("one\n".into(), None));
        stream.seek(0);
        assert_eq!(write(&mut stream, "on"), ("".into(), None));
        assert_eq!(write(&mut stream, "e\ntwo\nthr"), ("two\n".into(), None));
        assert_eq!(stream.take_partial_line(), b"thr");
    }

    #[test]
    fn a_replay_that_differs_releases_nothing() {
        let mut stream = transcript(OnMismatch::Stop);
        write(&mut stream, "a\nseed 17\n");
        stream.seek(0);
        let expected = Mismatch::Replay {
            offset: 8,
            logged: "\"seed 17\"".into(),
            found: "\"seed 19\"".into(),
        };
        assert_eq!(write(&mut stream, "a\nseed 19\nmore\n"), ("".into(), Some(expected)));
        assert_eq!(write(&mut stream, "still more\n"), ("".into(), None));
    }

    #[test]
    fn a_rerun_follows_on_from_the_line_that_differs() {
        let mut stream = transcript(OnMismatch::Stop);
        write(&mut stream, "a\nseed 17\nunfini");
        stream.begin_rerun();
        assert_eq!(write(&mut stream, "a\nseed"), ("".into(), None));
        assert_eq!(write(&mut stream, " 19\nb\n"), ("seed 19\nb\n".into(), Some(Mismatch::Rerun)));
        assert_eq!(stream.shortfall(), None);
    }

    #[test]
    fn a_rerun_may_change_a_line_that_was_never_released() {
        let mut stream = transcript(OnMismatch::Stop);
        write(&mut stream, "a\nseed 1");
        stream.begin_rerun();
        assert_eq!(write(&mut stream, "a\nseed 2\n"), ("seed 2\n".into(), None));
    }

    #[test]
    fn after_a_jump_only_new_lines_are_released() {
        let mut stream = transcript(OnMismatch::Stop);
        write(&mut stream, "set-up\nstep");
        let (position, partial) = (stream.cursor, stream.current_line());
        write(&mut stream, " 1\nstep 2\nste");
        stream.jump(position, &partial);
        assert_eq!(
            write(&mut stream, " 1\nrestored\nstep 2\nstep 3\n"),
            ("restored\nstep 3\n".into(), None)
        );
        assert_eq!(stream.shortfall(), None);
    }

    #[test]
    fn a_resumed_stream_starts_with_the_line_that_was_unfinished() {
        let mut stream = transcript(OnMismatch::Stop);
        stream.jump(1000, b"step");
        assert_eq!(write(&mut stream, " 9\n"), ("step 9\n".into(), None));
        stream.seek(1000);
        assert_eq!(write(&mut stream, " 9\nend\n"), ("end\n".into(), None));
    }

    #[test]
    fn ending_early_is_a_mismatch() {
        let mut stream = transcript(OnMismatch::Stop);
        write(&mut stream, "a\nb\n");
        stream.seek(2);
        assert!(matches!(stream.shortfall(), Some(Mismatch::Replay { offset: 2, .. })));
        stream.begin_rerun();
        assert_eq!(stream.shortfall(), Some(Mismatch::Rerun));
    }
}
