//! Maps handles to objects.
//!
//! A handle's top two bits say whether it is null, predefined or made by the program, and the next
//! four give its kind, so that a handle of one kind is never taken for another.

use std::collections::BTreeSet;

use slab::Slab;
use undying_runtime::{Error, ErrorClass, Result};

use crate::abi::*;
use crate::arguments::Handle;

const MADE: i32 = 0b11 << 30;
const KIND: i32 = 0b1111 << 26;
const INDEX: i32 = (1 << 26) - 1;

#[derive(Clone, Copy)]
pub struct Kind {
    pub null: i32,
    noun: &'static str,
    class: ErrorClass,
}

impl Kind {
    pub const COMMUNICATOR: Kind = Kind::new(MPI_COMM_NULL, "communicator", ErrorClass::Comm);
    pub const DATATYPE: Kind = Kind::new(MPI_DATATYPE_NULL, "datatype", ErrorClass::Type);
    pub const ERRHANDLER: Kind =
        Kind::new(MPI_ERRHANDLER_NULL, "error handler", ErrorClass::Errhandler);
    pub const GROUP: Kind = Kind::new(MPI_GROUP_NULL, "group", ErrorClass::Group);
    pub const INFO: Kind = Kind::new(MPI_INFO_NULL, "info object", ErrorClass::Info);
    pub const KEYVAL: Kind = Kind::new(MPI_KEYVAL_INVALID, "attribute key", ErrorClass::Keyval);
    pub const MESSAGE: Kind = Kind::new(MPI_MESSAGE_NULL, "message", ErrorClass::Request);
    pub const OPERATION: Kind = Kind::new(MPI_OP_NULL, "operation", ErrorClass::Op);
    pub const REQUEST: Kind = Kind::new(MPI_REQUEST_NULL, "request", ErrorClass::Request);
    pub const SESSION: Kind = Kind::new(MPI_SESSION_NULL, "session", ErrorClass::Session);

    const fn new(null: i32, noun: &'static str, class: ErrorClass) -> Kind {
        Kind { null, noun, class }
    }

    #[inline]
    pub fn encode(self, index: usize) -> i32 {
        assert!(index <= INDEX as usize, "the program holds more than 2^26 {}s", self.noun);
        MADE | self.null | index as i32
    }

    #[inline]
    pub fn decode(self, raw: i32) -> Option<usize> {
        (raw & !INDEX == MADE | self.null).then_some((raw & INDEX) as usize)
    }

    pub fn includes(self, raw: i32) -> bool {
        raw & KIND == self.null
    }

    #[cold]
    pub fn invalid(self, Handle { raw, name }: Handle) -> Error {
        match raw {
            _ if raw == self.null => {
                Error::new(self.class, format_args!("{name} is the null {}", self.noun))
            }
            MPI_COMM_WORLD | MPI_COMM_SELF if self.includes(raw) => Error::new(
                self.class,
                format_args!("{name} exists only between MPI_Init and MPI_Finalize"),
            ),
            _ => Error::new(
                self.class,
                format_args!("{name} ({raw:#x}) is not a valid {}", self.noun),
            ),
        }
    }
}

/// Slots are taken and freed only by the program's own calls, so handles do not depend on timing.
pub struct Table<T> {
    kind: Kind,
    predefined: Vec<Option<(i32, T)>>,
    made: Slab<T>,
    /// The slots whose objects were made in the prologue, and so outlast a checkpoint.
    early: BTreeSet<usize>,
}

/// The low bits number the predefined handles; the top bit sets the pair datatypes apart.
#[inline]
fn predefined_slot(raw: i32) -> usize {
    (raw & 0x7f | (raw >> 24) & 0x80) as usize
}

impl<T> Table<T> {
    pub fn new(kind: Kind) -> Table<T> {
        Table { kind, predefined: Vec::new(), made: Slab::new(), early: BTreeSet::new() }
    }

    pub fn define(&mut self, raw: i32, object: T) {
        let slot = predefined_slot(raw);
        self.predefined.resize_with(self.predefined.len().max(slot + 1), || None);
        self.predefined[slot] = Some((raw, object));
    }

    pub fn undefine(&mut self, raw: i32) {
        self.predefined[predefined_slot(raw)] = None;
    }

    pub fn insert(&mut self, object: T) -> i32 {
        self.kind.encode(self.made.insert(object))
    }

    #[inline]
    pub fn find(&self, raw: i32) -> Option<&T> {
        match self.kind.decode(raw) {
            Some(index) => self.made.get(index),
            None => self
                .predefined
                .get(predefined_slot(raw))?
                .as_ref()
                .filter(|entry| entry.0 == raw)
                .map(|entry| &entry.1),
        }
    }

    pub fn find_mut(&mut self, raw: i32) -> Option<&mut T> {
        match self.kind.decode(raw) {
            Some(index) => self.made.get_mut(index),
            None => self
                .predefined
                .get_mut(predefined_slot(raw))?
                .as_mut()
                .filter(|entry| entry.0 == raw)
                .map(|entry| &mut entry.1),
        }
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Result<&T> {
        self.find(handle.raw).ok_or_else(|| self.kind.invalid(handle))
    }

    pub fn get_mut(&mut self, handle: Handle) -> Result<&mut T> {
        let kind = self.kind;
        self.find_mut(handle.raw).ok_or_else(|| kind.invalid(handle))
    }

    /// Fails unless [`Table::remove`] would succeed.
    pub fn check_removable(&self, handle: Handle) -> Result<usize> {
        self.get(handle)?;
        let refusal = || {
            Error::new(
                self.kind.class,
                format_args!("{} is predefined and cannot be freed", handle.name),
            )
        };
        self.kind.decode(handle.raw).ok_or_else(refusal)
    }

    pub fn remove(&mut self, handle: Handle) -> Result<T> {
        let index = self.check_removable(handle)?;
        self.early.remove(&index);
        Ok(self.made.remove(index))
    }

    pub fn remove_made(&mut self) {
        self.made.clear();
        self.early.clear();
    }

    pub fn end_prologue(&mut self) {
        self.early = self.made.iter().map(|(index, _)| index).collect();
    }

    /// What this table holds, if one of them was made after the prologue.
    pub fn late_handle(&self) -> Option<&'static str> {
        (self.made.len() > self.early.len()).then_some(self.kind.noun)
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.predefined.iter().flatten().map(|(_, object)| object).chain(self.made())
    }

    pub fn made(&self) -> impl Iterator<Item = &T> {
        self.made.iter().map(|(_, object)| object)
    }

    pub fn made_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.made.iter_mut().map(|(_, object)| object)
    }
}
