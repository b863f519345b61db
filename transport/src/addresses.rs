//! Which of a peer's addresses to dial.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use undying_log::Host;
use undying_protocol::Rank;

/// The user hears of a peer that has been dialed in vain for this long.
const WORTH_TELLING: Duration = Duration::from_secs(15);

/// The calls to one daemon, none of which has got through yet.
struct Calls {
    addresses: Vec<IpAddr>,
    port: u16,
    /// The address that is being tried, or will be next.
    index: usize,
    since: Instant,
}

#[derive(Default)]
pub struct AddressBook {
    /// Which of a host's addresses last worked, for any of its ranks.
    worked: BTreeMap<Vec<IpAddr>, usize>,
    calls: BTreeMap<Rank, Calls>,
}

impl AddressBook {
    pub fn choose(&mut self, host: &Host, peer: Rank, port: u16) -> SocketAddr {
        let mut addresses: Vec<_> = host.orders(peer).whereabouts.addresses().collect();
        if addresses.is_empty() {
            addresses.push(Ipv4Addr::LOCALHOST.into());
        }
        if self.calls.get(&peer).is_some_and(|old| old.port != port || old.addresses != addresses) {
            self.calls.remove(&peer);
        }
        let index = self.worked.get(&addresses).copied().unwrap_or(0);
        let first = Calls { addresses, port, index, since: Instant::now() };
        let calls = self.calls.entry(peer).or_insert(first);
        SocketAddr::new(calls.addresses[calls.index], port)
    }

    /// A connection to the peer is open. If it was `dialed`, its address is the one to remember.
    pub fn handle_open(&mut self, peer: Rank, dialed: bool) {
        if let Some(calls) = self.calls.remove(&peer).filter(|_| dialed) {
            self.worked.insert(calls.addresses, calls.index);
        }
    }

    /// Goes on to the next address. Returns what to tell the user, if it is time to.
    pub fn handle_failure(&mut self, peer: Rank, error: &io::Error) -> Option<String> {
        let calls = self.calls.get_mut(&peer)?;
        calls.index = (calls.index + 1) % calls.addresses.len();
        if calls.since.elapsed() < WORTH_TELLING {
            return None;
        }
        calls.since = Instant::now();
        let addresses: Vec<_> = calls.addresses.iter().map(IpAddr::to_string).collect();
        Some(format!(
            "cannot connect to the ranks at {} ({}), and still trying; behind a firewall, name an \
             open network with --iface and open ports with --port-range",
            addresses.join(" or "),
            error.kind()
        ))
    }
}
