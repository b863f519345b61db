//! Calls that only tell the program something. Replay answers them from the journal.

use std::mem::offset_of;
use std::os::fd::RawFd;

use undying_undo::FileId;

use crate::cpu::Call;
use crate::files::{offset_of, seek};
use crate::journal::{Ask, Event};
use crate::memory::Span;
use crate::request::{Outputs, Query, Target, Watched};
use crate::state::Recorder;

impl Outputs {
    fn filled(self, result: i64) -> impl Iterator<Item = Span> {
        let spans = match self {
            Outputs::Whole(spans) => spans,
            Outputs::Counted(span) => {
                [span.first(result as usize), Span::EMPTY, Span::EMPTY, Span::EMPTY]
            }
        };
        spans.into_iter().filter(move |_| result >= 0)
    }
}

impl Watched {
    pub fn includes(self, mut wanted: impl FnMut(RawFd) -> bool) -> bool {
        match self {
            Watched::One(fd) => wanted(fd),
            Watched::List(list) => {
                (0..list.len() / size_of::<libc::pollfd>()).any(|index| wanted(list.int(2 * index)))
            }
            Watched::Sets(sets) => sets.iter().any(|set| {
                (0..set.len() * 8)
                    .any(|fd| set.bytes()[fd / 8] & 1 << (fd % 8) != 0 && wanted(fd as RawFd))
            }),
        }
    }
}

impl Recorder {
    /// `None` if the query is about a descriptor that replay does not cover.
    pub fn query(&mut self, call: &Call, Query { event, target, outputs }: Query) -> Option<i64> {
        let file = match target {
            Some(Target::Descriptor(fd)) => Some((fd, self.files.seekable(fd)?)),
            _ => None,
        };
        let ask = match (target, &file) {
            (Some(Target::Path(path)), _) => Ask::new(event, path.name.to_bytes()),
            (_, Some((_, file))) => Ask::new(event, file.name()),
            _ => Ask::new(event, &[]),
        };
        // The offset and its origin tell one seek from another.
        let ask = if event == Event::Seek {
            ask.with((call.arguments[1] << 3 | call.arguments[2] & 7) as u32)
        } else {
            ask
        };
        file.iter().filter(|_| event == Event::Seek).for_each(|(_, file)| file.note_seek());
        let moved =
            file.as_ref().map(|file| file.0).filter(|_| matches!(event, Event::Seek | Event::List));

        if let Some(((result, offset), data)) = self.journal.replay::<(i64, Option<u64>)>(ask) {
            outputs.filled(result).fold(&data[..], |rest, span| span.fill(rest));
            moved.zip(offset).inspect(|&(fd, offset)| seek(fd, offset));
            return Some(self.keep_steady(call, event, outputs, result, true));
        }
        file.as_ref().inspect(|(_, file)| file.require_real());
        let result = self.keep_steady(call, event, outputs, call.execute(), false);
        if let (Event::Stat, Some((_, file)), Some(facts)) =
            (event, &file, outputs.filled(result).next())
            && file.is_regular()
        {
            hide_number_of_nameless(facts, file.id);
        }
        self.journal.record(ask, &(result, moved.and_then(offset_of)), outputs.filled(result));
        Some(result)
    }

    fn keep_steady(
        &mut self,
        call: &Call,
        event: Event,
        outputs: Outputs,
        result: i64,
        is_logged: bool,
    ) -> i64 {
        match (event, outputs.filled(result).next()) {
            (Event::Times, Some(times)) => {
                return self.usage.follow_times(times, result, is_logged);
            }
            (Event::Usage, Some(usage)) => {
                self.usage.follow_rusage(call.arguments[0] as i32, usage, is_logged)
            }
            _ => {}
        }
        result
    }
}

/// A nameless file dies with the rank, and its inode number goes to the next new file, which a program
/// that remembers the number would take for the old one. So it is shown a number that no file has.
fn hide_number_of_nameless(facts: Span, id: FileId) {
    let (links, number) = match facts.len() == size_of::<libc::statx>() {
        true => (offset_of!(libc::statx, stx_nlink), offset_of!(libc::statx, stx_ino)),
        false => (offset_of!(libc::stat, st_nlink), offset_of!(libc::stat, st_ino)),
    };
    if facts.skip(links).int(0) == 0 {
        facts.skip(number).set_long(0, (id.0 >> 2 | 1 << 62) as i64);
    }
}
