//! The bugs to plant. Each replaces one piece of text, which occurs once in its file.

pub struct Bug {
    pub name: &'static str,
    /// The arguments of the `cargo` command that must catch it.
    pub check: &'static str,
    pub file: &'static str,
    pub right: &'static str,
    pub wrong: &'static str,
}

const SCHEDULES: &str = "run --package undying-simulator -- soak 20000";
/// For bugs that show only when hosts fail. Those in the simulator are steps of the launcher's procedure.
const HOSTS: &str = "run --package undying-simulator -- soak 8000 --hosts";
/// For bugs that are too rare for those schedules.
const SCENARIOS: &str = "test --package undying-simulator --lib";
/// For what only the real log calls.
const PROTOCOL: &str = "test --package undying-protocol --lib";
const LOOM: &str = "test --package undying-log --test loom";

const FATE: &str = "protocol/src/endpoint/receive/fate.rs";
const LEDGER: &str = "protocol/src/ledger.rs";

pub const BUGS: &[Bug] = &[
    Bug {
        name: "relay-all-origins-in-one-lane",
        check: SCHEDULES,
        file: "collectives/src/rootless/mod.rs",
        right: "(origin as u32) << 3 | kind as u32",
        wrong: "(origin as u32) >> 30 | kind as u32",
    },
    Bug {
        name: "act-before-passing-votes-on",
        check: SCENARIOS,
        file: "collectives/src/rootless/voting.rs",
        right: "it.decision.is_some() && it.votes == self.quorum(origin)",
        wrong: "it.decision.is_some()",
    },
    Bug {
        name: "trim-one-message-too-far",
        check: SCHEDULES,
        file: "protocol/src/endpoint/receive/inbound.rs",
        right: ".chain(self.pending.oldest(source))",
        wrong: ".chain(self.pending.oldest(source).map(|start| start.plus(32)))",
    },
    Bug {
        name: "send-before-the-determinant-is-stored",
        check: SCHEDULES,
        file: "protocol/src/endpoint/receive/arrival.rs",
        right: "if pattern.source.is_none() {",
        wrong: "self.acknowledge(&message.header);
                let mut message = message;
                message.header.synchronous = false;
                if pattern.source.is_none() {",
    },
    Bug {
        name: "show-a-poll-that-is-not-stored",
        check: SCHEDULES,
        file: "protocol/src/determinant.rs",
        right: "self.writer.amend(Word::inline(EMPTY_POLLS, self.open_run))",
        wrong: "self.writer.amend(Word::inline(EMPTY_POLLS, self.open_run - 1))",
    },
    Bug {
        name: "skip-the-incarnation-fence",
        check: SCHEDULES,
        file: "protocol/src/link/reconnect.rs",
        right: "if incarnation < self.incarnation {",
        wrong: "if false {",
    },
    Bug {
        name: "discard-without-looking-again",
        check: SCHEDULES,
        file: LEDGER,
        right: "self.floor(owner, stream) >= end",
        wrong: "true",
    },
    Bug {
        name: "trim-what-the-sender-must-compare",
        check: SCHEDULES,
        file: LEDGER,
        right: "[(owner, stream)].into_iter().chain(receiver)",
        wrong: "receiver.or(Some((owner, stream))).into_iter()",
    },
    Bug {
        name: "wake-a-snapshot-with-unbound-wildcards",
        check: SCHEDULES,
        file: "protocol/src/endpoint/mod.rs",
        right: "self.rebind_posted();",
        wrong: "",
    },
    Bug {
        name: "number-a-collectives-receives",
        check: SCHEDULES,
        file: FATE,
        right: "u64::from(pattern.class != Class::Background)",
        wrong: "1",
    },
    Bug {
        name: "leave-a-torn-message-unfinished",
        check: SCHEDULES,
        file: "protocol/src/endpoint/regenerate.rs",
        right: "flits.offset(), Some(logged));",
        wrong: "flits.offset(), None);",
    },
    Bug {
        name: "end-a-recovery-before-regenerating",
        check: SCENARIOS,
        file: "protocol/src/endpoint/mod.rs",
        right: "|| self.is_regenerating()",
        wrong: "",
    },
    Bug {
        name: "end-a-prologue-among-flits",
        check: SCENARIOS,
        file: "protocol/src/endpoint/jump.rs",
        right: "self.take_in_passed();\n        Some(",
        wrong: "Some(",
    },
    Bug {
        name: "trust-a-frames-size",
        check: SCHEDULES,
        file: "protocol/src/link/frame.rs",
        right: "if is_whole && fits",
        wrong: "if fits",
    },
    Bug {
        name: "leave-early-messages-out-of-a-line",
        check: SCHEDULES,
        file: "protocol/src/endpoint/jump.rs",
        right: "self.written.max(receiver.read)",
        wrong: "self.written",
    },
    Bug {
        name: "skip-the-bells-memory-fence",
        check: LOOM,
        file: "log/src/bell.rs",
        right: "fence(SeqCst);\n        let seen",
        wrong: "let seen",
    },
    Bug {
        name: "publish-without-release",
        check: LOOM,
        file: "log/src/publication.rs",
        right: "header.store(word, Release);",
        wrong: "header.store(word, Relaxed);",
    },
    Bug {
        name: "reuse-a-slot-without-a-fence",
        check: LOOM,
        file: "log/src/publication.rs",
        right: "fence(SeqCst);",
        wrong: "",
    },
    Bug {
        name: "carry-no-determinants",
        check: HOSTS,
        file: "protocol/src/endpoint/send.rs",
        right: "append_parcel(&mut self.outbound[peer.index()].writer, &parcel);",
        wrong: "",
    },
    Bug {
        name: "ship-past-the-cut",
        check: HOSTS,
        file: "protocol/src/custody.rs",
        right: "is_before_cut(record.start))",
        wrong: "is_before_cut(record.start) | true)",
    },
    Bug {
        name: "forget-polls-that-grew",
        check: PROTOCOL,
        file: "protocol/src/custody.rs",
        right: "polls_in(stream, new) > polls_in(stream, old)",
        wrong: "false",
    },
    Bug {
        name: "show-output-before-its-determinants",
        check: HOSTS,
        file: "simulator/src/hosts/custody.rs",
        right: "let packing = Packing::begin(&self.machine, host);",
        wrong: "let packing = Packing::begin(&self.machine, host);
            let history = &mut self.members[rank.index()].history;
            history.show(history.progress());",
    },
    Bug {
        name: "send-while-a-line-is-cut",
        check: HOSTS,
        file: "simulator/src/lines.rs",
        right: "[host].is_cutting = true;",
        wrong: "[host].is_cutting = false;",
    },
    Bug {
        name: "leave-the-survivors-determinants-unkept",
        check: HOSTS,
        file: "simulator/src/hosts/moves.rs",
        right: "inboxes.\n        keep_determinants(&machine, host);",
        wrong: "inboxes.",
    },
    Bug {
        name: "cancel-a-receive-that-sent-a-receipt",
        check: SCENARIOS,
        file: FATE,
        right: "self.record_matches_from(peer);",
        wrong: "",
    },
    Bug {
        name: "end-a-recovery-with-matches-unclaimed",
        check: SCENARIOS,
        file: "protocol/src/endpoint/mod.rs",
        right: "self.is_replaying() || self.matches.has_unclaimed()",
        wrong: "self.is_replaying()",
    },
];
