//! An agent as a process of its own, in a job on several hosts.
//!
//! It gets two things on its standard input, so that no secret is on a command line: the
//! launcher's environment, in which it starts itself again, and then its briefing.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use undying_log::lease_clock;
use undying_os::process;

use super::lease::Lease;
use super::{Agent, Uplink};
use crate::error::During;
use crate::frames::{self, edition};
use crate::messages::{Briefing, Up};
use crate::wire::network::{self, Contact};
use crate::wire::{End, Wire};
use crate::{Bundle, Error, job_dir};

/// The hidden subcommand. Its argument says that the environment is the launcher's already.
pub const AGENT_COMMAND: &str = "agent";
const SETTLED: &str = "--settled";

#[derive(Serialize, Deserialize)]
struct Surroundings {
    environment: Vec<(OsString, OsString)>,
    directory: OsString,
}

#[derive(Serialize, Deserialize)]
struct Assignment {
    briefing: Briefing,
    launcher: Contact,
    preloaded: bool,
    iface: Option<String>,
    host_timeout: Duration,
}

/// Reads no byte too many, since the next process reads on.
fn read_framed<T: DeserializeOwned>() -> io::Result<T> {
    frames::read(File::from(io::stdin().as_fd().try_clone_to_owned()?))
}

/// All that goes to an agent's standard input.
pub fn brief(
    briefing: Briefing,
    launcher: Contact,
    preloaded: bool,
    iface: Option<String>,
    host_timeout: Duration,
) -> io::Result<Vec<u8>> {
    let directory = std::env::current_dir()?.into();
    let surroundings = Surroundings { environment: std::env::vars_os().collect(), directory };
    let assignment = Assignment { briefing, launcher, preloaded, iface, host_timeout };
    Ok([frames::encode(&edition()?)?, frames::encode(&surroundings)?, frames::encode(&assignment)?]
        .concat())
}

fn settle() -> Result<std::convert::Infallible, Error> {
    let reading = "read the launcher's briefing";
    let (theirs, ours) =
        (read_framed::<(String, u64)>().during(reading)?, edition().during(reading)?);
    if theirs != ours {
        return Err(Error::Host(format!(
            "it has a different undying ({}) from the launcher's ({}); install the same one there",
            ours.0, theirs.0
        )));
    }
    let Surroundings { environment, directory } = read_framed().during(reading)?;
    std::env::set_current_dir(&directory)
        .during(format!("enter {directory:?}, which every host must share"))?;
    let mut again = Command::new(std::env::current_exe().during("find undying")?);
    Err(again.args([AGENT_COMMAND, SETTLED]).env_clear().envs(environment).exec()).during("start")
}

/// The one that leads to the launcher comes first: others are the likeliest to reach it too.
fn rank_addresses(mut addresses: Vec<IpAddr>, to_launcher: &TcpStream) -> Vec<IpAddr> {
    let used = to_launcher.local_addr().ok().map(|address| address.ip().to_canonical());
    addresses.sort_by_key(|&address| Some(address) != used);
    addresses
}

/// Is the agent of this host until the job ends, or until the launcher is gone or has replaced it.
pub fn serve_host(bundle: &Bundle, is_settled: bool) -> Result<u8, Error> {
    if !is_settled {
        let Err(error) = settle();
        return Err(error);
    }
    let Assignment { briefing, launcher, preloaded, iface, host_timeout } =
        read_framed().during("read the launcher's briefing")?;
    job_dir::check_visible(&briefing.settings.job_dir, briefing.settings.started_ns)
        .map_err(|why| Error::Host(format!("it {why}")))?;
    let addresses = network::addresses(iface.as_deref()).during("use --iface")?;
    let toolkit = preloaded.then(|| bundle.install()).transpose()?;
    let wire = Wire::new(End::Agent);
    let sending = wire.clone();
    let uplink: Uplink = Arc::new(move |message| sending.send(&message));
    let (agent, mailbox) = Agent::new(briefing, toolkit.as_ref(), uplink)?;

    // A lease that is over already: only the launcher can begin one.
    agent.host.gates().extend_lease(lease_clock());
    let socket = launcher.find().during(format!(
        "reach the launcher at port {} of {:?} (see --iface and --port-range)",
        launcher.port, launcher.addresses
    ))?;
    let boot = undying_os::machine::read("/proc/sys/kernel/random/boot_id");
    let machine = format!("{boot} {:?}", undying_os::processors::allowed());
    wire.send(&Up::Ready { addresses: rank_addresses(addresses, &socket), machine });
    let start = || {
        let address = socket.peer_addr()?.ip();
        wire.attach(socket)?;
        let lease = Lease { host: agent.host.clone(), wire: wire.clone(), launcher, address };
        std::thread::Builder::new().spawn(move || lease.keep(host_timeout))?;
        std::thread::Builder::new().spawn(move || {
            std::iter::from_fn(|| wire.receive()).for_each(|order| mailbox.post(order))
        })
    };
    start().during("talk to the launcher")?;
    agent.serve();
    process::kill_descendants();
    Ok(0)
}
