//! `messages`: what was sent, by sender and receiver, and then in the order of sending.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use serde_json::{Value, json};
use undying_log::archive::Run;
use undying_protocol::label::Call;
use undying_protocol::message::{Flit, Header};
use undying_protocol::stream::StreamId;
use undying_protocol::{Class, Position, Rank};

use crate::record::Record;
use crate::text::{self, JsonList, or_dash, printable};
use crate::{Error, Format, payload};

#[derive(Clone, Debug)]
pub struct Filter {
    /// One end of the message, and the other.
    pub rank: Option<u32>,
    pub peer: Option<u32>,
    pub from: Option<u32>,
    pub to: Option<u32>,
    /// Only the program's own sends have one.
    pub tag: Option<i32>,
    pub communicator: Option<String>,
    pub collective: Option<Call>,
    pub sequences: RangeInclusive<u64>,
    /// How much of each payload to show.
    pub bytes: usize,
    pub hex: bool,
}

impl Filter {
    fn wants_channel(&self, Rank(sender): Rank, Rank(receiver): Rank) -> bool {
        let fits = |first: Option<u32>, second: Option<u32>| {
            first.is_none_or(|rank| rank == sender) && second.is_none_or(|rank| rank == receiver)
        };
        fits(self.from, self.to) && (fits(self.rank, self.peer) || fits(self.peer, self.rank))
    }

    fn wants(&self, header: &Header) -> bool {
        header.envelope.class != Class::Receipt
            && self.sequences.contains(&header.sequence.0)
            && self.tag.is_none_or(|wanted| tag(header) == Some(wanted))
            && self.collective.is_none_or(|call| header.label.is_of(call))
            && (self.communicator.as_ref())
                .is_none_or(|name| *name == text::communicator(header.envelope.context))
    }
}

fn tag(header: &Header) -> Option<i32> {
    (header.envelope.class == Class::Point).then_some(header.envelope.tag.0)
}

/// What JSON says of any message that `sender` sent to `receiver`.
pub fn header_json(sender: Rank, receiver: Rank, header: &Header) -> Value {
    json!({
        "from": sender,
        "to": receiver,
        "sequence": header.sequence,
        "communicator": text::communicator(header.envelope.context),
        "tag": tag(header),
        "collective": text::collective(header),
        "type": (header.size > 0).then(|| payload::type_name(header.label.element())),
        "bytes": header.size,
    })
}

struct Message {
    sender: Rank,
    header: Header,
    /// The start of the payload.
    shown: Vec<u8>,
}

impl Message {
    fn json(&self, as_hex: bool) -> Value {
        let (header, element) = (&self.header, self.header.label.element().filter(|_| !as_hex));
        let mut object = header_json(self.sender, header.envelope.peer, header);
        object["shown_bytes"] = self.shown.len().into();
        match payload::values(element, &self.shown) {
            Some(values) => object["values"] = values.into(),
            None => object["hex"] = payload::hex(&self.shown).into(),
        }
        if let Some(string) = payload::string(element, &self.shown) {
            object["text"] = string.into();
        }
        object
    }

    fn contents(&self, as_hex: bool) -> String {
        let element = self.header.label.element().filter(|_| !as_hex);
        let words =
            match (payload::string(element, &self.shown), payload::values(element, &self.shown)) {
                (Some(string), _) => {
                    vec![format!("\"{}\"", printable(&string.replace('\\', "\\\\")))]
                }
                (_, Some(values)) => {
                    values.iter().map(|it| it.to_string().replace('"', "")).collect()
                }
                _ => self.shown.chunks(4).map(payload::hex).collect(),
            };
        words.join(" ") + if self.shown.len() < self.header.size { " ..." } else { "" }
    }

    fn row(&self, as_hex: bool) -> [String; 8] {
        let header = &self.header;
        [
            self.sender.to_string(),
            header.envelope.peer.to_string(),
            header.sequence.to_string(),
            text::communicator(header.envelope.context),
            text::collective(header).unwrap_or_else(|| format!("tag {}", header.envelope.tag)),
            or_dash((header.size > 0).then(|| header.label.element()), payload::type_name),
            header.size.to_string(),
            self.contents(as_hex),
        ]
    }
}

/// The widths are fixed, since the rows are written as they are found.
fn write_row(out: &mut dyn Write, row: [String; 8]) -> io::Result<()> {
    let [from, to, sequence, comm, what, kind, size, contents] = row;
    let line = format!(
        "{from:>4}  {to:>4}  {sequence:>8}  {comm:8}  {what:18}  {kind:12}  {size:>9}  {contents}"
    );
    writeln!(out, "{}", line.trim_end())
}

fn each_message(
    record: &Record,
    filter: &Filter,
    show_progress: bool,
    mut visit: impl FnMut(Message) -> io::Result<()>,
) -> io::Result<()> {
    let wanted = |run: &Run| matches!(run.stream, StreamId::To(peer) if filter.wants_channel(run.owner, peer));
    // The message whose payload is being collected, and where its last flit ended.
    let mut open: Option<(Message, Position)> = None;
    record.runs(record.index(true).runs, wanted, show_progress, |run, records| {
        let StreamId::To(peer) = run.stream else { return Ok(()) };
        let goes_on = |(message, end): &mut (Message, Position)| {
            (message.sender, message.header.envelope.peer) == (run.owner, peer)
                && undying_record::tally::follows(*end, run.start)
        };
        open.take_if(|open| !goes_on(open)).map_or(Ok(()), |(message, _)| visit(message))?;
        for &(stored, body) in records {
            let piece = match Flit::parse(stored, body, peer) {
                Some(Flit::Payload(piece)) => piece,
                first => {
                    open.take().map_or(Ok(()), |(message, _)| visit(message))?;
                    let Some(Flit::First(header, piece)) = first else { continue };
                    let message = Message { sender: run.owner, header, shown: Vec::new() };
                    open = filter.wants(&header).then_some((message, stored.end()));
                    piece
                }
            };
            if let Some((Message { shown, .. }, end)) = &mut open {
                shown.extend_from_slice(&piece[..piece.len().min(filter.bytes - shown.len())]);
                *end = stored.end();
            }
        }
        Ok(())
    })?;
    open.map_or(Ok(()), |(message, _)| visit(message))
}

pub fn show(
    record: &Record,
    filter: &Filter,
    format: Format,
    out: &mut dyn Write,
    show_progress: bool,
) -> Result<(), Error> {
    for rank in [filter.rank, filter.peer, filter.from, filter.to].into_iter().flatten() {
        record.check_rank(rank)?;
    }
    if format == Format::Json {
        let mut list = JsonList::begin(out, "messages")?;
        each_message(record, filter, show_progress, |message| {
            list.push(&message.json(filter.hex))
        })?;
        return Ok(list.end()?);
    }
    let headings =
        ["FROM", "TO", "SEQUENCE", "COMM", "TAG OR COLLECTIVE", "TYPE", "BYTES", "PAYLOAD"];
    write_row(out, headings.map(String::from))?;
    Ok(each_message(record, filter, show_progress, |message| {
        write_row(out, message.row(filter.hex))
    })?)
}
