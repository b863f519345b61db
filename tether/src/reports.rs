//! The pipe on which every process of a host reports to the launcher.
//!
//! A report is one write of less than `PIPE_BUF`: a 16-bit length, then the encoded report. So
//! reports never interleave, and the launcher sees them in the order in which they happened.

use std::fs::File;
use std::io::{self, Read, Write};

use rustix::fs::OFlags;
use rustix::pipe::PIPE_BUF;
use undying_log::Host;
use undying_protocol::Rank;
use undying_protocol::control::{self, Report, Signed};

/// Keeps a report with three texts below `PIPE_BUF`.
const MAX_TEXT: usize = PIPE_BUF / 4;

fn shorten(text: &mut String) {
    text.truncate((0..=MAX_TEXT).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0));
}

/// Sends a report. If the launcher is gone, so is the job, and there is nobody to tell.
pub fn report(host: &Host, rank: Rank, mut report: Report) {
    match &mut report {
        Report::Notice(text)
        | Report::LogLost(text)
        | Report::ImageDeclined(text)
        | Report::ImageFailed(text)
        | Report::ImageRefused(text)
        | Report::PastRecord(text)
        | Report::Abort { reason: text, .. }
        | Report::SpawnFailed { reason: text } => {
            shorten(text);
        }
        Report::Diverged(divergence) => {
            [&mut divergence.event, &mut divergence.logged, &mut divergence.found]
                .into_iter()
                .for_each(shorten);
        }
        _ => {}
    }
    let encoded = control::encode(&Signed { rank, report }).expect("a report is small");
    let framed = [&(encoded.len() as u16).to_le_bytes()[..], &encoded].concat();
    let pipe = host.reopen(host.descriptors.reports, OFlags::WRONLY);
    let _ = pipe.and_then(|pipe| File::from(pipe).write_all(&framed));
}

/// The launcher's end, which must be nonblocking.
pub struct Reports(pub File);

impl Reports {
    pub fn receive(&mut self) -> io::Result<Option<Signed>> {
        let mut length = [0; 2];
        match self.0.read_exact(&mut length) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        }
        let mut encoded = vec![0; u16::from_le_bytes(length).into()];
        self.0.read_exact(&mut encoded)?;
        control::decode(&encoded).map(Some).map_err(io::Error::other)
    }
}
