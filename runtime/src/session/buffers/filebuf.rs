//! The `std::filebuf`s of libstdc++, whose layout its headers make part of the ABI.
//!
//! Nothing lists them. But each has a C stream, which it uses only for its descriptor. So for each
//! such stream, memory is searched once for the object that points to it.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int};
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, PoisonError};

use undying_os::{arena, maps};

use super::stdio::{self, Unused};
use super::symbol;

/// The standard streams, and where in each the pointer to its buffer is.
const STANDARD: [(&CStr, usize); 3] =
    [(c"_ZSt3cin", 248), (c"_ZSt4cout", 240), (c"_ZSt4clog", 240)];
/// The classes, as their type information names them.
const CLASSES: [&[u8]; 2] = [
    b"St13basic_filebufIcSt11char_traitsIcEE\0",
    b"N9__gnu_cxx13stdio_filebufIcSt11char_traitsIcEEE\0",
];
/// The place of `sync` among the virtual functions.
const SYNC: usize = 6;
const WORD: usize = size_of::<usize>();
const CHUNK_BYTES: usize = 64 << 10;
/// A larger mapping, but for the heap and the stack, is one of the program's arrays.
const LARGEST_MAPPING: usize = 64 << 20;

/// Each area is its start, the next byte, and its end.
#[repr(C)]
struct Layout {
    functions: usize,
    input: [usize; 3],
    output: [usize; 3],
    _locale_and_lock: [usize; 6],
    stream: usize,
    _mode_and_states: [usize; 5],
    buffer: usize,
    buffer_size: usize,
    _owns_buffer: u8,
    is_reading: u8,
    is_writing: u8,
    _pushed_back: u8,
    /// While a byte that was pushed back is being read: the one that it replaces, and the input's end.
    set_aside: [usize; 2],
    has_pushed_back: u8,
}

const _: () = assert!(offset_of!(Layout, stream) == 104 && offset_of!(Layout, set_aside) == 176);

/// Reads through the kernel, so that a wrong guess or another thread's `munmap` is only an error.
struct Memory(File);

impl Memory {
    fn bytes(&self, start: usize, end: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; end.checked_sub(start)?];
        self.0.read_exact_at(&mut bytes, start as u64).ok().map(|()| bytes)
    }

    fn word(&self, address: usize) -> Option<usize> {
        let mut word = [0; WORD];
        self.0.read_exact_at(&mut word, address as u64).ok().map(|()| usize::from_ne_bytes(word))
    }

    /// The C stream of the object at `address`, if that is a filebuf.
    fn stream_of(&self, address: usize) -> Option<usize> {
        let information = self.word(self.word(address)?.checked_sub(WORD)?)?;
        let name = self.word(information.checked_add(WORD)?)?;
        let is_named = |class: &&[u8]| {
            self.bytes(name, name.wrapping_add(class.len())).is_some_and(|found| found == *class)
        };
        CLASSES.iter().any(is_named).then(|| self.word(address + offset_of!(Layout, stream)))?
    }

    /// Gives each of `owners` the filebuf that has its stream, if there is one.
    fn search(&self, owners: &mut BTreeMap<usize, Option<usize>>) {
        let listing = maps::read().unwrap_or_default();
        let mut mappings: Vec<_> = maps::parse(&listing).filter(may_hold_objects).collect();
        mappings.sort_by_key(|mapping| (mapping.name != b"[stack]", mapping.range.len()));
        let mut chunk = vec![0; CHUNK_BYTES];
        // It holds copies of objects, and in a Rust program it is on the heap that is searched.
        let copies = chunk.as_ptr().addr()..chunk.as_ptr().addr() + CHUNK_BYTES;
        for mapping in mappings {
            for start in mapping.range.clone().step_by(CHUNK_BYTES) {
                if owners.values().all(Option::is_some) {
                    break;
                }
                let room = &mut chunk[..CHUNK_BYTES.min(mapping.range.end - start)];
                let length = self.0.read_at(room, start as u64).unwrap_or(0);
                for (index, &word) in room[..length].as_chunks().0.iter().enumerate() {
                    let stream = usize::from_ne_bytes(word);
                    let Some(owner @ None) = owners.get_mut(&stream) else { continue };
                    let address = start + index * WORD - offset_of!(Layout, stream);
                    let is_it =
                        !copies.contains(&address) && self.stream_of(address) == Some(stream);
                    *owner = is_it.then_some(address);
                }
            }
        }
        chunk.fill(0);
        std::hint::black_box(&chunk);
    }
}

fn may_hold_objects(mapping: &maps::Mapping) -> bool {
    let is_small = mapping.range.len() <= LARGEST_MAPPING || mapping.name.starts_with(b"[");
    is_small
        && mapping.allows(b'w')
        && mapping.allows(b'p')
        && !arena::contains(mapping.range.start)
}

pub struct Filebuf {
    pub fd: RawFd,
    object: *mut Layout,
}

/// Every one that is open. They are to be used before the program runs on.
pub fn all() -> Vec<Filebuf> {
    /// What the last search found for each stream that was open.
    static OWNERS: Mutex<BTreeMap<Unused, Option<usize>>> = Mutex::new(BTreeMap::new());
    let memory = symbol(STANDARD[0].0).and_then(|_| File::open("/proc/self/mem").ok());
    let Some(memory) = memory.map(Memory) else { return Vec::new() };
    let mut known = OWNERS.lock().unwrap_or_else(PoisonError::into_inner);
    let streams = stdio::unused();
    let is_new = |stream: &&Unused| match known.get(stream) {
        Some(&owner) => owner.is_some_and(|it| memory.stream_of(it) != Some(stream.address)),
        None => true,
    };
    let mut found: BTreeMap<_, _> =
        streams.iter().filter(is_new).map(|it| (it.address, None)).collect();
    if !found.is_empty() {
        memory.search(&mut found);
    }
    let owner =
        |stream: Unused| (stream, *found.get(&stream.address).unwrap_or_else(|| &known[&stream]));
    *known = streams.into_iter().map(owner).collect();

    let standard =
        STANDARD.iter().filter_map(|&(name, at)| memory.word(symbol(name)?.addr().get() + at));
    let mut objects: Vec<_> = known.values().flatten().copied().chain(standard).collect();
    objects.sort_unstable();
    objects.dedup();
    let filebuf = |object: usize| {
        let stream = memory.stream_of(object).filter(|&stream| stream != 0)?;
        // SAFETY: a filebuf's stream is null or open.
        Some(Filebuf { fd: unsafe { libc::fileno(stream as _) }, object: object as _ })
    };
    let mut filebufs: Vec<_> = objects.into_iter().filter_map(filebuf).collect();
    // A resumed process may have other addresses, and must flush in the same order.
    filebufs.sort_by_key(|filebuf| filebuf.fd);
    filebufs
}

impl Filebuf {
    fn layout(&self) -> Layout {
        // SAFETY: the object has just been found, and the copy is only looked at.
        unsafe { self.object.read_volatile() }
    }

    pub fn holds_output(&self) -> bool {
        let [start, next, _] = self.layout().output;
        next > start
    }

    pub fn flush(&self) {
        // SAFETY: this is `pubsync`. The caller has made sure that there is no other thread.
        unsafe {
            let functions = self.layout().functions as *const extern "C" fn(*mut Layout) -> c_int;
            (*functions.add(SYNC))(self.object);
        }
    }

    pub fn unread(&self) -> Vec<u8> {
        let Layout {
            input: [_, next, end],
            set_aside: [replaced, last],
            has_pushed_back,
            buffer_size,
            ..
        } = self.layout();
        let Ok(memory) = File::open("/proc/self/mem").map(Memory) else { return Vec::new() };
        let rest = (has_pushed_back != 0).then_some((replaced + 1, last));
        let areas = std::iter::once((next, end)).chain(rest);
        let within_buffer = areas.filter(|&(start, end)| end.wrapping_sub(start) <= buffer_size);
        within_buffer.filter_map(|(start, end)| memory.bytes(start, end)).flatten().collect()
    }

    /// Makes `unread` all that it holds.
    pub fn restore(&self, unread: &[u8]) {
        // SAFETY: the program is inside its restore, and the bytes that are stored fit the buffer.
        unsafe {
            let object = &mut *self.object;
            let length = if object.buffer == 0 { 0 } else { unread.len().min(object.buffer_size) };
            (object.buffer as *mut u8).copy_from(unread.as_ptr(), length);
            object.input = [object.buffer, object.buffer, object.buffer + length];
            object.output = [0; 3];
            (object.is_reading, object.is_writing) = (u8::from(length > 0), 0);
            object.has_pushed_back = 0;
        }
    }
}
