//! The analytic model of a chain.

use super::{Chain, Cut, ORDINALS, Scheduled};
use crate::cpu::cost;
use crate::{Estimate, Invalid, sliding};

impl Chain {
    /// Adds up the parts' own estimates.
    pub(super) fn estimate_of(&self, cut: Cut, links: &[Vec<Scheduled>]) -> Result<Estimate, Invalid> {
        let cpu = &self.cpu;
        let (images, mut cycles) = (self.images().iter().product::<usize>(), [0.0; ORDINALS.len()]);
        let joined = cut.links_in_strips();
        for (link, parts) in links.iter().enumerate() {
            let pieces = if link < self.cut_links(cut) { self.channels() / cut.channels } else { 1 };
            for (part, setting) in parts {
                let runs = if link < joined { images * pieces * part.strips.len() } else { 1 };
                cycles[link] += part.template.estimate(setting)?.seconds * cpu.cycles_per_second * runs as f64;
            }
        }
        let (items, work) = (self.grid(cut).iter().product::<usize>(), cycles[..joined].iter().sum::<f64>());
        let stage = if joined > 0 { cost::stage_cycles(cpu, work, items, self.share(cut)) } else { 0.0 };
        let handing_on = self.handing_on(cut) / cpu.threads as f64;
        let total = stage + cycles[joined..].iter().sum::<f64>() + handing_on;
        let sizes = [cut.joined, cut.rows, cut.channels, cut.block, items].map(|size| size as f64);
        Ok(cost::estimate(
            cpu,
            total,
            &[&sizes[..], &cycles, &[total, handing_on / total, self.footprint(cut)]].concat(),
        ))
    }

    /// The bytes that pass from link to link in one work item, at a time.
    fn footprint(&self, cut: Cut) -> f64 {
        let (mut rows, mut elements) = (cut.rows, 0);
        for link in (1..cut.joined).rev() {
            rows = sliding::span(&self.windows[link], rows).min(self.windows[link].input);
            let channels = if link < self.cut_links(cut) { cut.channels } else { self.shape(link)[1] };
            elements += rows
                * self.shape(link)[self.axis + 1..].iter().product::<usize>()
                * if self.has_channels { channels } else { 1 };
        }
        (elements * size_of::<f32>()) as f64
    }

    /// The cycles to hand so many tensors on through a thread's own memory, and the rest from stage to stage.
    fn handing_on(&self, cut: Cut) -> f64 {
        let threads = self.cpu.threads as f64;
        let cycles = |link: usize| {
            let bytes = (self.shape(link).iter().product::<usize>() * size_of::<f32>()) as f64;
            let (footprint, moved) =
                if link < cut.joined { (self.footprint(cut), 0.0) } else { (bytes / threads, 1.0 - threads.recip()) };
            bytes * (cost::reuse_cycles(&self.cpu, footprint) + moved * cost::MOVED_BYTE_CYCLES)
        };
        (1..self.links.len()).map(cycles).sum()
    }

    /// A quick guess at the cycles of a cut, from the arithmetic that overlapping strips repeat.
    pub(super) fn guess(&self, cut: Cut) -> f64 {
        let (cpu, grid) = (&self.cpu, self.grid(cut));
        let (strips, items) = (grid[grid.len() - 2], grid.iter().product::<usize>());
        let (mut rows, mut work) = (self.rows(cut.joined), self.handing_on(cut));
        for (link, window) in self.links[..cut.joined].iter().zip(&self.windows).rev() {
            let cycles = link.task.flops() as f64 / (2 * cpu.lanes * cpu.fmas_per_cycle) as f64;
            work += cycles * rows as f64 / window.output as f64;
            rows = rows * window.stride + (strips - 1) * sliding::span(window, 1).saturating_sub(window.stride);
        }
        let pieces = (self.channels() / cut.channels) as f64;
        let input = (self.shape(0).iter().product::<usize>() * size_of::<f32>()) as f64;
        let images = self.images().iter().product::<usize>();
        work += (pieces - 1.0)
            * input
            * cost::reuse_cycles(cpu, input / (strips * images) as f64 + self.footprint(cut))
            * 0.5;
        work += (strips * images) as f64 * pieces * 2000.0;
        // Narrow pieces make poor register tiles.
        work *= if cut.channels < self.channels().min(2 * cpu.lanes) { 1.3 } else { 1.0 };
        cost::stage_cycles(cpu, work, items, self.share(cut))
    }

    /// Of the joined links' work, in one item.
    fn share(&self, cut: Cut) -> f64 {
        let grid = self.grid(cut);
        let strips = grid[grid.len() - 2];
        (cut.rows * strips) as f64 / (self.rows(cut.joined) * grid.iter().product::<usize>()) as f64
    }
}
