//! Constants in the form and on the device where kernels read them, shared between a model's plans.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use rtvm_ir::{DType, Tensor};
use rtvm_kernels::{Packing, Part};

use crate::memory::{Buffer, MappedFile};
use crate::plan::DEVICE_ALIGNMENT;
use crate::team::Team;
use crate::{Device, Hardware, Result, gpu, lock};

/// Enough to fill some huge pages, so that two threads seldom wait for the same one to be cleared.
const PARTS_IN_A_JOB: usize = 4;

/// A constant as some kernel wants it.
#[derive(Clone)]
pub struct Wanted {
    pub tensor: Tensor,
    /// `None` leaves the bytes as they are.
    pub packing: Option<Packing>,
    pub device: Device,
}

/// Constants are told apart by their address, which stays taken as long as a [`Weight`] holds the tensor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity(usize, DType, Vec<usize>, Option<Packing>, Device);

impl Wanted {
    pub fn bytes(&self) -> usize {
        self.packing.as_ref().map_or(self.tensor.bytes().len(), Packing::bytes)
    }

    pub fn identity(&self) -> Identity {
        let Self { tensor, packing, device } = self;
        Identity(tensor.bytes().as_ptr().addr(), tensor.dtype(), tensor.shape().to_vec(), packing.clone(), *device)
    }

    fn room(&self) -> usize {
        self.bytes().next_multiple_of(DEVICE_ALIGNMENT)
    }
}

pub struct Weight {
    /// In the host's or the GPU's memory.
    pub address: usize,
    bytes: usize,
    pub slab: gpu::Slab,
    _source: Tensor,
}

pub struct Weights {
    mapping: Option<Arc<MappedFile>>,
    alive: Mutex<HashMap<Identity, Weak<Weight>>>,
}

impl Weights {
    pub fn new(mapping: Option<Arc<MappedFile>>) -> Self {
        Self { mapping, alive: Mutex::default() }
    }

    /// One weight for each of `wanted`, which must differ. Those that no other plan has are packed into one slab on
    /// each device, in the order given. `gpu_arena` is the GPU memory that will be needed besides.
    pub fn get(
        &self,
        wanted: &[Wanted],
        hardware: &Hardware,
        gpu_arena: usize,
        team: &Team,
    ) -> Result<Vec<Arc<Weight>>> {
        let mut alive = lock(&self.alive);
        alive.retain(|_, weight| weight.strong_count() > 0);
        let mut weights: Vec<_> = wanted.iter().map(|wanted| alive.get(&wanted.identity())?.upgrade()).collect();
        for device in [Device::Cpu, Device::Cuda, Device::Wgpu] {
            let missing =
                wanted.iter().zip(&mut weights).filter(|(wanted, found)| wanted.device == device && found.is_none());
            let (missing, slots): (Vec<_>, Vec<_>) = missing.unzip();
            if missing.is_empty() {
                continue;
            }
            let packed = self.pack(&missing, team)?;
            let (mut address, slab): (_, gpu::Slab) = match device {
                Device::Cpu => (packed.as_ptr().expose_provenance(), Arc::new(packed)),
                Device::Cuda | Device::Wgpu => {
                    let sizes: Vec<_> = missing.iter().map(|wanted| wanted.room()).collect();
                    gpu::open(hardware)?.upload(&packed, &sizes, gpu_arena)?
                }
            };
            for (wanted, slot) in missing.into_iter().zip(slots) {
                let weight = Arc::new(Weight {
                    address,
                    bytes: wanted.bytes(),
                    slab: Arc::clone(&slab),
                    _source: wanted.tensor.clone(),
                });
                alive.insert(wanted.identity(), Arc::downgrade(slot.insert(weight)));
                address += wanted.room();
            }
        }
        Ok(weights.into_iter().flatten().collect())
    }

    /// The size of all that plans hold.
    pub fn bytes(&self) -> usize {
        lock(&self.alive).values().filter_map(Weak::upgrade).map(|weight| weight.bytes).sum()
    }

    /// The pages of a mapped module go back to the system as they are packed, so weights are not in memory twice.
    fn pack(&self, wanted: &[&Wanted], team: &Team) -> Result<Buffer> {
        crate::memory::trim_heap();
        let mut slab = Buffer::new(wanted.iter().map(|wanted| wanted.room()).sum())?;
        let mut rest = &mut slab[..];
        let mut jobs = Vec::new();
        for &wanted in wanted {
            let mut room = &mut rest.split_off_mut(..wanted.room()).expect("the slab holds all")[..wanted.bytes()];
            let Some(packing) = &wanted.packing else {
                jobs.push(Job { wanted, parts: Vec::new(), room });
                continue;
            };
            for parts in packing.parts().chunks(PARTS_IN_A_JOB) {
                let bytes = parts.iter().map(|part| part.packed.len()).sum();
                let room = room.split_off_mut(..bytes).expect("parts cover the whole");
                jobs.push(Job { wanted, parts: parts.to_vec(), room });
            }
        }
        // The largest go first. Should one have to be read whole, it lies twice in memory while little else does.
        jobs.sort_by_key(|job| std::cmp::Reverse(job.wanted.bytes()));
        let release = |bytes: &[u8]| self.mapping.iter().for_each(|mapping| mapping.release(bytes));
        team.map(jobs, |job| job.pack(release));
        // Reading one tensor maps the pages around it too, and so brings back some that were released.
        self.mapping.iter().for_each(|mapping| release((**mapping).as_ref()));
        Ok(slab)
    }
}

/// Consecutive parts of one weight, or all of one that is only copied.
struct Job<'a> {
    wanted: &'a Wanted,
    parts: Vec<Part>,
    room: &'a mut [u8],
}

impl Job<'_> {
    fn pack(self, release: impl Fn(&[u8])) {
        let Wanted { tensor, packing, .. } = self.wanted;
        let Some(packing) = packing else {
            self.room.copy_from_slice(tensor.bytes());
            return release(tensor.bytes());
        };
        let size = tensor.dtype().size();
        for part in &self.parts {
            let start = part.packed.start - self.parts[0].packed.start;
            packing.pack_part(tensor, part, &mut self.room[start..start + part.packed.len()]);
            if part.packed.end == packing.bytes() {
                release(tensor.bytes());
            } else if part.source.len() * size <= 2 * part.packed.len() {
                // A part that reaches further shares its pages with the next, as in a transposition.
                release(tensor.bytes().get(part.source.start * size..part.source.end * size).unwrap_or_default());
            }
        }
    }
}
