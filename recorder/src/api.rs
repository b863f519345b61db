//! What the rest of the runtime calls.
//!
//! A Rust program has this crate linked in, and the preloaded library has it too. A process can have
//! only one recorder, and the library's has been at work since before `main`. So every call goes
//! through a table of entry points, which is the library's if that is loaded.

use std::ffi::{CStr, c_char, c_void};
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use undying_protocol::Position;

use crate::files::Input;
use crate::state::Recorder;
use crate::thread::{Inside, ThreadState};
use crate::{clock, cpu, job, journal, seat, snapshot, state, thread, threads};

/// The library exports its table under this name. The number changes with the table's layout.
const EXPORTED_AS: &CStr = c"undying_recorder_3";

#[derive(Clone, Copy)]
#[repr(C)]
pub struct EntryPoints {
    thread_state_offset: extern "C" fn() -> isize,
    start: extern "C" fn(),
    claim: extern "C" fn(regenerating: &'static AtomicBool),
    is_replaying: extern "C" fn() -> bool,
    monotonic_nanoseconds: extern "C" fn() -> i64,
    has_own_threads: extern "C" fn() -> bool,
    want_snapshot_after: extern "C" fn(bytes: u64),
    /// Returns null, or the reason for refusing.
    prepare_snapshot: extern "C" fn(position: &mut u64) -> *const c_char,
    wake: extern "C" fn(position: u64),
    rearm_after_fork: extern "C" fn(),
    end_prologue: extern "C" fn() -> u64,
    /// Returns like `prepare_snapshot`.
    save_place: extern "C" fn(into: *mut c_void, store: StorePlace) -> *const c_char,
    prologues_inputs: extern "C" fn(into: *mut c_void, add: Add<Input>),
    jump: extern "C" fn(position: u64, bytes: *const u8, length: usize),
    prepare_image: extern "C" fn(into: *mut c_void, keep: Add<KeptFile>) -> *const c_char,
    thaw: extern "C" fn(address: *const u8, length: usize),
}

/// The two sides may have different allocators, so a list crosses one item at a time.
type Add<T> = extern "C" fn(into: *mut c_void, item: T);
type StorePlace = extern "C" fn(into: *mut c_void, position: u64, bytes: *const u8, length: usize);

macro_rules! entry_point {
    (($($name:ident: $type:ty),*) $(-> $result:ty)? $body:block) => {{
        extern "C" fn entry_point($($name: $type),*) $(-> $result)? $body
        entry_point
    }};
}

pub const ENTRY_POINTS: EntryPoints = EntryPoints {
    thread_state_offset: entry_point!(() -> isize { cpu::thread_state_offset() }),
    start: entry_point!(() { seat::start() }),
    claim: entry_point!((regenerating: &'static AtomicBool) { seat::claim(regenerating) }),
    is_replaying: entry_point!(() -> bool { journal::is_replaying() }),
    monotonic_nanoseconds: entry_point!(() -> i64 {
        let _inside = thread::enter();
        clock::read_for_program(libc::CLOCK_MONOTONIC)
    }),
    has_own_threads: entry_point!(() -> bool { threads::has_own_threads() }),
    want_snapshot_after: entry_point!((bytes: u64) {
        let _inside = thread::enter();
        state::with(|recorder| recorder.journal.pool().want_snapshot_after(bytes));
    }),
    prepare_snapshot: entry_point!((position: &mut u64) -> *const c_char {
        refusal_of(snapshot::prepare().map(|at| *position = at.0))
    }),
    wake: entry_point!((position: u64) { snapshot::wake(Position(position)) }),
    rearm_after_fork: entry_point!(() { snapshot::rearm() }),
    end_prologue: entry_point!(() -> u64 {
        let _inside = thread::enter();
        state::with(Recorder::end_prologue).unwrap_or_default().0
    }),
    save_place: entry_point!((into: *mut c_void, store: StorePlace) -> *const c_char {
        let _inside = thread::enter();
        let saved = state::with(Recorder::save_place).unwrap_or(Err(state::NOT_JOURNALLED));
        refusal_of(saved.map(|(at, bytes)| store(into, at.0, bytes.as_ptr(), bytes.len())))
    }),
    prologues_inputs: entry_point!((into: *mut c_void, add: Add<Input>) {
        let _inside = thread::enter();
        state::with(|recorder| recorder.files.prologues_inputs().for_each(|it| add(into, it)));
    }),
    jump: entry_point!((position: u64, bytes: *const u8, length: usize) {
        let _inside = thread::enter();
        // SAFETY: the one caller passes a slice.
        let bytes = unsafe { std::slice::from_raw_parts(bytes, length) };
        state::with(|recorder| recorder.jump(Position(position), bytes));
    }),
    prepare_image: entry_point!((into: *mut c_void, keep: Add<KeptFile>) -> *const c_char {
        let _inside = thread::enter();
        let kept = state::with(Recorder::prepare_image).unwrap_or(Err(state::NOT_JOURNALLED));
        refusal_of(kept.map(|kept| kept.into_iter().for_each(|(fd, length)| keep(into, KeptFile(fd, length)))))
    }),
    thaw: entry_point!((address: *const u8, length: usize) {
        let _inside = thread::enter();
        // SAFETY: the one caller passes a string.
        let address = unsafe { str::from_utf8_unchecked(std::slice::from_raw_parts(address, length)) };
        state::with(|recorder| recorder.thaw(address));
    }),
};

#[repr(C)]
struct KeptFile(RawFd, u64);

/// Returns what `call` does, and the items that it has added.
fn collect<T, R>(call: impl FnOnce(*mut c_void, Add<T>) -> R) -> (R, Vec<T>) {
    extern "C" fn add<T>(into: *mut c_void, item: T) {
        // SAFETY: `into` is the list below.
        unsafe { &mut *into.cast::<Vec<T>>() }.push(item);
    }
    let mut items = Vec::new();
    (call((&raw mut items).cast(), add), items)
}

fn refusal_of(outcome: Result<(), &'static CStr>) -> *const c_char {
    outcome.err().map_or(std::ptr::null(), CStr::as_ptr)
}

fn unless_refused(refusal: *const c_char) -> Result<(), &'static str> {
    if refusal.is_null() {
        return Ok(());
    }
    // SAFETY: a refusal is a string literal.
    Err(unsafe { CStr::from_ptr(refusal) }.to_str().unwrap_or_default())
}

#[inline]
fn recorder() -> &'static EntryPoints {
    static IN_USE: OnceLock<EntryPoints> = OnceLock::new();
    IN_USE.get_or_init(|| {
        // SAFETY: a symbol of this name is a table of this layout, in a library that is never unloaded.
        let exported = unsafe {
            libc::dlsym(libc::RTLD_DEFAULT, EXPORTED_AS.as_ptr()).cast::<EntryPoints>().as_ref()
        };
        *exported.unwrap_or(&ENTRY_POINTS)
    })
}

#[inline(always)]
fn thread_state() -> &'static ThreadState {
    static OFFSET: AtomicIsize = AtomicIsize::new(0);

    #[cold]
    fn find_offset() -> isize {
        let offset = (recorder().thread_state_offset)();
        OFFSET.store(offset, Relaxed);
        offset
    }

    let offset = OFFSET.load(Relaxed);
    // SAFETY: the offset is from the recorder in use.
    unsafe { cpu::thread_state_at(if offset == 0 { find_offset() } else { offset }) }
}

/// Until the guard is dropped, this thread's system calls and clock reads are neither trapped nor logged.
#[inline(always)]
pub fn enter() -> Inside {
    let thread = thread_state();
    thread.has_called_mpi.set(true);
    Inside::of(thread)
}

/// Starts to record, or to replay, if this process may be a rank. Only the first call does anything.
pub fn start() {
    (recorder().start)();
}

/// Makes this process's record the rank's. Call it in `MPI_Init`, with the seat taken.
pub fn claim() {
    let _inside = enter();
    if undying_tether::get().is_some() {
        (recorder().claim)(job::tether().messages_replaying);
    }
}

/// Whether the journal holds more of what an earlier life did.
#[inline]
pub fn is_replaying() -> bool {
    (recorder().is_replaying)()
}

/// The monotonic clock in seconds, logged like a read of the program's own.
#[inline]
pub fn wtime() -> f64 {
    (recorder().monotonic_nanoseconds)() as f64 / clock::NANOSECONDS as f64
}

/// Whether a fork would lose a thread that the program needs.
pub fn has_own_threads() -> bool {
    (recorder().has_own_threads)()
}

/// Asks for a snapshot once the journal has grown by this much.
pub fn want_snapshot_after(bytes: u64) {
    (recorder().want_snapshot_after)(bytes);
}

/// Stands for the state that [`prepare_snapshot`] last saved in this process.
#[derive(Clone, Copy, Debug)]
pub struct Saved(Position);

impl Saved {
    /// The snapshot needs the journal from here on.
    pub fn journal(&self) -> Position {
        self.0
    }
}

/// Saves what a fork made now would not keep, or says why the fork would be unfaithful.
pub fn prepare_snapshot() -> Result<Saved, &'static str> {
    let mut position = 0;
    unless_refused((recorder().prepare_snapshot)(&mut position))?;
    Ok(Saved(Position(position)))
}

/// Makes a woken snapshot replay the journal from where it was taken.
pub fn wake(saved: &Saved) {
    (recorder().wake)(saved.0.0);
}

/// Saves what an image needs beyond [`prepare_snapshot`]. Returns the descriptors whose files it
/// must hold, each with its length.
pub fn prepare_image() -> Result<Vec<(RawFd, u64)>, &'static str> {
    let (refusal, kept) = collect(|into, add| (recorder().prepare_image)(into, add));
    unless_refused(refusal)?;
    Ok(kept.into_iter().map(|KeptFile(fd, length)| (fd, length)).collect())
}

/// Ties a process that has loaded an image to the job at `address`, and opens its files again.
/// [`wake`] must come next.
pub fn thaw(address: &str) {
    (recorder().thaw)(address.as_ptr(), address.len());
}

/// Lets the child of a fork that was made inside go on as the rank.
pub fn rearm_after_fork() {
    (recorder().rearm_after_fork)();
}

/// Marks the end of the program's set-up, and returns where that is in the journal. If the board says
/// that this life is to jump, [`jump`] must come next.
pub fn end_prologue() -> Position {
    Position((recorder().end_prologue)())
}

/// What a process that has replayed the prologue needs in order to go on from a checkpoint.
#[derive(Clone, Debug, Default)]
pub struct Place {
    /// It needs the journal from here on.
    pub journal: Position,
    pub bytes: Vec<u8>,
}

pub fn save_place() -> Result<Place, &'static str> {
    extern "C" fn store(into: *mut c_void, position: u64, bytes: *const u8, length: usize) {
        // SAFETY: `into` is the place below, and the bytes are a slice.
        unsafe {
            *into.cast() = Place {
                journal: Position(position),
                bytes: std::slice::from_raw_parts(bytes, length).to_vec(),
            };
        }
    }
    let mut place = Place::default();
    unless_refused((recorder().save_place)((&raw mut place).cast(), store))?;
    Ok(place)
}

pub fn prologues_inputs() -> Vec<Input> {
    collect(|into, add| (recorder().prologues_inputs)(into, add)).1
}

/// Whether this copy of the crate is linked into the program, and so is not the one in use.
pub fn is_in_rust_program() -> bool {
    (recorder().thread_state_offset)() != cpu::thread_state_offset()
}

/// Replays the journal from `place` on.
pub fn jump(place: &Place) {
    (recorder().jump)(place.journal.0, place.bytes.as_ptr(), place.bytes.len());
}
