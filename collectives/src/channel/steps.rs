//! The steps that the program can see. Which one comes next depends on timing, so each is a logged
//! choice, and a replay takes it in the same call.

use undying_protocol::Buffer;
use undying_protocol::endpoint::{Decision, Endpoint, Medium};

use super::{Channel, ChannelId, Channels, MAX_CHANNELS, Machine, Plug, Proposal};

/// What a call is after. Meanwhile it serves the proposals of every engine, so that ranks which
/// wait on different channels cannot hold each other up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Only the proposals.
    None,
    /// Mail in an engine, or a bundle in a stream.
    Arrival(ChannelId),
    /// The end of this rank's proposal with that id.
    Decision(ChannelId, u64),
    /// All that was sent to this rank in an iteration.
    End(ChannelId, u64),
    Drained(ChannelId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// For [`Goal::Arrival`], what came is now the channel's current mail or bundle.
    Reached,
    /// Answer with [`Channels::vote`] before the next step.
    Vote(ChannelId, Proposal),
    Decided(ChannelId, Proposal, bool),
}

const REACHED: u32 = 0;
const VOTE: u32 = 1;
const DECIDED: u32 = 2;

/// A step as it is logged: `origin: 20 bits | place among the open channels: 10 | kind: 2`.
#[derive(Clone, Copy)]
struct Choice {
    kind: u32,
    place: usize,
    origin: usize,
}

impl Choice {
    fn encode(self) -> u32 {
        ((self.origin * MAX_CHANNELS + self.place) as u32) << 2 | self.kind
    }

    fn decode(bits: u32) -> Choice {
        let rest = (bits >> 2) as usize;
        Choice { kind: bits & 3, place: rest % MAX_CHANNELS, origin: rest / MAX_CHANNELS }
    }
}

impl Goal {
    fn channel(self) -> Option<ChannelId> {
        match self {
            Goal::None => None,
            Goal::Arrival(id) | Goal::Decision(id, _) | Goal::End(id, _) | Goal::Drained(id) => {
                Some(id)
            }
        }
    }
}

impl Channel {
    fn has_reached(&self, goal: Goal, origin: usize) -> bool {
        match (goal, &self.machine) {
            (Goal::Arrival(_), Machine::Engine(engine)) => engine.has_mail(origin),
            (Goal::Arrival(_), Machine::Stream(stream)) => stream.has_bundle(origin),
            (Goal::Decision(_, id), Machine::Engine(engine)) => !engine.is_open(id),
            (Goal::End(_, number), Machine::Brackets(brackets)) => brackets.is_complete(number),
            (Goal::Drained(_), Machine::Engine(engine)) => engine.is_drained(),
            (Goal::Drained(_), Machine::Brackets(brackets)) => brackets.is_drained(),
            (Goal::Drained(_), Machine::Stream(stream)) => stream.is_drained(),
            _ => false,
        }
    }

    fn find_goal(&self, goal: Goal) -> Option<usize> {
        match (goal, &self.machine) {
            (Goal::Arrival(_), Machine::Engine(engine)) => engine.find_mail(),
            (Goal::Arrival(_), Machine::Stream(stream)) => stream.find_bundle(),
            _ => self.has_reached(goal, 0).then_some(0),
        }
    }

    fn reach(&mut self, goal: Goal, origin: usize) {
        match (goal, &mut self.machine) {
            (Goal::Arrival(_), Machine::Engine(engine)) => engine.pick_up(origin),
            (Goal::Arrival(_), Machine::Stream(stream)) => stream.open_bundle(origin),
            (Goal::End(_, number), Machine::Brackets(brackets)) => brackets.end(number),
            (Goal::Drained(_), _) => self.is_drained = true,
            _ => {}
        }
    }
}

impl Channels {
    /// Decisions come before votes, so that a voter knows as much as it can.
    fn find(&self, goal: Goal) -> Option<Choice> {
        let duty = self.open.values().enumerate().find_map(|(place, channel)| {
            let Machine::Engine(engine) = &channel.machine else { return None };
            let decided = engine.find_decision().map(|origin| (DECIDED, origin));
            let (kind, origin) = decided.or_else(|| Some((VOTE, engine.find_question()?)))?;
            Some(Choice { kind, place, origin })
        });
        duty.or_else(|| {
            let origin = self.open.get(&goal.channel()?)?.find_goal(goal)?;
            Some(Choice { kind: REACHED, place: 0, origin })
        })
    }

    /// `None` if a call with this goal could never take that step.
    fn is_ready(&self, goal: Goal, Choice { kind, place, origin }: Choice) -> Option<bool> {
        let channel = match kind {
            REACHED => self.open.get(&goal.channel()?)?,
            _ => self.open.values().nth(place)?,
        };
        channel.port.address.members.get(origin)?;
        match (kind, &channel.machine) {
            (REACHED, _) => Some(channel.has_reached(goal, origin)),
            (VOTE, Machine::Engine(engine)) => Some(engine.has_question(origin)),
            (DECIDED, Machine::Engine(engine)) => Some(engine.has_decision(origin)),
            _ => None,
        }
    }

    /// `None` until the decision is made: make progress, and ask again. Then it gives the step, if
    /// there is one. `chosen` is scratch space for the call.
    pub fn step<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        decision: &mut Decision,
        goal: Goal,
        chosen: &mut Vec<u32>,
    ) -> Option<Option<Step>> {
        let find = || self.find(goal).map(Choice::encode);
        decision.pick(endpoint, find, |bits| self.is_ready(goal, Choice::decode(bits)), chosen)?;
        Some(chosen.first().and_then(|&bits| self.take(goal, Choice::decode(bits))))
    }

    fn take(&mut self, goal: Goal, Choice { kind, place, origin }: Choice) -> Option<Step> {
        if kind == REACHED {
            self.open.get_mut(&goal.channel()?)?.reach(goal, origin);
            return Some(Step::Reached);
        }
        let (&id, channel) = self.open.iter_mut().nth(place)?;
        let Machine::Engine(engine) = &mut channel.machine else { return None };
        if kind == VOTE {
            return Some(Step::Vote(id, engine.question(origin)?.clone()));
        }
        engine.carry_out(origin).map(|(proposal, approved)| Step::Decided(id, proposal, approved))
    }

    /// Answers the [`Step::Vote`] on `origin`'s proposal.
    pub fn vote<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        id: ChannelId,
        origin: usize,
        approves: bool,
    ) {
        if let Some(Channel { port, machine: Machine::Engine(engine), .. }) = self.open.get_mut(&id)
        {
            engine.vote(&mut Plug { port, endpoint }, origin, approves);
        }
    }
}
