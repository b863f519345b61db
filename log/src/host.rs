//! A host's shared memory: making it, mapping it, and finding things in it.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use undying_os::{arena, descriptor};
use undying_protocol::Rank;
use undying_protocol::control::{self, Settings};

use crate::board::{Board, DaemonBoard, Descriptors, Orders, Shared, Signals};
use crate::layout::{BOARD_BYTES, Layout, PREAMBLE_BYTES, SEGMENT_BYTES, SHARED_TABLE_WORDS};

/// Opens the preamble. The last byte is the layout's version.
const MAGIC: [u8; 8] = *b"undying\x01";
/// The largest file that ext4 allows, less a margin.
const MAX_SPILL_BYTES: u64 = 15 << 40;
const MIN_SLOTS: usize = 16;

/// What a rank writes to its daemon's pipe. Any other byte means that the orders have changed.
pub const FROM_RANK: u8 = b'r';

type Preamble = ([u8; 8], (usize, usize), [i32; 4], Settings);

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("cannot map the job's log: {0}")]
    Io(#[from] io::Error),
    #[error("the job's log was made by another version of Undying")]
    Foreign,
    #[error("the limit on address space or file size (ulimit -v, -f) leaves no room for the log")]
    NoRoom,
}

impl From<rustix::io::Errno> for AttachError {
    fn from(errno: rustix::io::Errno) -> Self {
        AttachError::Io(errno.into())
    }
}

/// Which part of the memory a process may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Agent,
    Daemon(Rank),
    Rank(Rank),
    /// Writes nothing, and is no part of the job.
    Observer,
}

pub struct Host {
    base: NonNull<u8>,
    pub(crate) layout: Layout,
    pub(crate) role: Role,
    pub settings: Settings,
    pub descriptors: Descriptors,
    daemon_pipe: OnceLock<OwnedFd>,
    /// Called when part of a stream that a reader needs is gone or damaged. By default it
    /// unwinds to [`Host::catch_loss`].
    pub on_loss: fn(&str) -> !,
}

// SAFETY: the mapping is reached only through atomics, and through the stream protocol.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

/// Lets each volume grow to the machine's memory, as far as the limits on this process allow.
fn plan(settings: &Settings) -> Result<Layout, AttachError> {
    let limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
    let machine = rustix::system::sysinfo();
    let memory = (machine.totalram + machine.totalswap) * u64::from(machine.mem_unit);
    let room =
        (arena::LOG_BYTES as u64 / 2).min(limit(Resource::As) / 2).min(limit(Resource::Fsize));
    let ranks = u64::from(settings.ranks);
    let disk = settings.log_disk.min(MAX_SPILL_BYTES.min(limit(Resource::Fsize)) / ranks);
    let layout = Layout {
        ranks: settings.ranks,
        slots: memory.min(room / (4 * ranks)) as usize / SEGMENT_BYTES,
        spill_slots: disk as usize / crate::spill::SLOT_BYTES,
    };
    if layout.slots < MIN_SLOTS { Err(AttachError::NoRoom) } else { Ok(layout) }
}

impl Host {
    /// Makes a job's memory. It lasts while the descriptor or any mapping does.
    pub fn create(
        settings: Settings,
        descriptors: Descriptors,
    ) -> Result<(Host, OwnedFd), AttachError> {
        let layout = plan(&settings)?;
        let memory = rustix::fs::memfd_create("undying-log", MemfdFlags::CLOEXEC)?;
        rustix::fs::fchmod(&memory, Mode::RUSR | Mode::WUSR)?;
        rustix::fs::ftruncate(&memory, layout.total() as u64)?;
        let Descriptors { agent, reports, lifeline, spill } = descriptors;
        let preamble: Preamble = (
            MAGIC,
            (layout.slots, layout.spill_slots),
            [agent, reports, lifeline, spill],
            settings,
        );
        rustix::io::pwrite(&memory, &control::encode(&preamble).map_err(io::Error::other)?, 0)?;
        Ok((Host::attach(&memory, Role::Agent)?, memory))
    }

    pub fn attach(memory: &impl AsFd, role: Role) -> Result<Host, AttachError> {
        let mut preamble = vec![0; PREAMBLE_BYTES];
        rustix::io::pread(memory, &mut preamble[..], 0)?;
        let Ok((MAGIC, (slots, spill_slots), [agent, reports, lifeline, spill], settings)) =
            control::decode::<Preamble>(&preamble)
        else {
            return Err(AttachError::Foreign);
        };
        let layout = Layout { ranks: settings.ranks, slots, spill_slots };
        let (address, own) = match role {
            Role::Agent => (null_mut(), 0..layout.total()),
            Role::Observer => (null_mut(), 0..0),
            Role::Daemon(rank) | Role::Rank(rank) if rank.0 >= layout.ranks => {
                return Err(AttachError::Foreign);
            }
            // Huge pages need an address that is aligned as the offset is.
            Role::Daemon(rank) => (arena::LOG_ADDRESS as *mut _, layout.daemon_part(rank)),
            Role::Rank(rank) => (arena::LOG_ADDRESS as *mut _, layout.rank_part(rank)),
        };
        let flags = MapFlags::SHARED | MapFlags::NORESERVE;
        // SAFETY: the address is only a hint, so nothing is replaced.
        let base = unsafe {
            rustix::mm::mmap(address, layout.total(), ProtFlags::READ, flags, memory, 0)
        }?;
        let host = Host {
            base: NonNull::new(base.cast()).expect("mmap does not return null"),
            layout,
            role,
            settings,
            descriptors: Descriptors { agent, reports, lifeline, spill },
            daemon_pipe: OnceLock::new(),
            on_loss: Host::give_up,
        };
        // A core dump would otherwise read, and so allocate, every hole.
        host.advise(0..layout.total(), Advice::LinuxDontDump)?;
        // The daemon's child claims its incarnation on the rank's board.
        let board = match role {
            Role::Daemon(rank) => layout.rank_part(rank).start,
            Role::Agent | Role::Rank(_) => own.start,
            Role::Observer => return Ok(host),
        };
        // A rank drives the sockets that its daemon lends it.
        let lent = match role {
            Role::Rank(rank) if host.uses_sockets() => layout.daemon_part(rank),
            _ => 0..0,
        };
        for part in [layout.common(), own, board..board + BOARD_BYTES, lent] {
            let writable = rustix::mm::MprotectFlags::READ | rustix::mm::MprotectFlags::WRITE;
            // SAFETY: the part lies within the mapping just made.
            unsafe { rustix::mm::mprotect(host.address(part.start).cast(), part.len(), writable) }?;
        }
        Ok(host)
    }

    #[inline]
    pub(crate) fn address(&self, offset: usize) -> *mut u8 {
        self.base.as_ptr().wrapping_add(offset)
    }

    #[inline]
    pub(crate) fn slice<T: Shared>(&self, offset: usize, count: usize) -> &[T] {
        debug_assert!(offset + count * size_of::<T>() <= self.layout.total());
        // SAFETY: the layout's offsets are aligned and within the mapping, which lives as long as
        // `self`, and `T` is fit for memory that other processes write.
        unsafe { std::slice::from_raw_parts(self.address(offset).cast(), count) }
    }

    #[inline]
    pub(crate) fn at<T: Shared>(&self, offset: usize) -> &T {
        &self.slice(offset, 1)[0]
    }

    /// The `index`th row of marks of the part or volume at `start`.
    pub(crate) fn row(&self, start: usize, index: usize) -> &[AtomicU64] {
        self.slice(start + self.layout.row(index), self.layout.streams())
    }

    pub(crate) fn advise(&self, range: Range<usize>, advice: Advice) -> io::Result<()> {
        // SAFETY: the range is within the mapping. Advice that zeroes it leaves valid values.
        Ok(unsafe { rustix::mm::madvise(self.address(range.start).cast(), range.len(), advice) }?)
    }

    fn checked(&self, rank: Rank) -> Rank {
        assert!(rank.0 < self.layout.ranks, "rank {rank} is not in the job");
        rank
    }

    pub(crate) fn rank_part(&self, rank: Rank) -> Range<usize> {
        self.layout.rank_part(self.checked(rank))
    }

    pub(crate) fn daemon_part(&self, rank: Rank) -> Range<usize> {
        self.layout.daemon_part(self.checked(rank))
    }

    pub fn ranks(&self) -> impl Iterator<Item = Rank> + Clone + use<> {
        Rank::all(self.layout.ranks)
    }

    pub fn orders(&self, rank: Rank) -> &Orders {
        self.at(self.layout.orders(self.checked(rank)))
    }

    pub fn signals(&self, rank: Rank) -> &Signals {
        self.at(self.layout.signals(self.checked(rank)))
    }

    pub fn board(&self, rank: Rank) -> &Board {
        self.at(self.rank_part(rank).start)
    }

    pub fn daemon_board(&self, rank: Rank) -> &DaemonBoard {
        self.at(self.daemon_part(rank).start)
    }

    /// Words that every rank of the host may write. They start as zero with each run of the job.
    pub fn shared_table(&self) -> &[AtomicU64] {
        self.slice(self.layout.shared_table(), SHARED_TABLE_WORDS)
    }

    /// Opens one of the agent's descriptors.
    pub fn reopen(&self, descriptor: i32, flags: OFlags) -> io::Result<OwnedFd> {
        descriptor::reopen(self.descriptors.agent, descriptor, flags)
    }

    /// Wakes the daemon of `rank`, which is this process's own, if it has armed its bell.
    #[inline]
    pub fn wake_daemon(&self, rank: Rank) {
        if self.signals(rank).daemon.disarm() {
            self.write_daemon_pipe(rank);
        }
    }

    fn write_daemon_pipe(&self, rank: Rank) {
        if self.daemon_pipe.get().is_none() {
            let number = self.orders(rank).daemon_pipe.load(Relaxed);
            let Ok(pipe) = self.reopen(number, OFlags::WRONLY | OFlags::NONBLOCK) else { return };
            let _ = self.daemon_pipe.set(descriptor::move_high(pipe));
        }
        // A full pipe will wake the daemon just as well.
        let _ = self.daemon_pipe.get().map(|pipe| rustix::io::write(pipe, &[FROM_RANK]));
    }

    /// Forgets every stream and board. Only the agent's processes may be alive.
    pub fn erase(&self) -> io::Result<()> {
        self.advise(self.layout.common().start..self.layout.total(), Advice::LinuxRemove)
    }

    /// Frees the memory of a rank that has left. What its peers here know of it stays.
    pub fn erase_streams_of(&self, rank: Rank) -> io::Result<()> {
        let erase = |id| self.advise(self.volume(rank, id).range(), Advice::LinuxRemove);
        crate::VolumeId::ALL.into_iter().try_for_each(erase)
    }

    /// Forgets the streams and boards of a rank that has no process here.
    pub fn erase_rank(&self, rank: Rank) -> io::Result<()> {
        self.advise(self.rank_part(rank).start..self.daemon_part(rank).end, Advice::LinuxRemove)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: whatever points into the mapping borrows or shares this `Host`.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.layout.total()) };
    }
}
