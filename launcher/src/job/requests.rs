//! Answering `undying status`, `kill` and `migrate` for a job on several hosts.

use std::net::TcpStream;

use serde::Serialize;
use undying_record::Sighting;

use super::Job;
use crate::frames;
use crate::messages::{Down, Reply};
use crate::remote::Request;

/// An asker that has gone is nobody's loss.
pub(super) fn answer(asker: &TcpStream, outcome: Result<impl Serialize, String>) {
    let _ = frames::write(asker, &outcome);
}

impl Job {
    pub(super) fn answer_requests(&mut self) {
        while let Some((request, asker)) = self.requests.pop_front() {
            match request {
                _ if self.ending.is_some() => {
                    answer(&asker, Err::<(), _>("the job is ending".into()))
                }
                Request::Move(request) => self.begin_migration(request, asker),
                Request::Survey => answer(&asker, Ok(self.survey())),
                Request::Strike(blow, rank) => {
                    let host = self.members.get(rank.index()).map(|member| member.host);
                    let replies =
                        self.ask(Vec::from_iter(host.map(|it| (it, Down::Strike(blow, rank)))));
                    let hit = if let [Some(Reply::Struck(hit))] = replies[..] { hit } else { None };
                    answer(&asker, Ok(hit))
                }
            }
        }
    }

    fn survey(&mut self) -> Vec<Sighting> {
        let question = |host| (host, Down::Survey(self.hosts[host].name.clone()));
        let replies = self.ask(self.hosts.live().map(question).collect()).into_iter();
        let seen = |reply| if let Some(Reply::Seen(ranks)) = reply { ranks } else { Vec::new() };
        let mut ranks: Vec<_> = replies.flat_map(seen).collect();
        ranks.sort_by_key(|seen| seen.state.rank);
        ranks
    }
}
