//! Where the agents of other hosts, and the user's commands, call the launcher.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use undying_hosts::{Reach, is_this_host};
use undying_log::sealed;
use undying_tether::registry::{self, Listing};

use super::Event;
use crate::error::During;
use crate::job_dir::{CONTACT, CONTACT_FILE};
use crate::wire::handshake::{self, Key};
use crate::wire::network::{self, Contact};
use crate::wire::{End, TICKS, Wire};
use crate::{Error, JobSpec, frames};

/// Calls in this name come from a user, who has read their key in the job directory.
const USER: u32 = u32::MAX;
/// How many callers may be proving themselves, beyond one for each host, and for how long.
const SPARE_STRANGERS: usize = 64;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

struct Exchange {
    agents_key: Key,
    users_key: Key,
    /// By host.
    wires: Mutex<Vec<Arc<Wire>>>,
    /// Our addresses that other hosts have reached.
    in_use: Mutex<HashSet<IpAddr>>,
    strangers: AtomicUsize,
    post: SyncSender<Event>,
}

pub(super) struct Switchboard {
    exchange: Arc<Exchange>,
    contact: Contact,
    contact_file: PathBuf,
    pub host_timeout: Duration,
    _registration: std::fs::File,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn own_addresses(spec: &JobSpec) -> io::Result<Vec<IpAddr>> {
    let mut names = spec.layout.hosts.iter().chain(&spec.layout.spares);
    let loopback = vec![Ipv4Addr::LOCALHOST.into()];
    if spec.layout.reach == Reach::Here || names.clone().all(|name| is_this_host(name)) {
        return Ok(loopback);
    }
    // A login node need not be on the network that the ranks are to use.
    let found = match network::addresses(spec.network.iface.as_deref()) {
        Err(_) if !names.any(|name| is_this_host(name)) => network::addresses(None),
        other => other,
    }?;
    Ok(if found.is_empty() { loopback } else { found })
}

impl Exchange {
    fn accept_all(self: Arc<Self>, listener: &TcpListener) {
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                std::thread::sleep(Duration::from_millis(100));
                continue;
            };
            if self.strangers.load(SeqCst) < locked(&self.wires).len() + SPARE_STRANGERS {
                self.strangers.fetch_add(1, SeqCst);
                let exchange = self.clone();
                let answer = move || {
                    let _ = exchange.answer(stream);
                    exchange.strangers.fetch_sub(1, SeqCst);
                };
                if std::thread::Builder::new().spawn(answer).is_err() {
                    self.strangers.fetch_sub(1, SeqCst);
                }
            }
        }
    }

    fn answer(&self, stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(HANDSHAKE_PATIENCE))?;
        let key_of = |who| if who == USER { self.users_key } else { self.agents_key };
        let who = handshake::answer(&stream, key_of)?;
        let wire = locked(&self.wires).get(who as usize).filter(|wire| !wire.is_closed()).cloned();
        handshake::conclude(&stream, wire.is_some() || who == USER)?;
        let (ours, theirs) = (stream.local_addr()?.ip(), stream.peer_addr()?.ip());
        match wire {
            Some(wire) => {
                locked(&self.in_use).extend((ours != theirs).then(|| ours.to_canonical()));
                wire.attach(stream)
            }
            None if who == USER => {
                stream.set_write_timeout(Some(HANDSHAKE_PATIENCE))?;
                let _ = self.post.send(Event::Request(frames::read(&stream)?, stream));
                Ok(())
            }
            None => Ok(()),
        }
    }

    /// Closes the wire of each host that stays silent. This thread waits for nothing else, so a
    /// launcher that is held up by its own output still answers, and still notices.
    fn keep_watch(&self, host_timeout: Duration) {
        let mut silences: Vec<u32> = Vec::new();
        loop {
            std::thread::sleep(host_timeout / TICKS);
            let wires = locked(&self.wires).clone();
            silences.resize(wires.len(), 0);
            for (wire, silent) in
                wires.iter().zip(&mut silences).filter(|(it, _)| it.was_attached())
            {
                wire.beat(None);
                *silent = if wire.take_heard() { 0 } else { silent.saturating_add(1) };
                if *silent == TICKS - 1 {
                    wire.close();
                }
            }
        }
    }
}

impl Switchboard {
    pub fn open(
        spec: &JobSpec,
        listing: &Listing,
        post: SyncSender<Event>,
    ) -> Result<Switchboard, Error> {
        let addresses = own_addresses(spec).during("use --iface on this host")?;
        let (contact_file, host_timeout) =
            (Path::new(&listing.job_dir).join(CONTACT_FILE), spec.host_timeout());
        let open = || {
            let listener = network::listen(&addresses, spec.network.ports.clone())?;
            let (agents_key, users_key) = (handshake::random_key()?, handshake::random_key()?);
            let port = listener.local_addr()?.port();
            let contact = Contact { addresses, port, key: users_key, who: USER };
            let mut file = sealed::Writer::create(&contact_file, CONTACT)?;
            file.value(&contact).and_then(|()| file.value(listing)).and_then(|()| file.finish())?;
            let _registration = registry::register(listing.clone(), None)?;
            let (wires, in_use, strangers) = Default::default();
            let exchange =
                Arc::new(Exchange { agents_key, users_key, wires, in_use, strangers, post });
            let (accepting, watching) = (exchange.clone(), exchange.clone());
            std::thread::Builder::new().spawn(move || accepting.accept_all(&listener))?;
            std::thread::Builder::new().spawn(move || watching.keep_watch(host_timeout))?;
            io::Result::Ok(Switchboard {
                exchange,
                contact,
                contact_file,
                host_timeout,
                _registration,
            })
        };
        open().during("listen for the other hosts")
    }

    /// A new host's number, its wire, and what its agent needs in order to call.
    pub fn add_wire(&self) -> io::Result<(usize, Arc<Wire>, Contact)> {
        let (wire, mut wires) = (Wire::new(End::Launcher), locked(&self.exchange.wires));
        let (index, post, reading) = (wires.len(), self.exchange.post.clone(), wire.clone());
        wires.push(wire.clone());
        std::thread::Builder::new().spawn(move || {
            let messages = std::iter::from_fn(|| reading.receive());
            let mut events =
                messages.map(|it| Event::From(index, it)).chain([Event::Silent(index)]);
            events.try_for_each(|event| post.send(event)).is_ok()
        })?;
        let key = self.exchange.agents_key;
        Ok((index, wire, Contact { key, who: index as u32, ..self.contact.clone() }))
    }

    pub fn addresses_in_use(&self) -> HashSet<IpAddr> {
        locked(&self.exchange.in_use).clone()
    }

    /// Whether every host is really this one.
    pub fn is_loopback(&self) -> bool {
        self.contact.addresses.iter().all(IpAddr::is_loopback)
    }
}

impl Drop for Switchboard {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.contact_file);
    }
}
