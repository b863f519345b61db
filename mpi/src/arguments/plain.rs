//! The arguments of most sends and receives: one run of bytes, one real peer and one tag.
//!
//! Recognising them builds no error and no [`Data`], which saves a third of a small message's time in
//! the library. Any others, wrong ones too, take the general path.

use undying_runtime::point::Route;
use undying_runtime::session::{Destination, Guard};
use undying_runtime::{Data, Element};

use super::{Buffer, Handle, valid_tag};
use crate::call::Call;

#[derive(Clone, Copy)]
pub struct Plain {
    pub route: Route,
    start: *mut u8,
    pub bytes: usize,
    element: Option<Element>,
}

impl Plain {
    #[inline(always)]
    pub fn of(call: &Call, buf: &Buffer, peer: i32, tag: i32, comm: Handle) -> Option<Plain> {
        let definition = &call.datatypes.find(buf.datatype.raw)?.definition;
        let bytes = definition.layout.plain_bytes(usize::try_from(buf.count).ok()?)?;
        let start = buf.address.raw;
        let is_memory = !start.is_null() && !buf.address.is_in_place();
        if !(definition.committed && is_memory && bytes <= isize::MAX as usize) {
            return None;
        }
        let agrees = |data: Data| (data.run(), data.bytes()) == (Some(start), bytes);
        debug_assert!(buf.data(call).is_ok_and(agrees));
        let communicator = &call.communicators.find(comm.raw)?.communicator;
        let peer = usize::try_from(peer).ok().filter(|&peer| peer < communicator.peers().size())?;
        let route = Route::new(communicator, peer, valid_tag(tag)?);
        Some(Plain { route, start, bytes, element: definition.layout.element() })
    }

    #[inline(always)]
    pub fn send(self, guard: &mut Guard, may_hold: bool) {
        // SAFETY: the entry point vouched for the buffer.
        let bytes = unsafe { std::slice::from_raw_parts(self.start, self.bytes) };
        guard.holding_if(may_hold, |guard| self.route.send_bytes(guard, bytes, self.element));
    }

    #[inline(always)]
    pub fn destination(self) -> Destination {
        // SAFETY: the entry point vouched for the buffer, and the standard makes the program keep it.
        unsafe { Destination::contiguous(self.start, self.bytes) }
    }
}
