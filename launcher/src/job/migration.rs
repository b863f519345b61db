//! `undying migrate`: moving ranks of a running job to another host.
//!
//! The job first commits a line if it can, and makes sure that the log reaches back to one. Only
//! then are the ranks stopped, so a move that is refused costs nothing.

use std::net::TcpStream;

use serde::{Deserialize, Serialize};
use undying_protocol::Rank;

use super::Job;
use super::images::Wanted;
use super::requests::answer;
use crate::messages::{Cause, Down};
use crate::words::{self, say};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Move {
    Rank {
        rank: u32,
        to: String,
    },
    /// Without a host to go to, the ranks go where those of a lost host would.
    Drain {
        host: String,
        to: Option<String>,
    },
}

pub(super) struct Migration {
    request: Move,
    asker: TcpStream,
    /// In order. It is empty until the request has been looked at.
    ranks: Vec<Rank>,
    line: Option<Wanted>,
}

impl Migration {
    pub fn takes(&self, rank: Rank) -> bool {
        self.ranks.binary_search(&rank).is_ok()
    }
}

fn conclude(asker: &TcpStream, outcome: Result<String, String>) {
    answer(asker, outcome.map_err(|reason| format!("nothing was moved: {reason}")));
}

impl Job {
    pub(super) fn begin_migration(&mut self, request: Move, asker: TcpStream) {
        if self.migration.is_some() {
            conclude(&asker, Err("another migration is under way".into()));
        } else {
            self.migration = Some(Migration { request, asker, ranks: Vec::new(), line: None });
        }
    }

    pub(super) fn migrate_if_ready(&mut self) {
        let Some(migration) = &self.migration else { return };
        let request = migration.request.clone();
        let outcome = match migration.line {
            _ if self.ending.is_some() || self.is_released => Err("the job is ending".into()),
            _ if self.must_restart.is_some() || !self.orphans().is_empty() => return,
            Some(line) if self.is_coming(line) => return,
            Some(_) => self.plan(&request).and_then(|moves| self.carry_out(&moves)),
            None => match self.plan(&request) {
                Ok(moves) => return self.prepare(moves.iter().map(|&(rank, _)| rank).collect()),
                Err(reason) => Err(reason),
            },
        };
        let migration = self.migration.take().expect("seen above");
        conclude(&migration.asker, outcome);
    }

    fn prepare(&mut self, ranks: Vec<Rank>) {
        self.migration.as_mut().expect("it is being planned").ranks = ranks;
        self.renew_holds();
        let line = self.want_line();
        self.migration.as_mut().expect("it is being planned").line = Some(line);
    }

    fn plan(&mut self, request: &Move) -> Result<Vec<(Rank, usize)>, String> {
        let (ranks, to): (Vec<_>, _) = match request {
            Move::Rank { rank, to } if (*rank as usize) < self.members.len() => {
                (vec![Rank(*rank)], Some(to))
            }
            Move::Rank { rank, .. } => {
                return Err(format!(
                    "there is no rank {rank}: the job has {} ranks",
                    self.members.len()
                ));
            }
            Move::Drain { host, to } => {
                let known = || self.host_names(self.hosts.live());
                let found = self.hosts.find(host);
                let found = found
                    .ok_or_else(|| format!("{host:?} is not in the job, which has {}", known()))?;
                (self.ranks_on(found).collect(), to.as_ref())
            }
        };
        let from = self.members[ranks.first().ok_or("that host has no ranks")?.index()].host;
        let Some(name) = to else {
            return self
                .rehouse(&ranks)
                .ok_or("the job has no other host; name one with --to".into());
        };
        let target = self.hosts.find(name).map_or_else(|| self.recruit(name), Ok)?;
        match target == from {
            true => Err(format!("{} would stay on host {name}", words::list("rank", &ranks))),
            false => Ok(ranks.into_iter().map(|rank| (rank, target)).collect()),
        }
    }

    /// Adds a host to the running job.
    fn recruit(&mut self, name: &str) -> Result<usize, String> {
        self.is_moving = true;
        self.await_commit();
        let host = self.hosts.add(name).map_err(|error| error.to_string());
        let host = host.and_then(|host| self.await_agents(host).map(|()| host));
        self.is_moving = false;
        let (host, generations) = (host?, self.lines.committed.iter().map(|&(it, _)| it).collect());
        let arrival = self.arrival(host, &[], Cause::Afresh { generations });
        self.hosts[host].tell(arrival);
        for other in self.hosts.live() {
            let daemons = self.ranks_on(other).filter_map(|it| self.members[it.index()].listener);
            let addresses = self.hosts[other].addresses.clone();
            self.hosts[host].tell(Down::Daemons { addresses, daemons: daemons.collect() });
        }
        Ok(host)
    }

    fn carry_out(&mut self, moves: &[(Rank, usize)]) -> Result<String, String> {
        self.is_moving = true;
        self.await_commit();
        let outcome = self.stop_and_move(moves);
        self.is_moving = false;
        outcome
    }

    fn stop_and_move(&mut self, moves: &[(Rank, usize)]) -> Result<String, String> {
        let ranks: Vec<_> = moves.iter().map(|&(rank, _)| rank).collect();
        let from = self.members[ranks[0].index()].host;
        let route = format!(
            "{} from host {} to {}",
            words::list("rank", &ranks),
            self.hosts[from].name,
            self.host_names(moves.iter().map(|&(_, host)| host))
        );
        let check = |host| (host, Down::Check(self.channels(host, moves)));
        self.require(self.hosts.live().map(check).collect())?;
        self.check_replays(moves)?;
        self.require(vec![(from, Down::Vacate(ranks))])?;
        say(format!("moving {route}, from {}", self.base_name()));
        match self.move_ranks(moves, "it was moved by undying migrate") {
            Ok(()) => Ok(format!("moved {route}")),
            Err(reason) => {
                moves.iter().for_each(|&(rank, host)| self.member(rank).host = host);
                self.must_restart.get_or_insert(format!("a migration failed, because {reason}"));
                Ok(format!("moving {route} by restarting the whole job, because {reason}"))
            }
        }
    }
}
