//! The checkpoints of `undying.h`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use undying_runtime::session::{self, CheckpointError, Restored};

use crate::extension::{Failure, run};
use crate::state::State;

/// The memory that the program has named for its checkpoints.
#[derive(Default)]
pub struct Protected {
    regions: BTreeMap<String, (*mut u8, usize)>,
    prologue_ended: bool,
}

/// Evaluates `$body` for each table of handles, in turn.
macro_rules! each_table {
    ($state:expr, |$table:ident| $body:expr) => {
        each_table!($state, $table, $body, communicators datatypes errhandlers groups infos keyvals operations sessions)
    };
    ($state:expr, $table:ident, $body:expr, $($field:ident)*) => {
        [$({ let $table = &mut $state.$field; $body }),*]
    };
}

fn check_no_matched_message(state: &State) -> Result<(), CheckpointError> {
    match state.messages.made().next() {
        Some(_) => Err(CheckpointError::Busy("a message was matched and not received".into())),
        None => Ok(()),
    }
}

fn fill(protected: &Protected, restored: &mut Restored) {
    let wanted: Vec<_> =
        protected.regions.iter().map(|(name, &(_, size))| (name.clone(), size as u64)).collect();
    if wanted != restored.items {
        session::abort(
            1,
            &format!("its checkpoint holds {:?}, but it has protected {wanted:?}", restored.items),
        );
    }
    for &(start, size) in protected.regions.values() {
        restored.read_item(|offset, piece| {
            assert!(offset + piece.len() <= size);
            // SAFETY: the program vouched for the region when it protected it.
            unsafe { start.add(offset).copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        });
    }
}

/// # Safety
/// `name` is a C string, and the region stays valid until its name is used again or the job ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_protect(name: *const c_char, data: *mut u8, bytes: usize) -> i32 {
    run("undying_protect", |call| {
        // SAFETY: the caller vouches for it.
        let name =
            (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_str().ok()).flatten();
        let Some(name) =
            name.filter(|_| bytes == 0 || !data.is_null() && bytes <= isize::MAX as usize)
        else {
            return Err(Failure::argument("it needs a name in UTF-8, and memory"));
        };
        let protected = &mut call.protected;
        if protected.prologue_ended
            && protected.regions.get(name).is_none_or(|&(_, size)| size != bytes)
        {
            return Err(CheckpointError::Order(
                "after the prologue, a region can only move; it keeps its name and size",
            )
            .into());
        }
        let start = if bytes == 0 { std::ptr::dangling_mut() } else { data };
        protected.regions.insert(name.to_owned(), (start, bytes));
        call.guard.keep_prologue();
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_restore() -> i32 {
    run("undying_restore", |call| {
        check_no_matched_message(call)?;
        let restored = call.guard.end_prologue()?;
        each_table!(call, |table| table.end_prologue());
        call.protected.prologue_ended = true;
        let Some(mut restored) = restored else { return Ok(0) };
        let communicators: Vec<_> =
            call.communicators.all().map(|entry| entry.communicator.clone()).collect();
        call.guard.objects.restore_counters(&communicators, &restored.objects);
        fill(&call.protected, &mut restored);
        Ok(1)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_checkpoint() -> i32 {
    run("undying_checkpoint", |call| {
        check_no_matched_message(call)?;
        let late = each_table!(call, |table| table.late_handle()).into_iter().flatten().next();
        if let Some(noun) = late.filter(|_| call.protected.prologue_ended) {
            return Err(CheckpointError::Busy(format!(
                "a {noun} that was made after the prologue is not freed"
            ))
            .into());
        }
        let communicators: Vec<_> =
            call.communicators.all().map(|entry| entry.communicator.clone()).collect();
        let objects = call.guard.objects.save_counters(&communicators);
        let regions = call.protected.regions.clone();
        let items: Vec<_> = (regions.iter())
            .map(|(name, &(start, size))| {
                // SAFETY: the program vouched for the region when it protected it.
                (name.as_str(), unsafe { std::slice::from_raw_parts(start, size) })
            })
            .collect();
        Ok(call.guard.checkpoint(objects, &items).map(|()| 0)?)
    })
}
