//! What one rank waits for, and what lies unmatched meanwhile, in words.

use std::collections::BTreeMap;

use undying_protocol::label::Call;
use undying_protocol::message::Header;
use undying_protocol::notes::Wait;
use undying_protocol::{Class, Context, Pattern, Rank};

use crate::text::{self, counted};

/// The most receives, or kinds of pending message, that are spelled out for one rank.
pub const SPELLED_OUT: usize = 8;

/// A blocking collective that a rank is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inside {
    pub context: Context,
    pub call: Call,
    pub root: Option<Rank>,
}

/// What best stands for a wait. A blocking collective cannot end before its own receive does.
pub fn chief(wait: &Wait) -> Option<&Pattern> {
    let wanted = || wait.wanted.iter();
    let collective = wanted().find(|pattern| pattern.class == Class::Collective);
    collective.or_else(|| wanted().find(|pattern| pattern.source.is_some())).or(wait.wanted.first())
}

pub fn inside(wait: &Wait) -> Option<Inside> {
    let context = chief(wait).filter(|pattern| pattern.class == Class::Collective)?.context;
    wait.collective.map(|(call, root)| Inside { context, call, root })
}

pub fn on(context: Context) -> String {
    match context {
        Context::FINALIZE => String::new(),
        Context::WORLD => " on MPI_COMM_WORLD".into(),
        Context::SELF => " on MPI_COMM_SELF".into(),
        _ => format!(" on communicator {}", text::communicator(context)),
    }
}

pub fn call_name(Inside { call, root, .. }: Inside) -> String {
    root.map_or_else(|| call.to_string(), |root| format!("{call} with root {root}"))
}

/// What follows "waits for".
pub fn wanted(pattern: &Pattern, wait: &Wait) -> String {
    let source = pattern.source.map_or_else(|| "any rank".into(), |rank| format!("rank {rank}"));
    let tag = pattern.tag.map_or_else(|| "any tag".into(), |tag| format!("tag {tag}"));
    let on = on(pattern.context);
    match pattern.class {
        Class::Point => format!("a message from {source} with {tag}{on}"),
        Class::Collective => {
            format!(
                "{source} in {}{on}",
                inside(wait).map_or_else(|| "a collective".into(), call_name)
            )
        }
        Class::Background => format!("{source} in a nonblocking collective{on}"),
        Class::Receipt => format!("{source} to match its synchronous send"),
    }
}

/// What a rank waits for, in a few words.
pub fn brief(wait: &Wait) -> Option<String> {
    chief(wait).map(|pattern| wanted(pattern, wait))
}

/// Why a receive that nearly fits a pending message does not take it.
fn near_miss(header: &Header, wait: &Wait) -> Option<String> {
    let sent = header.envelope;
    let points =
        wait.wanted.iter().filter(|it| it.class == Class::Point && sent.class == Class::Point);
    points.into_iter().find_map(|pattern| {
        let other_source = pattern.source.filter(|&source| source != sent.peer);
        let other_tag = pattern.tag.filter(|&tag| tag != sent.tag);
        match (other_source, other_tag, pattern.context == sent.context) {
            (None, Some(tag), true) => {
                Some(format!("Only the tag differs: {} was sent, and {tag} is awaited.", sent.tag))
            }
            (Some(source), None, true) => {
                Some(format!("Only the source differs: rank {source} is awaited."))
            }
            (None, None, false) => Some("Only the communicator differs.".into()),
            _ => None,
        }
    })
}

pub fn unmatched(wait: &Wait) -> impl Iterator<Item = &Header> {
    let is_wanted = |header: &Header| wait.wanted.iter().any(|it| it.accepts(&header.envelope));
    wait.pending.iter().filter(move |it| it.envelope.class != Class::Receipt && !is_wanted(it))
}

/// The messages that lie unmatched, but for the early steps of the collective that the rank is in.
pub fn pending_lines(wait: &Wait) -> Vec<String> {
    let own = inside(wait).map(|inside| (inside.context, Some(inside.call)));
    let mut kinds = BTreeMap::<_, (u64, &Header)>::new();
    for header in unmatched(wait).filter(|it| own != Some((it.envelope.context, it.label.call()))) {
        let sent = header.envelope;
        // Most ranks of a stuck job reach MPI_Finalize, and that is no news to the others.
        if sent.context != Context::FINALIZE {
            kinds
                .entry((header.label.call(), sent.peer, sent.context, sent.tag))
                .or_insert((0, header))
                .0 += 1;
        }
    }
    let mut kinds: Vec<_> =
        kinds.into_values().map(|(count, it)| (count, it, near_miss(it, wait))).collect();
    kinds.sort_by_key(|(.., hint)| hint.is_none());
    let line = |(count, header, hint): &(u64, &Header, Option<String>)| {
        let sent = header.envelope;
        let kind = text::collective(header)
            .map_or_else(|| format!("with tag {}", sent.tag), |call| format!("of {call}"));
        let (count, hint) = (counted(*count, "message"), hint.as_deref().unwrap_or_default());
        format!(
            "  Pending and unmatched: {count} from rank {} {kind}{}. {hint}",
            sent.peer,
            on(sent.context)
        )
    };
    let mut lines: Vec<_> =
        kinds.iter().take(SPELLED_OUT).map(|kind| line(kind).trim_end().into()).collect();
    if kinds.len() > SPELLED_OUT || wait.pending_count > wait.pending.len() {
        lines.push(format!(
            "  In all, at least {} messages are pending for it.",
            wait.pending_count
        ));
    }
    lines
}
