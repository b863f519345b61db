//! The life of a writer: a fork of the rank that stores its own image, and exits.

use std::fs;
use std::io;
use std::sync::atomic::Ordering::SeqCst;

use bincode::Options;
use undying_log::sealed;
use undying_os::{fail_point, process};
use undying_protocol::control::Report;
use undying_tether::Tether;

use super::contents::{self, KeptFile};
use super::kernel::KernelState;
use super::layout::{Bounds, Layout, Region};
use super::pages::{self, Pages};
use super::surroundings::{MappedFile, Surroundings};
use super::swap::Thawed;
use super::{Refusal, load, maps};
use crate::Footprint;
use crate::fork::{Forked, Quiet, fork_detached};
use crate::park::stand_by;
use crate::store::{Checkpoint, END_OF_IMAGE, IMAGE, Store};
use crate::x86_64::{resumable, thread_pointer};

/// Room for what the writer itself maps, and bounds on a mapping's size in `smaps` and encoded.
const SPARE_MAPPINGS: usize = 64;
const DETAIL_BYTES: usize = 1536;
const ENCODED_BYTES: usize = 80;

pub enum Imaged {
    /// In the rank, which must report `Imaging` next.
    Writer(i32),
    /// In a process that has loaded the image.
    Thawed(Thawed),
}

/// Forks a writer. `head` and the `kept` files go into its image.
pub fn fork_writer(
    tether: &Tether,
    head: &Checkpoint,
    kept: &[KeptFile],
) -> Result<Imaged, Refusal> {
    Bounds::check_settable()?;
    let (quiet, parent) = (Quiet::new(), tether.board().started().incarnation);
    match fork_detached().map_err(|error| format!("fork: {error}"))? {
        Forked::Original { copy } => return Ok(Imaged::Writer(copy)),
        Forked::Copy => fail_point::reach("image-forked"),
    }
    let kernel = KernelState::capture();
    stand_by(tether, c"undying-image");
    tether.await_orders(|orders| {
        let is_named = orders.image_writer.load(SeqCst) == process::real_pid();
        if !is_named && orders.start().incarnation > parent {
            // The rank died before it could report this writer.
            process::exit_now(1);
        }
        is_named.then_some(())
    });

    let store = Store(tether.settings().job_dir.clone());
    let surroundings = Surroundings::capture(head.job, &files_of_last_image(tether, &store));
    let surroundings = surroundings.unwrap_or_else(|reason| give_up(tether, reason));
    let unstored =
        |error: io::Error| -> ! { give_up(tether, format!("it cannot be stored: {error}")) };
    let mut draft = Draft::begin(&store, head, surroundings).unwrap_or_else(|it| unstored(it));
    let handover = resumable(|stack_pointer| match draft.finish(stack_pointer, kept) {
        Ok(()) => process::exit_now(0),
        Err(error) => unstored(error),
    });

    let environment = draft.layout.bounds.environment;
    std::mem::forget(draft.file);
    draft.pages.abandon();
    // SAFETY: `resumable` returns only in a process that has loaded the image.
    unsafe {
        kernel.restore();
        Ok(Imaged::Thawed(Thawed::take_over(handover, environment, quiet)))
    }
}

fn give_up(tether: &Tether, reason: Refusal) -> ! {
    tether.report(Report::ImageFailed(reason));
    process::exit_now(1)
}

fn files_of_last_image(tether: &Tether, store: &Store) -> Vec<MappedFile> {
    let path = store.checkpoint(tether.rank, tether.orders().checkpoint.load(SeqCst));
    load::open(&path).map(|(surroundings, _)| surroundings.files).unwrap_or_default()
}

/// The job's own files may be on the same disk, so images must not be what fills it. Each of the
/// `ranks` is taken to want as much at the same time.
fn check_room(store: &Store, ranks: u64) -> io::Result<()> {
    let wanted = Footprint::measure().private_bytes * (ranks + 1);
    match rustix::fs::statvfs(&store.0)? {
        // Some file systems give no figures.
        disk if disk.f_blocks == 0 || disk.f_bavail * disk.f_frsize >= wanted => Ok(()),
        _ => Err(io::Error::other("it would fill the job directory's disk")),
    }
}

/// An image whose memory is still to be written, and all the room that doing so will take: a heap
/// that changed meanwhile would be stored torn.
struct Draft {
    file: sealed::Writer,
    surroundings: Surroundings,
    layout: Layout,
    pages: Pages,
    details: Vec<u8>,
    encoded: Vec<u8>,
}

impl Draft {
    fn begin(store: &Store, head: &Checkpoint, surroundings: Surroundings) -> io::Result<Draft> {
        fs::create_dir_all(store.checkpoints())?;
        // A writer on a host that was cut off may still have the old draft open.
        let path = store.image_draft(head.rank);
        let _ = fs::remove_file(&path);
        check_room(store, head.place.peers.len() as u64)?;
        let mut file = sealed::Writer::create(&path, IMAGE)?;
        file.value(head)?;
        file.value(&surroundings)?;
        let listed = maps::read()?;
        let count = maps::parse(&listed).count() + SPARE_MAPPINGS;
        let layout = Layout {
            regions: Vec::with_capacity(count),
            bounds: Bounds::capture(),
            auxiliary_vector: fs::read("/proc/self/auxv")?,
            stack_pointer: 0,
            thread_pointer: thread_pointer(),
        };
        let details = vec![0; listed.len() + count * DETAIL_BYTES];
        let encoded = Vec::with_capacity(count * ENCODED_BYTES);
        Ok(Draft { file, surroundings, layout, pages: Pages::new()?, details, encoded })
    }

    fn finish(&mut self, stack_pointer: usize, kept: &[KeptFile]) -> io::Result<()> {
        self.write_memory(stack_pointer)?;
        fail_point::reach("image-drafted");
        contents::write(kept, &mut self.file)?;
        self.file.section(END_OF_IMAGE)?;
        self.file.sync()
    }

    /// Allocates nothing.
    fn write_memory(&mut self, stack_pointer: usize) -> io::Result<()> {
        let layout = &mut self.layout;
        layout.stack_pointer = stack_pointer;
        layout.bounds.note_end_of_heap();
        let mappings = maps::parse(maps::read_details(&mut self.details)?);
        let stored = mappings.filter(|mapping| !mapping.is_left_out());
        layout.regions.extend(stored.map(|mapping| Region::of(&mapping, &self.surroundings)));
        bincode::options().serialize_into(&mut self.encoded, layout).map_err(io::Error::other)?;
        self.file.section(&self.encoded)?;
        for region in layout.regions.iter().filter(|region| region.stored_bytes > 0) {
            self.pages.write(region, &mut self.file)?;
        }
        pages::finish(&mut self.file)
    }
}
