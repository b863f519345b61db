//! Testing and waiting. Whether a request is ready depends on timing, so the answer reaches the
//! program only through the session's logged polls and choices.

use super::{Activity, Kind, Outcome, Receipt, Request, RequestId, Status};
use crate::session::{Guard, Session, Want};

/// How many of a list of requests a call is after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    Any,
    Some,
    All,
}

/// Picks, from the active ones among `count` requests, those that have completed. Returns their
/// places, or `None` if a call that does not block finds too few. For [`Quorum::All`] no places
/// are listed, and the caller does the waiting.
#[inline]
pub fn select(
    guard: &mut Guard,
    count: usize,
    request: impl Fn(usize) -> Option<RequestId>,
    quorum: Quorum,
    blocking: bool,
) -> Option<Vec<u32>> {
    let mut places = Vec::new();
    let want = match quorum {
        Quorum::Any => Want::One,
        Quorum::Some => Want::Every,
        Quorum::All => {
            let requests = || (0..count).filter_map(&request);
            let certain = blocking || requests().all(|id| id.is_settled(guard));
            return (certain || guard.test(|session| requests().all(|id| id.is_ready(session))))
                .then_some(places);
        }
    };
    guard.choose(
        count,
        want,
        blocking,
        |session, place| {
            request(place).is_some_and(|id| id.is_active(session) && id.is_ready(session))
        },
        &mut places,
    );
    (!places.is_empty()).then_some(places)
}

impl RequestId {
    /// True only if the request is ready for reasons that do not depend on timing.
    #[inline]
    fn is_settled(self, session: &Session) -> bool {
        matches!(
            session.objects.requests[self.0].activity,
            Activity::Inactive | Activity::Finished(_)
        )
    }

    #[inline]
    pub(super) fn is_ready(self, session: &Session) -> bool {
        let request = &session.objects.requests[self.0];
        match (&request.activity, &request.kind) {
            (Activity::Inactive | Activity::Finished(_), _) => true,
            (Activity::Sending(ticket) | Activity::Receiving(Receipt { ticket, .. }), _) => {
                session.endpoint.is_done(*ticket)
            }
            (Activity::Pending, Kind::Collective { execution, .. }) => {
                execution.as_ref().is_some_and(|execution| execution.is_ready())
            }
            (Activity::Pending, Kind::Generalized(outside)) => outside.complete,
            (Activity::Pending, _) => false,
        }
    }

    /// Waits for the outcome and leaves the request as it is. After [`select`] has picked a request
    /// this waits only in replay, where the choice comes from the log and may be ahead of the data.
    #[inline]
    pub fn outcome(self, guard: &mut Guard) -> Outcome {
        let outcome = self.settle(guard);
        let request = self.get(guard);
        if request.is_active() && !matches!(request.kind, Kind::Generalized(_)) {
            request.activity = Activity::Finished(outcome.clone());
        }
        outcome
    }

    /// Waits for the outcome and retires the request. Also says whether it persists.
    #[inline(always)]
    pub fn wait(self, guard: &mut Guard) -> (Outcome, bool) {
        // Nearly every request is one plain message.
        match self.get(guard) {
            Request { kind: Kind::Once, activity: Activity::Finished(_), .. } => {
                guard.before_blocking()
            }
            &mut Request {
                kind: Kind::Once,
                activity: Activity::Receiving(Receipt { ticket, .. }),
                ..
            } => {
                guard.before_blocking();
                if !guard.endpoint.is_done(ticket) {
                    guard.wait_for(ticket);
                }
            }
            _ => return self.wait_generally(guard),
        }
        let Request { activity, kind, .. } = guard.objects.requests.remove(self.0);
        // It owns nothing, and dropping it would be a call.
        std::mem::forget(kind);
        match activity {
            Activity::Finished(outcome) => (outcome, false),
            Activity::Receiving(receipt) => (receipt.take(&mut guard.endpoint), false),
            _ => unreachable!("only a call on the request changes its activity"),
        }
    }

    #[inline(never)]
    fn wait_generally(self, guard: &mut Guard) -> (Outcome, bool) {
        let mut outcome = self.settle(guard);
        let request = self.get(guard);
        let persists = request.is_persistent();
        if persists {
            request.activity = Activity::Inactive;
        } else {
            outcome.result = outcome.result.and(self.remove(guard));
        }
        (outcome, persists)
    }

    /// Collects the outcome. The caller must then replace the activity, whose ticket is spent.
    #[inline]
    fn settle(self, guard: &mut Guard) -> Outcome {
        guard.before_blocking();
        if !self.is_ready(guard) {
            guard.wait_until(|session| self.is_ready(session).then_some(()));
        }
        let session = &mut **guard;
        let request = &mut session.objects.requests[self.0];
        match (&request.activity, &mut request.kind) {
            (Activity::Finished(outcome), _) => outcome.clone(),
            (Activity::Receiving(receipt), _) => receipt.take(&mut session.endpoint),
            (Activity::Sending(ticket), _) => {
                session.endpoint.take(*ticket);
                Status::EMPTY.into()
            }
            (Activity::Pending, Kind::Generalized(outside)) => outside.hooks.clone().query(guard),
            (Activity::Pending, Kind::Collective { execution, .. }) => {
                let mut away = execution.take().expect("a ready collective has its execution");
                let result = away.finish(guard);
                if let Kind::Collective { execution, .. } = &mut self.get(guard).kind {
                    *execution = Some(away);
                }
                Outcome { status: Status::EMPTY, result }
            }
            (Activity::Inactive | Activity::Pending, _) => Status::EMPTY.into(),
        }
    }
}
