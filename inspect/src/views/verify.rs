//! `verify`: every checksum in the job's directory, and whether the parts agree with one another.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;
use undying_checkpoint::store::{self, Store};
use undying_protocol::Rank;
use undying_protocol::determinant::{Determinant, Fate};
use undying_protocol::stream::StreamId;
use undying_record::format::Part;
use undying_record::tally::Tallies;

use crate::Format;
use crate::damage::{Damage, Harm};
use crate::history::{Failure, History};
use crate::log::Index;
use crate::record::Record;
use crate::text::{self, counted, printable, size};

struct Check<'r> {
    record: &'r Record,
    /// What is no damage, but limits what the record can show.
    notes: Vec<String>,
}

fn stream_name(owner: Rank, stream: StreamId) -> String {
    match stream {
        StreamId::To(peer) | StreamId::From(peer) => {
            format!("the messages from rank {owner} to rank {peer}")
        }
        StreamId::Journal => format!("the journal records of rank {owner}"),
        StreamId::Matches | StreamId::Outcomes => format!("the determinants of rank {owner}"),
    }
}

fn size_of(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => {
            entries.flatten().map(|entry| entry.metadata().map_or(0, |it| it.len())).sum()
        }
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

impl Check<'_> {
    fn disagree(&self, offset: Option<u64>, detail: String) {
        let file = self.record.path(Part::Log);
        self.record.note(Damage { harm: Harm::Inconsistency, file, offset, detail });
    }

    fn checkpoints(&self) {
        let store = Store(self.record.job_dir.clone());
        let manifest = store.read_manifest().map_err(|error| self.record.note(error));
        for generation in store.committed() {
            if let Ok(Err(error)) =
                manifest.as_ref().map(|manifest| store.verify(generation, manifest))
            {
                self.record.note(error);
            }
        }
        // A draft was still being written, and nothing refers to it.
        let files =
            fs::read_dir(store.checkpoints()).into_iter().flatten().flatten().map(|it| it.path());
        for path in files.filter(|path| path.extension().is_none_or(|it| it != "draft")) {
            let read = store::open_checkpoint(&path)
                .and_then(|(checkpoint, mut file)| checkpoint.verify_rest(&mut file));
            let _ = read.map_err(|error| self.record.note(error));
        }
    }

    /// Order and gaps within each stream. `stored` is what was counted as the log was written.
    fn streams(&mut self, found: &Index, stored: Option<&Tallies>, is_intact: bool) {
        let mut never_kept = 0;
        for (&(owner, index), tally) in &found.tallies.streams {
            let stream = StreamId::from_index(index);
            let offset_of = |position| {
                let mut runs =
                    found.runs.iter().filter(|it| (it.run.owner, it.run.stream) == (owner, stream));
                runs.rfind(|it| it.run.start <= position).map(|it| it.offset)
            };
            let written = stored.and_then(|stored| stored.of(owner, stream));
            let name = || stream_name(owner, stream);
            match (tally.gap, tally.disorder) {
                (Some((from, to)), _) if written.map_or(!is_intact, |it| it.gap != tally.gap) => {
                    let detail = format!("{} have a gap from position {from} to {to}", name());
                    self.disagree(offset_of(to), detail);
                }
                (_, Some(at)) if is_intact => {
                    self.disagree(
                        offset_of(at),
                        format!("{} are out of order at position {at}", name()),
                    );
                }
                (gap, _) => never_kept += u64::from(gap.is_some()),
            }
        }
        if never_kept > 0 {
            let why = match self.record.manifest.recorded {
                true => "the job went on from a checkpoint, or had no room for its log",
                false => "the job ran without --record",
            };
            self.notes.push(format!(
                "part of {} was never written: {why}",
                counted(never_kept, "stream")
            ));
        }
        if is_intact && stored.is_some_and(|stored| *stored != found.tallies) {
            self.disagree(None, "it does not hold what its index counts".into());
        }
    }

    /// No rank may have sent or received what the log does not have.
    fn ranks(&self, history: &History, tallies: &Tallies, matched: &BTreeMap<(Rank, Rank), u64>) {
        let mut totals = vec![(0, 0); self.record.manifest.ranks as usize];
        for (sender, receiver, tally) in tallies.channels() {
            totals[sender.index()].0 += tally.sent;
            totals[receiver.index()].1 += tally.receivable();
        }
        for (rank, (sent, incoming)) in (0..).map(Rank).zip(totals) {
            let Some(state) = history.states.get(&rank) else { continue };
            // A rank counts a message once it is written whole.
            if sent.checked_sub(state.sends).is_none_or(|uncounted| uncounted > 1) {
                self.disagree(
                    None,
                    format!("rank {rank} sent {} messages, but the log has {sent}", state.sends),
                );
            }
            // A rank that went back to a checkpoint counts again what it receives again.
            let jumped =
                |failure: &Failure| (failure.rank(), failure.rung) == (Some(rank), Some(2));
            if state.receives > incoming && !history.failures.iter().any(jumped) {
                let count = state.receives;
                self.disagree(
                    None,
                    format!("rank {rank} received {count} messages, but the log has {incoming}"),
                );
            }
        }
        for (&(rank, source), &count) in matched {
            let sent =
                tallies.of(source, StreamId::To(rank)).map_or(0, |tally| tally.traffic.messages);
            if count > sent {
                self.disagree(None, format!("rank {rank} matched {count} messages of rank {source}, which sent it {sent}"));
            }
        }
    }

    fn everything(&mut self) -> io::Result<Tallies> {
        let record = self.record;
        self.checkpoints();
        record.sections(Part::Job, |_| Ok(true))?;
        record.sections(Part::Input, |_| Ok(true))?;
        record.origin(Rank(0))?;
        record.moments(|_, _| Ok(()))?;
        let history = History::of(record)?;
        let mut matched = BTreeMap::new();
        let found = record.scan(|run, records| {
            for (stored, body) in records.iter().take_while(|_| run.stream == StreamId::Matches) {
                if let Some(Determinant::Fate(_, Fate::Matched(source))) =
                    Determinant::parse(stored.word, body)
                {
                    *matched.entry((run.owner, source)).or_default() += 1;
                }
            }
        });
        let is_intact = record.damage().iter().all(|damage| damage.file != record.path(Part::Log));
        let stored = record.stored_index(true).map(|index| index.tallies);
        self.streams(&found, stored.as_ref(), is_intact);
        let has_gaps = found.tallies.streams.values().any(|tally| tally.gap.is_some());
        if is_intact && record.head.is_some() && !has_gaps {
            self.ranks(&history, &found.tallies, &matched);
        }
        Ok(found.tallies)
    }
}

pub fn show(record: &Record, format: Format, out: &mut dyn Write) -> io::Result<u8> {
    let mut check = Check { record, notes: Vec::new() };
    let tallies = check.everything()?;
    let (mut damage, mut notes) = (record.damage(), check.notes);
    if undying_launcher::RunningJob::in_directory(&record.job_dir).is_some() {
        damage.retain(|damage| !matches!(damage.harm, Harm::TornTail | Harm::Missing));
        notes.push("the job is still running, so its files are not complete".into());
    } else if !record.path(Part::Index).exists() {
        let detail =
            "it is missing: the launcher was killed before it had finished the record".into();
        damage.push(Damage {
            harm: Harm::TornTail,
            file: record.path(Part::Index),
            offset: None,
            detail,
        });
    }
    if record
        .job_dir
        .join("undo/0/copies")
        .read_dir()
        .is_ok_and(|mut copies| copies.next().is_some())
    {
        notes.push("undo/ holds copies of the job's own files, which have no checksums".into());
    }
    let store = Store(record.job_dir.clone());
    let parts = [
        undying_record::format::directory(&record.job_dir),
        store.manifest(),
        store.lines(),
        store.checkpoints(),
    ];
    let bytes: u64 = parts.iter().map(|path| size_of(path)).sum();
    let messages: u64 = tallies.channels().map(|(.., tally)| tally.traffic.messages).sum();

    if format == Format::Json {
        let list = damage.iter().map(|Damage { harm, file, offset, detail }| {
            json!({ "kind": harm.name(), "file": file.to_string_lossy(), "offset": offset, "detail": detail })
        });
        let list: Vec<_> = list.collect();
        let document = json!({
            "ok": list.is_empty(), "bytes": bytes, "messages": messages, "damage": list, "notes": notes,
        });
        text::write_document(out, document)?;
    } else {
        damage.iter().try_for_each(|damage| writeln!(out, "{}", printable(&damage.to_string())))?;
        notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;
        let verdict = match damage.len() {
            0 => "no damage".into(),
            count => counted(count as u64, "problem"),
        };
        writeln!(
            out,
            "Checked {}, with {}: {verdict}.",
            size(bytes),
            counted(messages, "readable message")
        )?;
    }
    Ok((!damage.is_empty()).into())
}
