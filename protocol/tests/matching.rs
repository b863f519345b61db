//! The matching queues against two lists that are searched from the front.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use undying_protocol::matching::{PendingMessages, PostedReceives};
use undying_protocol::message::{Header, Logged};
use undying_protocol::stream::{Record, Word};
use undying_protocol::{Class, Context, Envelope, Pattern, Position, Posting, Rank, Sequence, Tag};

const RANKS: u32 = 3;

#[derive(Clone, Debug)]
enum Step {
    Arrive(Envelope),
    Post(Pattern),
    /// A matched probe. Its message is received later.
    Claim(Pattern),
    ReceiveClaimed(Index),
    Cancel(Index),
}

fn envelope() -> impl Strategy<Value = Envelope> {
    let class = select(&[Class::Point, Class::Point, Class::Point, Class::Collective][..]);
    (0..RANKS, 0..2u64, 0..3, class).prop_map(|(peer, context, tag, class)| Envelope {
        peer: Rank(peer),
        context: Context(context),
        tag: Tag(tag),
        class,
    })
}

fn pattern() -> impl Strategy<Value = Pattern> {
    (envelope(), any::<[bool; 2]>()).prop_map(|(envelope, [names_source, names_tag])| Pattern {
        source: names_source.then_some(envelope.peer),
        tag: names_tag.then_some(envelope.tag),
        ..Pattern::exactly(&envelope)
    })
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => envelope().prop_map(Step::Arrive),
        4 => pattern().prop_map(Step::Post),
        1 => pattern().prop_map(Step::Claim),
        1 => any::<Index>().prop_map(Step::ReceiveClaimed),
        1 => any::<Index>().prop_map(Step::Cancel),
    ]
}

fn fits(pattern: &Pattern, envelope: &Envelope) -> bool {
    (pattern.context, pattern.class) == (envelope.context, envelope.class)
        && pattern.source.unwrap_or(envelope.peer) == envelope.peer
        && pattern.tag.unwrap_or(envelope.tag) == envelope.tag
}

fn logged(envelope: Envelope, start: Position) -> Logged {
    let header = Header {
        envelope,
        sequence: Sequence(0),
        synchronous: false,
        size: 0,
        label: Default::default(),
    };
    Logged { header, first: Record { word: Word::inline(1, 0), start } }
}

fn take_any<T>(list: &mut Vec<T>, index: Index) -> Option<T> {
    (!list.is_empty()).then(|| list.remove(index.index(list.len())))
}

fn check(steps: Vec<Step>) {
    let (mut pending, mut posted) = (PendingMessages::default(), PostedReceives::new(RANKS));
    let (mut messages, mut claimed) = (Vec::<(Position, Envelope)>::new(), Vec::new());
    let mut receives = Vec::<(usize, Pattern)>::new();
    for (time, step) in (0..).zip(steps) {
        match step {
            Step::Arrive(envelope) => {
                let first = receives.iter().position(|(_, pattern)| fits(pattern, &envelope));
                let receive = first.map(|index| receives.remove(index));
                assert_eq!(posted.find(&envelope), receive.map(|(key, _)| key));
                if let Some((key, _)) = receive {
                    posted.remove(key);
                } else {
                    pending.insert(logged(envelope, Position(time)));
                    messages.push((Position(time), envelope));
                }
            }
            Step::Post(pattern) | Step::Claim(pattern) => {
                let first = messages.iter().position(|(_, envelope)| fits(&pattern, envelope));
                let (message, id) = (first.map(|i| messages.remove(i)), pending.find(&pattern));
                assert_eq!(id.map(|id| pending.get(id).first.start), message.map(|(at, _)| at));
                id.into_iter().for_each(|id| pending.claim(id));
                match (step, id.zip(message)) {
                    (Step::Claim(_), found) => claimed.extend(found),
                    (_, Some((id, _))) => drop(pending.remove(id)),
                    (_, None) => {
                        // Keys are reused, as a slab's are, so they say nothing about order.
                        let is_free = |key: &usize| receives.iter().all(|(used, _)| used != key);
                        let key = (0..=receives.len()).find(is_free).unwrap();
                        posted.insert(key, pattern, Posting(time));
                        receives.push((key, pattern));
                    }
                }
            }
            Step::ReceiveClaimed(index) => {
                if let Some((id, (start, _))) = take_any(&mut claimed, index) {
                    assert_eq!(pending.remove(id).first.start, start);
                }
            }
            Step::Cancel(index) => {
                if let Some((key, _)) = take_any(&mut receives, index) {
                    posted.remove(key);
                }
            }
        }
        let named: Vec<_> = (0..).map_while(|index| posted.named_source(index)).collect();
        let is_wanted = |source| receives.iter().any(|(_, pattern)| pattern.source == source);
        for source in Rank::all(RANKS) {
            let kept = messages.iter().chain(claimed.iter().map(|(_, message)| message));
            let oldest = kept.filter(|(_, sent)| sent.peer == source).map(|&(at, _)| at).min();
            assert_eq!(pending.oldest(source), oldest);
            assert_eq!(named.contains(&source), is_wanted(Some(source)));
            assert_eq!(posted.awaits(source), is_wanted(Some(source)) || is_wanted(None));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_queues_match_as_a_search_from_the_front_does(steps in vec(step(), 0..400)) {
        check(steps);
    }
}
