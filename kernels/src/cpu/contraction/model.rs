//! From where an algorithm spends its cycles to an estimate of its time.

use super::{Contraction, Setting};
use crate::Estimate;
use crate::cpu::cost;
use crate::cpu::tile::{Products, Tile};

pub const MOST_LOCAL_BYTES: f64 = (64 << 20) as f64;

/// The first features of an estimate are the shares that these have in it. Each comes with how much more it weighs than
/// counting says. `benches/fit.rs` fits those to measured trials; they are zero until a fit also helps tasks it has not seen.
pub const TERMS: [(&str, f64); 10] = [
    ("arithmetic", 0.0),
    ("overhead", 0.0),
    ("streamed weights", 0.0),
    ("reread weights", 0.0),
    ("reread input", 0.0),
    ("partial sums", 0.0),
    ("staging", 0.0),
    ("cold weights", 0.0),
    ("hidden by prefetching", 0.0),
    ("moved between cores", 0.0),
];

/// What a schedule costs, summed over all work items.
pub struct Breakdown {
    /// Cycles of the register tiles' steps, with everything in the first cache.
    pub arithmetic: f64,
    /// Cycles of loops, of starting and ending tiles, and of the epilogue.
    pub overhead: f64,
    /// Cycles of traffic between caches: weights that the next tile cannot find in the first cache, weights for each
    /// work item, the input for each panel, and unfinished sums.
    pub streamed_weights: f64,
    pub reread_weights: f64,
    pub reread_input: f64,
    pub partial_sums: f64,
    /// Cycles of preparing operands and results in local memory.
    pub staging: f64,
    pub weight_bytes: f64,
    /// The work items are all pairs of these.
    pub filter_pieces: f64,
    pub pixel_pieces: f64,
    /// Of the whole, in one work item.
    pub largest_share: f64,
    /// The bytes touched from one tile, one panel and one work item to the next.
    pub footprints: [f64; 3],
    pub item_tiles: f64,
    pub unrolled_multiplies: f64,
}

impl Breakdown {
    pub fn estimate(&self, problem: &Contraction, setting: Setting) -> Estimate {
        let cpu = &problem.cpu;
        let input = self.reread_input * if setting.prefetch_data { 0.7 } else { 1.0 };
        let traffic = self.streamed_weights + self.reread_weights + input + self.partial_sums;
        let decoding = self.arithmetic * 0.05 * (self.unrolled_multiplies / 220.0).powi(2);
        let busy = (self.arithmetic + self.overhead + decoding).hypot(traffic) + 0.1 * traffic + self.staging;

        // Weights come from memory, for each thread that needs them, during the first work item that does.
        let owners = if setting.filters_first { self.filter_pieces } else { problem.groups as f64 };
        let readers = (cpu.threads as f64 / owners).clamp(1.0, self.pixel_pieces);
        let bandwidth = cpu.memory_bytes_per_cycle * (1.0 + 0.17 * (setting.streams as f64).log2());
        let cold = self.weight_bytes * readers / bandwidth;
        let meanwhile = (busy - self.staging) * readers / self.pixel_pieces;
        let hidden = cold.min(meanwhile) * if setting.prefetch_weights { 0.85 } else { 0.3 };
        // Neighbours divide a tensor between threads by pixels. Dividing it by filters moves it between their caches.
        let sharers = (cpu.threads as f64 / readers).clamp(1.0, self.filter_pieces / problem.groups as f64);
        let [read, written] =
            [&problem.input, &problem.output].map(|tensor| tensor.shape.iter().product::<usize>() as f64);
        let moved = (read * (sharers - 1.0) + written * (1.0 - sharers.recip())) * 4.0 / problem.step_channels() as f64;
        let shared = moved * cost::MOVED_BYTE_CYCLES * if setting.prefetch_data { 1.0 } else { 1.6 }
            + if setting.prefetch_data { 0.0 } else { (read + written) * 0.3 };
        // Streamed weights also push all else out of the caches, so of two like schedules the smaller wins.
        let work = busy + 1.15 * cold - hidden + shared;

        let items = self.filter_pieces * self.pixel_pieces;
        let terms = [
            self.arithmetic,
            self.overhead,
            self.streamed_weights,
            self.reread_weights,
            self.reread_input,
            self.partial_sums,
            self.staging,
            cold,
            hidden,
            shared,
        ];
        let shares = terms.map(|cycles| cycles / work);
        let work =
            work * shares.iter().zip(TERMS).map(|(share, (_, correction))| share * correction).sum::<f64>().exp();
        let sizes = [work, self.item_tiles, items, self.largest_share, self.unrolled_multiplies];
        let flags = [setting.filters_first, setting.prefetch_weights, setting.prefetch_data].map(f64::from);
        let window = [
            problem.taps(),
            problem.pixel_axis().stride,
            setting.pixels * setting.vectors,
            setting.winograd,
            setting.streams,
        ];
        let features = [&shares[..], &sizes, &flags, &self.footprints, &window.map(|n| n as f64)];
        cost::estimate(cpu, cost::stage_cycles(cpu, work, items as usize, self.largest_share), &features.concat())
    }
}

impl Contraction {
    /// Sums over the panels a cost that depends on how many vectors a panel has.
    pub(super) fn over_panels(&self, setting: Setting, cycles: impl Fn(usize) -> f64) -> f64 {
        let (whole, tail) = (self.filter_vectors() / setting.vectors, self.filter_vectors() % setting.vectors);
        whole as f64 * cycles(setting.vectors) + if tail > 0 { cycles(tail) } else { 0.0 }
    }

    /// The cycles of one step of a tile. Without dot products, each of its sums takes two or three instructions.
    pub(super) fn step_cycles(&self, rows: usize, vectors: usize) -> f64 {
        let slowdown = match self.products {
            _ if let rtvm_kir::Isa::Neon(dot) = self.cpu.isa => {
                crate::cpu::neon::slowdown(dot, self.products, rows, vectors)
            }
            _ if self.cpu.isa.has_dot_products() => 1.0,
            Products::Floats => 1.0,
            // Each vector of bytes is first widened, which takes as long as one more row.
            Products::Quads if self.by_channel() => 4.0 * (rows + 1) as f64 / rows as f64,
            Products::Pairs if self.by_channel() => 2.0,
            Products::Pairs => 1.25,
            Products::Quads => 2.0,
        };
        slowdown * Tile::step_cycles(&self.cpu, rows, vectors)
    }

    /// The cycles to bring one vector of steps' operands from the input into local memory.
    pub(super) fn staging_cycles(&self) -> f64 {
        let narrowing = if self.is_integer() { 1.0 } else { 0.0 };
        self.step_channels() as f64 * (cost::expression_cycles(&self.cpu, &self.input, self.batch_rank()) + narrowing)
    }

    /// The share of a group's filters that one work item takes.
    pub(super) fn filter_share(&self, setting: Setting) -> f64 {
        ((self.item_panels(setting) * setting.vectors) as f64 / self.filter_vectors() as f64).min(1.0)
    }
}
