//! Having a durable image of the rank written, and going on from one.

use std::ops::Add;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use undying_checkpoint::image::{self, Imaged, KeptFile, Thawed};
use undying_checkpoint::store::Checkpoint;
use undying_checkpoint::{Footprint, Unfit};
use undying_os::{fail_point, process};
use undying_protocol::control::Report;
use undying_protocol::endpoint::Place;
use undying_tether::Tether;

use super::life::now;
use super::medium::SharedLog;
use super::snapshots::Prepared;
use super::{Session, stub};

/// The user is told once an image has waited this long for a prologue to end.
const LONG_PROLOGUE: Duration = Duration::from_secs(5);

/// Does not return if this process is the rank's program, and is to load an image instead of running.
/// It must be called before the process has a second thread.
pub fn thaw_if_ordered() {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    let _inside = undying_recorder::enter();
    let Some(tether) = undying_tether::get().filter(|_| !HAS_LOOKED.swap(true, Relaxed)) else {
        return;
    };
    undying_checkpoint::Sequences::of_libc();
    if undying_recorder::is_wanted_for_image() {
        stub::note_origin(tether);
        if tether.board().take_seat() {
            stub::leave_behind_if_wrapped(tether);
            image::thaw(tether);
        }
    }
}

impl Session {
    /// True if an image was begun. The caller may then be the process that has loaded it.
    pub(super) fn try_image(&mut self, tether: &'static Tether) -> bool {
        // A line must hold the whole prologue of a program that takes checkpoints.
        if !self.may_trim() {
            if self.life.first_asked_for_image.get_or_insert_with(now).add(LONG_PROLOGUE) < now() {
                tether.ask(Report::ImageDeclined("it has not called undying_restore yet".into()));
            }
            return false;
        }
        let Some(place) = self.endpoint.place_of_image() else { return false };
        let taken = self.fork_writer(tether, place);
        taken.map_err(|unfit| tether.ask(Report::ImageDeclined(unfit.to_string()))).is_ok()
    }

    fn fork_writer(&mut self, tether: &'static Tether, place: Place) -> Result<(), Unfit> {
        let fits = match Footprint::measure().check_fork(tether.host.ranks_here().count() as u32, 0)
        {
            Err(Unfit::Memory) => false,
            checked => checked.map(|()| true)?,
        };
        self.endpoint.medium.sockets.give_back();
        let prepared = Prepared::new()?;
        let kept =
            undying_recorder::prepare_image().map_err(|reason| Unfit::Other(reason.into()))?;
        self.life.images += 1;
        let head = Checkpoint {
            job: tether.settings().started_ns,
            rank: tether.rank,
            number: self.life.images,
            place,
            journal: prepared.saved.journal(),
            process: Vec::new(),
            objects: Vec::new(),
            items: Vec::new(),
            is_image: true,
        };
        match image::fork_writer(tether, &head, &kept).map_err(Unfit::Other)? {
            Imaged::Writer(writer) => {
                undying_checkpoint::check_threads_are_gone()
                    .inspect_err(|_| process::kill(writer))?;
                fail_point::reach("image-begun");
                tether.ask(Report::Imaging { writer });
                fail_point::reach("image-reported");
                if !fits {
                    // While the rank stands still, the two share all their memory.
                    process::await_end(writer);
                }
                let is_last = |orders: &undying_log::Orders| {
                    orders.stopping.load(SeqCst) && !orders.image_wanted.load(SeqCst)
                };
                tether.await_orders(|orders| (!is_last(orders)).then_some(()));
            }
            Imaged::Thawed(thawed) => self.go_on_from_image(tether, thawed, &prepared, &kept),
        }
        Ok(())
    }

    /// Nothing that `old` leads to is there any more.
    fn go_on_from_image(
        &mut self,
        old: &Tether,
        thawed: Thawed,
        prepared: &Prepared,
        kept: &[KeptFile],
    ) {
        undying_recorder::thaw(thawed.address);
        // A Rust program has a tether of its own, beside that of the library's recorder.
        let renewed = undying_tether::get().filter(|&tether| !std::ptr::eq(tether, old));
        let Some(tether) = renewed.or_else(|| undying_tether::reattach(thawed.address)) else {
            process::exit_now(1)
        };
        thawed.refill(tether, kept);
        prepared.wake();
        fail_point::reach("thaw-woken");

        self.life.received_before += self.endpoint.traffic().received;
        let mut medium = SharedLog::new(&tether.host, tether.rank, Some(tether));
        medium.in_step = self.endpoint.medium.in_step;
        // Its descriptors are closed already, and their numbers may be the program's now.
        std::mem::forget(self.endpoint.transplant(medium));
        self.life.restored = self.life.checkpoints;
        self.life.notes.forget_times();
        self.settle_in(tether);
        tether.board().thawing.store(false, SeqCst);
        tether.ask(Report::Jumped);
        fail_point::reach("thaw-reported");
    }
}
