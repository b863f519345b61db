//! Staying in touch with the launcher, and stopping the host when that fails.
//!
//! The launcher replaces a host no sooner than `TICKS - 1` ticks after it last read from it. The
//! host's lease ends earlier, counted from when it *sent* a heartbeat that was answered.

use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use undying_log::{Host, lease_clock};
use undying_os::process;

use crate::wire::network::Contact;
use crate::wire::{TICKS, Wire};

const LEASE_TICKS: u32 = TICKS - 3;
/// TCP retries less and less often, so a new connection is the quicker to notice a mended network.
const TICKS_BEFORE_REDIAL: u32 = 3;

pub(super) struct Lease {
    pub host: Arc<Host>,
    pub wire: Arc<Wire>,
    pub launcher: Contact,
    pub address: IpAddr,
}

impl Lease {
    /// Every process of the host dies with this one.
    pub fn keep(self, host_timeout: Duration) -> ! {
        let (tick, mut stamp, mut silent) = (host_timeout / TICKS, Duration::ZERO, 0);
        while silent < LEASE_TICKS {
            let began = lease_clock();
            let rest_of_tick = || (began + tick).saturating_sub(lease_clock());
            self.wire.beat(Some(began));
            let mut is_connected = silent < TICKS_BEFORE_REDIAL;
            while is_connected && !rest_of_tick().is_zero() {
                (stamp, is_connected) = self.wire.watch(stamp, rest_of_tick());
                self.host.gates().extend_lease(stamp + tick * LEASE_TICKS);
            }
            // A launcher that is stopped, as by Ctrl-Z, replaces nobody. Files wait for its return.
            let is_there = self.wire.take_heard() || self.wire.is_carried(lease_clock() - began);
            silent = if is_there { 0 } else { silent + 1 };
            if is_connected {
                continue;
            }
            match self.launcher.dial(self.address, tick).and_then(|new| self.wire.attach(new)) {
                Ok(()) => silent = 0,
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => break,
                Err(_) => std::thread::sleep(rest_of_tick()),
            }
        }
        process::exit_now(1)
    }
}
