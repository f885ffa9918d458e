//! How a kernel's arguments become bindings, and its work items a dispatch, within an adapter's limits.

use std::ops::Range;

use rtvm_kir::{Adapter, Kernel, Memory};

use super::within;
use crate::Error;

/// What any adapter accepts as the offset of a binding.
const ALIGNMENT: usize = 256;

/// Where an argument lies. A memory is a row of buffers of [`Adapter::binding_bytes`] each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// Tells memories apart.
    pub memory: usize,
    /// A multiple of 256.
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The memory that holds the argument of this number.
    Argument(usize),
    /// A memory into which the arguments of [`Interface::gathered`] are copied before each dispatch.
    Gathered,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub source: Source,
    /// Of the memory, and within one of its buffers.
    pub bytes: Range<usize>,
    pub writable: bool,
}

/// Memory that a shader indexes as one array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Region {
    /// Each with its offset in bytes.
    pub arguments: Vec<(usize, usize)>,
    /// Consecutive pieces of the memory.
    pub pieces: Vec<Binding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    pub(super) regions: Vec<Region>,
    /// The arguments for which no binding is left, each with its bytes of [`Source::Gathered`].
    pub gathered: Vec<(usize, Range<usize>)>,
    /// The workgroups along x and y.
    pub grid: [usize; 2],
}

impl Interface {
    /// For arguments that each start a memory of their own.
    pub fn apart(kernel: &Kernel, adapter: &Adapter) -> Result<Interface, Error> {
        let places: Vec<_> = (0..kernel.arguments()).map(|memory| Place { memory, offset: 0 }).collect();
        Interface::new(kernel, adapter, &places)
    }

    pub fn new(kernel: &Kernel, adapter: &Adapter, places: &[Place]) -> Result<Interface, Error> {
        let (mut sizes, mut is_written) = (vec![0; places.len()], vec![false; places.len()]);
        for buffer in &kernel.buffers {
            if let Memory::Global { argument, writable } = buffer.memory {
                sizes[argument] = sizes[argument].max((buffer.len * buffer.element.bytes()).next_multiple_of(4));
                is_written[argument] |= writable;
            }
        }
        let used = || (0..places.len()).filter(|&argument| sizes[argument] > 0);
        let mut regions = Vec::new();
        for argument in used() {
            // A buffer that a dispatch writes may not be bound for reading too, so all in it shares a binding.
            let neighbours: Vec<_> = used().filter(|&other| places[other].memory == places[argument].memory).collect();
            let writable = neighbours.iter().any(|&other| is_written[other]);
            let members = if writable { neighbours } else { vec![argument] };
            if members[0] == argument {
                let spans = members.into_iter().map(|at| (at, places[at].offset..places[at].offset + sizes[at]));
                regions.push(Region::new(Source::Argument(argument), &spans.collect::<Vec<_>>(), writable, adapter));
            }
        }
        let gathered = gather(&mut regions, &sizes, adapter)?;
        let rows = kernel.items.div_ceil(adapter.workgroups).max(1);
        within("workgroups", kernel.items, adapter.workgroups.saturating_pow(2))?;
        Ok(Interface { regions, gathered, grid: [kernel.items.div_ceil(rows), rows] })
    }

    /// In the order of their numbers.
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.regions.iter().flat_map(|region| &region.pieces)
    }

    /// Whether one shader serves both.
    pub fn has_shader_of(&self, other: &Interface) -> bool {
        let shape = |binding: &Binding| (binding.bytes.len(), binding.writable);
        let same_arguments = |(ours, theirs): (&Region, &Region)| ours.arguments == theirs.arguments;
        self.bindings().map(shape).eq(other.bindings().map(shape))
            && self.regions.len() == other.regions.len()
            && self.regions.iter().zip(&other.regions).all(same_arguments)
    }
}

impl Region {
    fn new(source: Source, spans: &[(usize, Range<usize>)], writable: bool, adapter: &Adapter) -> Region {
        let (start, end) =
            spans.iter().fold((usize::MAX, 0), |(start, end), (_, span)| (span.start.min(start), span.end.max(end)));
        let size = adapter.binding_bytes;
        let piece = |at: usize| Binding { source, bytes: start.max(at * size)..end.min((at + 1) * size), writable };
        Region {
            arguments: spans.iter().map(|(argument, span)| (*argument, span.start - start)).collect(),
            pieces: (start / size..end.div_ceil(size)).map(piece).collect(),
        }
    }
}

/// While the bindings are too many, moves the smallest argument that is only read into a region that such share.
fn gather(regions: &mut Vec<Region>, sizes: &[usize], adapter: &Adapter) -> Result<Vec<(usize, Range<usize>)>, Error> {
    let (mut gathered, mut end) = (Vec::new(), 0usize);
    loop {
        let bindings =
            regions.iter().map(|region| region.pieces.len()).sum::<usize>() + end.div_ceil(adapter.binding_bytes);
        let movable = (0..regions.len()).filter(|&at| !regions[at].pieces[0].writable);
        let smallest = movable.min_by_key(|&at| sizes[regions[at].arguments[0].0]);
        let Some(smallest) = smallest.filter(|_| bindings > adapter.bindings) else {
            within("storage buffers", bindings, adapter.bindings)?;
            break;
        };
        let (argument, start) = (regions.remove(smallest).arguments[0].0, end.next_multiple_of(ALIGNMENT));
        end = start + sizes[argument];
        gathered.push((argument, start..end));
    }
    regions.extend((end > 0).then(|| Region::new(Source::Gathered, &gathered, false, adapter)));
    Ok(gathered)
}
