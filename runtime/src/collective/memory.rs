//! The memory behind a schedule's spans.

use undying_collectives::{Area, SCRATCH_AREAS, Schedule, Span};
use undying_os::x86_64::copy;
use undying_protocol::label::{Call, Label};
use undying_protocol::{Buffer, Payload};

use super::Items;
use crate::session::Destination;
use crate::{Data, Result, ensure, error};

/// Touching fresh pages costs more than the reduction, so scratch memory is kept, up to this much.
const KEPT_SCRATCH_BYTES: usize = 64 << 20;
const KEPT_WORKSPACES: usize = 8;
const UNIT: usize = size_of::<u128>();

/// Scratch memory, reused from one call to the next. Only the capacity is used, and the element type
/// gives the strictest alignment that C has.
#[derive(Default)]
pub(super) struct Workspace([Vec<u128>; SCRATCH_AREAS]);

/// Those that no collective is using.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "a workspace moves in and out on every collective")]
pub(crate) struct Workspaces(Vec<Box<Workspace>>);

impl Workspace {
    /// Room for the offsets from `low` to `high`. Returns the address of offset 0.
    #[inline]
    fn reserve(&mut self, area: usize, (low, high): (isize, isize)) -> Result<*mut u8> {
        let (memory, low) = (&mut self.0[area], low & -(UNIT as isize));
        // One unit more, for an operation that assigns whole structs, trailing padding included.
        let units = high.abs_diff(low).div_ceil(UNIT) + 1;
        let shortage = |_| error!(NoMemory, "no memory for {} bytes of scratch space", high - low);
        memory.try_reserve_exact(units).map_err(shortage)?;
        Ok(memory.as_mut_ptr().cast::<u8>().wrapping_offset(-low))
    }
}

impl Workspaces {
    #[inline(always)]
    pub(super) fn keep(&mut self, workspace: Option<Box<Workspace>>) {
        if let Some(mut workspace) = workspace.filter(|_| self.0.len() < KEPT_WORKSPACES) {
            let is_large = |memory: &&mut Vec<u128>| memory.capacity() * UNIT > KEPT_SCRATCH_BYTES;
            workspace.0.iter_mut().filter(is_large).for_each(|memory| *memory = Vec::new());
            self.0.push(workspace);
        }
    }
}

/// An area whose items are one run of bytes, as nearly all are.
#[derive(Clone, Copy)]
struct Flat {
    start: *mut u8,
    item_bytes: usize,
    bytes: usize,
}

/// What an item is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grain {
    Element,
    Byte,
    /// In scratch, it is packed in this many bytes.
    Block(usize),
}

pub(super) struct Areas<'t> {
    pub input: &'t Items,
    pub output: &'t Items,
    pub places: &'t Places,
}

/// Where each area lies.
pub(super) struct Places {
    grain: Grain,
    flat: [Option<Flat>; 2 + SCRATCH_AREAS],
    /// The origins of scratch elements.
    scratch: [*mut u8; SCRATCH_AREAS],
}

/// The packed bytes of a span.
pub(super) enum Memory {
    Run { start: *mut u8, bytes: usize },
    Scattered(Window),
}

/// The `bytes` packed bytes of `data` from `skip`.
pub(super) struct Window {
    data: Data,
    skip: usize,
    bytes: usize,
}

#[inline(always)]
fn index(area: Area) -> usize {
    match area {
        Area::Input => 0,
        Area::Output => 1,
        Area::Scratch(index) => 2 + index,
    }
}

#[inline(always)]
fn flatten(items: &Items, grain: Grain) -> Option<Flat> {
    let Items::Uniform { whole, each } = items else { return None };
    let item_bytes = if grain == Grain::Byte { 1 } else { each * whole.datatype().size() };
    Some(Flat { start: whole.run()?, item_bytes, bytes: whole.bytes() })
}

impl Places {
    #[inline(always)]
    pub fn new(input: &Items, output: &Items, grain: Grain) -> Places {
        let flat = [flatten(input, grain), flatten(output, grain), None, None, None];
        Places { grain, flat, scratch: [std::ptr::null_mut(); SCRATCH_AREAS] }
    }

    /// Lays out the schedule's scratch, if it has any, in a workspace that must outlive its use.
    #[inline(always)]
    pub fn add_scratch(
        &mut self,
        input: &Items,
        schedule: &Schedule,
        spare: &mut Workspaces,
    ) -> Result<Option<Box<Workspace>>> {
        let items = schedule.scratch_items();
        if items.iter().all(|&items| items == 0) {
            return Ok(None);
        }
        let mut workspace = spare.0.pop().unwrap_or_default();
        for (area, items) in items.into_iter().enumerate().filter(|&(_, items)| items > 0) {
            let (item_bytes, start) = match (self.grain, input) {
                (Grain::Element, Items::Uniform { whole, .. }) => {
                    let datatype = whole.datatype();
                    let origin = workspace.reserve(area, datatype.footprint(items))?;
                    self.scratch[area] = origin;
                    if !datatype.is_run(items) {
                        continue;
                    }
                    (datatype.size(), origin.wrapping_offset(datatype.true_lower_bound()))
                }
                (grain, _) => {
                    let width = if let Grain::Block(bytes) = grain { bytes } else { 1 };
                    let bytes = isize::try_from(items.saturating_mul(width)).unwrap_or(isize::MAX);
                    (width, workspace.reserve(area, (0, bytes))?)
                }
            };
            self.flat[2 + area] = Some(Flat { start, item_bytes, bytes: items * item_bytes });
        }
        Ok(Some(workspace))
    }
}

impl Areas<'_> {
    /// The start and size of a span in a flat area. Unlike a [`Memory`], they stay in registers.
    #[inline(always)]
    pub fn flat(&self, span: &Span) -> Option<(*mut u8, usize)> {
        let Flat { start, item_bytes, bytes: all } = self.places.flat[index(span.area)]?;
        let (skip, bytes) = (span.start * item_bytes, span.len * item_bytes);
        assert!(skip + bytes <= all);
        Some((start.wrapping_add(skip), bytes))
    }

    #[inline(always)]
    pub fn memory(&self, span: &Span) -> Memory {
        self.flat(span)
            .map_or_else(|| self.scattered(span), |(start, bytes)| Memory::Run { start, bytes })
    }

    /// For a span that the schedule's terms make a run: scratch blocks, and the operands of a merge.
    #[inline(always)]
    pub fn run(&self, span: &Span) -> (*mut u8, usize) {
        self.flat(span).unwrap_or_else(|| match self.scattered(span) {
            Memory::Run { start, bytes } => (start, bytes),
            Memory::Scattered(_) => unreachable!("the span is one run of bytes"),
        })
    }

    /// Where a message for the span goes, and the room there. `None` if there is none.
    #[inline(always)]
    pub fn destination(&self, span: &Span) -> Option<(Destination, usize)> {
        let (start, bytes) = match self.flat(span) {
            Some(run) => run,
            None => match self.scattered(span) {
                Memory::Run { start, bytes } => (start, bytes),
                Memory::Scattered(window) => {
                    let bytes = window.bytes;
                    return Some((Destination::Scattered(Box::new(window)), bytes));
                }
            },
        };
        // SAFETY: a collective's memory stays writable until it has finished.
        (bytes > 0).then(|| (unsafe { Destination::contiguous(start, bytes) }, bytes))
    }

    #[inline(never)]
    fn scattered(&self, span: &Span) -> Memory {
        if span.len == 0 {
            return Memory::NONE;
        }
        if self.places.grain == Grain::Byte {
            let data = self.output.span(0, 1);
            return Memory::Scattered(Window { data, skip: span.start, bytes: span.len });
        }
        let data = self.data(span);
        match (data.run(), data.bytes()) {
            (_, 0) => Memory::NONE,
            (Some(start), bytes) => Memory::Run { start, bytes },
            (None, bytes) => Memory::Scattered(Window { data, skip: 0, bytes }),
        }
    }

    /// Any span of a reduction, or one of the program's blocks.
    pub fn data(&self, span: &Span) -> Data {
        match span.area {
            Area::Input => self.input.span(span.start, span.len),
            Area::Output => self.output.span(span.start, span.len),
            Area::Scratch(area) => {
                let datatype = self.input.span(0, 0).datatype().clone();
                // SAFETY: the workspace holds every item of the area that the schedule names.
                let items = unsafe {
                    Data::new(self.places.scratch[area], span.start + span.len, datatype)
                };
                items.part(span.start, span.len)
            }
        }
    }

    #[inline(always)]
    pub fn label(&self, span: &Span, call: Call) -> Label {
        let element = match (span.area, self.input, self.output) {
            (Area::Output, _, Items::Uniform { whole, .. })
            | (Area::Input | Area::Scratch(_), Items::Uniform { whole, .. }, _) => {
                whole.datatype().element()
            }
            (Area::Output, _, Items::Listed(blocks)) | (Area::Input, Items::Listed(blocks), _) => {
                blocks[span.start].datatype().element()
            }
            _ => None,
        };
        Label::new(element, Some(call))
    }

    /// Copies as a message would. A block of scratch may have padding, which is left behind.
    #[inline(always)]
    pub fn copy(&self, from: &Span, into: &Span) -> Result {
        match (self.flat(from), self.flat(into)) {
            (Some((source, bytes)), Some((target, room)))
                if bytes == room && bytes > 0 && source.addr().abs_diff(target.addr()) >= bytes =>
            {
                // SAFETY: both runs have `bytes`, and lie apart.
                unsafe { copy(source, target, bytes) };
                Ok(())
            }
            _ => self.copy_any(from, into),
        }
    }

    #[inline(never)]
    fn copy_any(&self, from: &Span, into: &Span) -> Result {
        let (source, target) = (self.memory(from), self.memory(into));
        let (offered, room) = (source.bytes(), target.bytes());
        let fits = offered <= room || matches!(from.area, Area::Scratch(_));
        ensure!(fits, Truncate, "{offered} bytes do not fit in a buffer of {room}");
        let bytes = offered.min(room);
        match (source, target) {
            _ if bytes == 0 => {}
            (Memory::Run { start: from, .. }, Memory::Run { start: into, .. }) => {
                if from != into {
                    // SAFETY: both runs have at least `bytes`.
                    unsafe { into.copy_from(from, bytes) };
                }
            }
            (Memory::Scattered(from), Memory::Scattered(mut into)) => {
                if [&from, &into].iter().all(|window| window.bytes == window.data.bytes()) {
                    return into.data.copy_from(&from.data);
                }
                let mut stage = vec![0; bytes];
                from.read(0, &mut stage);
                into.write(0, &stage);
            }
            (Memory::Run { start, .. }, Memory::Scattered(mut into)) => {
                // SAFETY: the run has at least `bytes`.
                into.write(0, unsafe { std::slice::from_raw_parts(start, bytes) });
            }
            (Memory::Scattered(from), Memory::Run { start, .. }) => {
                // SAFETY: as above.
                from.read(0, unsafe { std::slice::from_raw_parts_mut(start, bytes) });
            }
        }
        Ok(())
    }
}

impl Memory {
    pub const NONE: Memory = Memory::Run { start: std::ptr::dangling_mut(), bytes: 0 };

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        match *self {
            Memory::Run { bytes, .. } | Memory::Scattered(Window { bytes, .. }) => bytes,
        }
    }
}

impl Payload for Window {
    fn size(&self) -> usize {
        self.bytes
    }

    fn read(&self, offset: usize, into: &mut [u8]) {
        self.data.read(self.skip + offset, into);
    }
}

impl Buffer for Window {
    fn capacity(&self) -> usize {
        self.bytes
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.data.write(self.skip + offset, bytes);
    }
}
