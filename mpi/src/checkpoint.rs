//! The checkpoints of `undying.h`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use undying_runtime::session::{self, CheckpointError, Restored};

use crate::calls::errhandler;
use crate::extension::{Failure, run};
use crate::state::State;

/// The memory that the program has named for its checkpoints.
#[derive(Default)]
pub struct Protected {
    regions: BTreeMap<String, Region>,
    prologue_ended: bool,
}

#[derive(Clone, Copy)]
enum Region {
    Fixed(*mut u8, usize),
    /// Where the program keeps an address and a size.
    Resizable(*mut *mut u8, *mut usize),
}

impl Region {
    fn fixed_size(self) -> Option<usize> {
        if let Region::Fixed(_, size) = self { Some(size) } else { None }
    }

    /// `None` if it has a size but no memory.
    fn span(self) -> Option<(*mut u8, usize)> {
        let (start, size) = match self {
            Region::Fixed(start, size) => (start, size),
            // SAFETY: the program vouched for both when it protected them.
            Region::Resizable(start, size) => unsafe { (*start, *size) },
        };
        match size {
            0 => Some((std::ptr::dangling_mut(), 0)),
            _ => (!start.is_null() && size <= isize::MAX as usize).then_some((start, size)),
        }
    }

    /// Memory for `size` restored bytes.
    fn make_room(self, size: usize) -> *mut u8 {
        if let Region::Resizable(start, bytes) = self {
            // SAFETY: the program vouched for both, and frees the memory itself.
            unsafe { (*start, *bytes) = (libc::malloc(size.max(1)).cast(), size) };
        }
        let exhausted = || session::abort(1, "there is no memory to restore its checkpoint into");
        self.span().unwrap_or_else(exhausted).0
    }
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
    let stored = std::mem::take(&mut restored.items);
    let stored_size = |name| stored.iter().find(|(it, _)| it == name).map_or(0, |&(_, size)| size);
    let size_of =
        |name, region: &Region| region.fixed_size().map_or(stored_size(name), |it| it as u64);
    let wanted: Vec<_> =
        protected.regions.iter().map(|(name, it)| (name.clone(), size_of(name, it))).collect();
    if wanted != stored {
        session::abort(
            1,
            &format!("its checkpoint holds {stored:?}, but it has protected {wanted:?}"),
        );
    }
    for (region, (_, size)) in protected.regions.values().zip(wanted) {
        let (start, size) = (region.make_room(size as usize), size as usize);
        restored.read_item(|offset, piece| {
            assert!(offset + piece.len() <= size);
            // SAFETY: the program vouched for the region when it protected it.
            unsafe { start.add(offset).copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
        });
    }
}

/// # Safety
/// `name` is null or a C string.
unsafe fn protect(function: &'static str, name: *const c_char, region: Option<Region>) -> i32 {
    run(function, |call| {
        // SAFETY: the caller vouches for it.
        let name =
            (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_str().ok()).flatten();
        let Some((name, region)) = name.zip(region) else {
            return Err(Failure::argument("it needs a name in UTF-8, and memory"));
        };
        let protected = &mut call.protected;
        if protected.prologue_ended
            && protected.regions.get(name).is_none_or(|old| old.fixed_size() != region.fixed_size())
        {
            return Err(CheckpointError::Order(
                "after the prologue, a region can only move; it keeps its name and size",
            )
            .into());
        }
        protected.regions.insert(name.to_owned(), region);
        call.guard.keep_prologue();
        Ok(0)
    })
}

/// # Safety
/// `name` is a C string, and the region stays valid until its name is used again or the job ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_protect(name: *const c_char, data: *mut u8, bytes: usize) -> i32 {
    let region = Some(Region::Fixed(data, bytes)).filter(|region| region.span().is_some());
    // SAFETY: the caller vouches for the name.
    unsafe { protect("undying_protect", name, region) }
}

/// # Safety
/// As for [`undying_protect`], and at each checkpoint the two variables describe valid memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_protect_resizable(
    name: *const c_char,
    data: *mut *mut u8,
    bytes: *mut usize,
) -> i32 {
    let region = (!data.is_null() && !bytes.is_null()).then_some(Region::Resizable(data, bytes));
    // SAFETY: the caller vouches for the name.
    unsafe { protect("undying_protect_resizable", name, region) }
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
        errhandler::release_outlived(call);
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
        let mut items = Vec::new();
        for (name, region) in &regions {
            let lacking = || Failure::argument(format!("{name:?} has a size but no memory"));
            let (start, size) = region.span().ok_or_else(lacking)?;
            // SAFETY: the program vouched for the region when it protected it.
            items.push((name.as_str(), unsafe { std::slice::from_raw_parts(start, size) }));
        }
        Ok(call.guard.checkpoint(objects, &items).map(|()| 0)?)
    })
}
