//! Everything that the C interface keeps beyond the runtime's own objects.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use undying_runtime::point::Message;
use undying_runtime::{Communicator, Datatype, Group};

use crate::abi::*;
use crate::calls::attribute::{Attributes, Keyval};
use crate::calls::buffered::Attachment;
use crate::calls::errhandler::Errhandler;
use crate::calls::error_code::ErrorCodes;
use crate::calls::info::Info;
use crate::calls::lifecycle::Lifecycle;
use crate::calls::operation::UserFunction;
use crate::calls::type_constructor::Recipe;
use crate::checkpoint::Protected;
use crate::predefined;
use crate::table::{Kind, Table};

pub struct State {
    pub communicators: Table<CommEntry>,
    pub datatypes: Table<TypeEntry>,
    pub errhandlers: Table<Errhandler>,
    pub groups: Table<Group>,
    pub infos: Table<Info>,
    pub keyvals: Table<Keyval>,
    /// Each with the handle of the communicator that it came on, or of its handler once that is freed.
    pub messages: Table<(Message, i32)>,
    pub operations: Table<Rc<UserFunction>>,
    pub sessions: Table<SessionEntry>,
    /// The datatypes that count as predefined but are made on demand, by combiner and arguments.
    pub looked_up_types: BTreeMap<(i32, [i32; 2]), i32>,
    /// The error handlers of freed communicators, each with one reference.
    pub outliving_handlers: BTreeSet<i32>,
    pub send_buffer: Option<Attachment>,
    pub error_codes: ErrorCodes,
    pub lifecycle: Lifecycle,
    pub protected: Protected,
}

pub struct CommEntry {
    pub communicator: Rc<Communicator>,
    pub errhandler: i32,
    pub name: Vec<u8>,
    pub hints: Info,
    pub attributes: Attributes,
    pub send_buffer: Option<Attachment>,
}

pub struct TypeEntry {
    pub definition: Definition,
    pub name: Vec<u8>,
    pub attributes: Attributes,
}

/// What a datatype's descendants keep of it, even after it is freed.
#[derive(Clone)]
pub struct Definition {
    pub layout: Rc<Datatype>,
    /// `None` for a named type.
    pub recipe: Option<Rc<Recipe>>,
    /// Its handle, if it is predefined and so lasts for ever.
    pub permanent: Option<i32>,
    pub committed: bool,
}

pub struct SessionEntry {
    pub errhandler: i32,
    pub send_buffer: Option<Attachment>,
}

impl CommEntry {
    pub fn new(communicator: Communicator, errhandler: i32) -> CommEntry {
        let (name, hints, attributes) = Default::default();
        CommEntry {
            communicator: Rc::new(communicator),
            errhandler,
            name,
            hints,
            attributes,
            send_buffer: None,
        }
    }
}

impl From<Definition> for TypeEntry {
    fn from(definition: Definition) -> TypeEntry {
        TypeEntry { definition, name: Vec::new(), attributes: Attributes::default() }
    }
}

impl State {
    #[cold]
    pub fn new() -> Box<State> {
        let mut state = Box::new(State {
            communicators: Table::new(Kind::COMMUNICATOR),
            datatypes: Table::new(Kind::DATATYPE),
            errhandlers: Table::new(Kind::ERRHANDLER),
            groups: Table::new(Kind::GROUP),
            infos: Table::new(Kind::INFO),
            keyvals: Table::new(Kind::KEYVAL),
            messages: Table::new(Kind::MESSAGE),
            operations: Table::new(Kind::OPERATION),
            sessions: Table::new(Kind::SESSION),
            looked_up_types: BTreeMap::new(),
            outliving_handlers: BTreeSet::new(),
            send_buffer: None,
            error_codes: ErrorCodes::default(),
            lifecycle: Lifecycle::default(),
            protected: Protected::default(),
        });
        for (handle, name, layout) in predefined::datatypes() {
            let definition =
                Definition { layout, recipe: None, permanent: Some(handle), committed: true };
            state.datatypes.define(handle, TypeEntry { name: name.into(), ..definition.into() });
        }
        for (handle, errhandler) in Errhandler::predefined() {
            state.errhandlers.define(handle, errhandler);
        }
        state.groups.define(MPI_GROUP_EMPTY, Group::default());
        state.infos.define(MPI_INFO_ENV, Info::default());
        state
    }
}
