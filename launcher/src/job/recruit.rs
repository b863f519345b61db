//! Starting an agent: as a thread of the launcher, or through the command that reaches its host.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use undying_hosts::Reach;
use undying_os::process;

use super::Event;
use super::hosts::Link;
use super::switchboard::Switchboard;
use crate::agent::{self, AGENT_COMMAND, Agent};
use crate::error::During;
use crate::messages::Briefing;
use crate::words::say;
use crate::{Error, Toolkit};

/// Of what a command says before its agent answers, this much is kept for the diagnosis.
const MOST_SAID: usize = 16 << 10;

/// What it takes to start one more agent.
pub(super) struct Recruiter {
    pub switchboard: Switchboard,
    pub reach: Reach,
    pub briefing: Briefing,
    pub preloaded: bool,
    pub iface: Option<String>,
    pub post: SyncSender<Event>,
}

/// Tells the launcher if the agent's thread panics.
struct Farewell(SyncSender<Event>);

impl Drop for Farewell {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = self.0.send(Event::Silent(0));
        }
    }
}

pub(super) fn start_thread(
    briefing: Briefing,
    toolkit: Option<Toolkit>,
    post: &SyncSender<Event>,
) -> Result<Link, Error> {
    let (farewell, post) = (Farewell(post.clone()), post.clone());
    let uplink = Arc::new(move |message| drop(post.send(Event::From(0, message))));
    let (agent, mailbox) = Agent::new(briefing, toolkit.as_ref(), uplink)?;
    let thread = std::thread::Builder::new().spawn(move || {
        let _farewell = farewell;
        agent.serve()
    });
    Ok(Link::Thread(mailbox, Some(thread.during("start the agent")?)))
}

/// Briefs the command's agent, and then listens to the command until it ends.
fn attend(
    mut child: Child,
    briefing: &[u8],
    mut on_line: impl FnMut(&str),
) -> io::Result<ExitStatus> {
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
    std::thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(briefing)));
        let lines = stderr.into_iter().flat_map(|stderr| BufReader::new(stderr).split(b'\n'));
        lines.map_while(Result::ok).for_each(|line| on_line(&String::from_utf8_lossy(&line)));
    });
    child.wait()
}

impl Recruiter {
    pub fn start(&self, name: &str) -> io::Result<Link> {
        let (index, wire, contact) = self.switchboard.add_wire()?;
        let (reach, timeout) = (self.reach.to(name), self.switchboard.host_timeout);
        let (briefing, iface) = (self.briefing.clone(), self.iface.clone());
        let briefing = agent::brief(briefing, contact, self.preloaded, iface, timeout)?;
        let argv = [std::env::current_exe()?.into(), AGENT_COMMAND.into()];
        let mut command = reach.command(name, &argv)?;
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let child =
            process::tie_to_this_thread(&mut command).spawn().inspect_err(|_| wire.close())?;
        let link = Link::Wire(wire.clone(), process::watch(child.id() as i32).ok());
        let (post, host) = (self.post.clone(), name.to_owned());
        std::thread::Builder::new().spawn(move || {
            let mut said = String::new();
            let status =
                attend(child, &briefing, |line| match line.trim_start_matches("undying: ") {
                    _ if reach.is_chatter(line) || wire.is_closed() => {}
                    line if wire.was_attached() => say(format!("host {host}: {}", line.trim_end())),
                    line if said.len() < MOST_SAID => said.extend([line, "\n"]),
                    _ => {}
                });
            post.send(Event::CommandEnded(index, status.unwrap_or_default(), said))
        })?;
        Ok(link)
    }
}
