//! Cutting a sliding window's output rows into register tiles. Taps that fall in the padding are left out, which
//! needs neither a padded copy nor masks, and on a 7x7 image saves a fifth of the arithmetic.

use std::ops::Range;

use rtvm_ir::WindowAxis;
use rtvm_kir::{Builder, Index};

use crate::sliding::{source, span};

/// Loops over the taps of the outer axes that are inside the input; `write` gets the taps and what they read.
pub fn for_each_outer_tap(
    b: &mut Builder,
    axes: &[WindowAxis],
    ranges: &[(Index, Index)],
    outputs: &[Index],
    mut write: impl FnMut(&mut Builder, &[Index], &[Index]),
) {
    for_each_in(b, ranges, &mut |b, taps| {
        let read: Vec<_> = itertools::izip!(axes, outputs, taps).map(|(axis, at, tap)| source(axis, at, tap)).collect();
        write(b, taps, &read);
    });
}

/// Loops over a box, the last axis innermost.
pub fn for_each_in(b: &mut Builder, ranges: &[(Index, Index)], write: &mut dyn FnMut(&mut Builder, &[Index])) {
    let Some(((start, end), outer)) = ranges.split_last() else { return write(b, &[]) };
    for_each_in(b, outer, &mut |b, at| b.for_range(start, end, |b, last| write(b, &[at, &[last]].concat())));
}

/// The taps inside the input, summed over the axis's outputs.
pub fn count_taps_inside(axis: &WindowAxis) -> usize {
    (0..axis.kernel).map(|tap| pixels_inside(axis, 0, axis.output, tap).len()).sum()
}

/// Which of `width` outputs from `first` on have this tap inside the input.
fn pixels_inside(axis: &WindowAxis, first: usize, width: usize, tap: usize) -> Range<usize> {
    let read = first * axis.stride + tap * axis.dilation;
    let pixels_before = |position: usize| position.saturating_sub(read).div_ceil(axis.stride).min(width);
    let inside = pixels_before(axis.pad_begin)..pixels_before(axis.pad_begin + axis.input);
    if inside.is_empty() { 0..0 } else { inside }
}

/// Consecutive tiles of a row that can share their code.
pub struct Stretch {
    pub tiles: Range<usize>,
    /// The output that the first tile starts at.
    pub first: usize,
    pub width: usize,
    /// For each tap, the tile's pixels that read inside the input.
    pub taps: Vec<Range<usize>>,
}

impl Stretch {
    /// Calls `write` with the first tap and the pixels of each group of `size` taps. Like groups share a loop.
    pub fn for_each_tap_group(
        &self,
        b: &mut Builder,
        size: usize,
        mut write: impl FnMut(&mut Builder, Index, &[Range<usize>]),
    ) {
        let groups: Vec<_> = self.taps.chunks(size).collect();
        let mut done = 0;
        for alike in groups.chunk_by(|a, b| a == b) {
            if alike[0].iter().any(|pixels| !pixels.is_empty()) {
                b.for_range(done, done + alike.len(), |b, group| write(b, group * size, alike[0]));
            }
            done += alike.len();
        }
    }
}

/// A row cut into the fewest tiles of at most some width, as evenly as can be: the wide tiles, then those one less.
pub struct Row {
    pub tiles: usize,
    pub widest: usize,
    wide_tiles: usize,
    pub stretches: Vec<Stretch>,
}

impl Row {
    pub fn new(axis: &WindowAxis, most: usize) -> Row {
        let tiles = axis.output.div_ceil(most);
        let widest = axis.output.div_ceil(tiles);
        let wide_tiles = axis.output - tiles * (widest - 1);
        let mut stretches: Vec<Stretch> = vec![];
        let (mut tile, mut first) = (0, 0);
        while tile < tiles {
            let (width, last_of_width) = if tile < wide_tiles { (widest, wide_tiles) } else { (widest - 1, tiles) };
            let taps: Vec<_> = (0..axis.kernel).map(|tap| pixels_inside(axis, first, width, tap)).collect();
            let reach = first * axis.stride + span(axis, width);
            let count = if taps.iter().all(|pixels| pixels.len() == width) {
                (1 + (axis.pad_begin + axis.input - reach) / (width * axis.stride)).min(last_of_width - tile)
            } else {
                1
            };
            // A window that overhangs the padding has an average's divisor of its own.
            let overhangs = reach > axis.pad_begin + axis.input + axis.pad_end;
            match stretches.last_mut() {
                Some(last) if last.width == width && last.taps == taps && !overhangs => last.tiles.end += count,
                _ => stretches.push(Stretch { tiles: tile..tile + count, first, width, taps }),
            }
            tile += count;
            first += count * width;
        }
        Row { tiles, widest, wide_tiles, stretches }
    }

    /// The widths, up to `most`, that cut the row differently.
    pub fn widths(outputs: usize, most: usize) -> impl Iterator<Item = usize> {
        (1..=most).map(move |width| outputs.div_ceil(outputs.div_ceil(width)))
    }

    /// The output that a tile starts at.
    pub fn start(&self, b: &mut Builder, tile: &Index) -> Index {
        tile * self.widest - b.greatest(tile - self.wide_tiles, 0)
    }

    /// Loops over a range of tiles; `write` gets each one's stretch, number and first output.
    pub fn for_each_tile(
        &self,
        b: &mut Builder,
        (start, end): &(Index, Index),
        mut write: impl FnMut(&mut Builder, &Stretch, Index, Index),
    ) {
        for stretch in &self.stretches {
            let (start, end) = (b.greatest(start, stretch.tiles.start), b.least(end, stretch.tiles.end));
            b.for_range(start, end, |b, tile| {
                let first = (&tile - stretch.tiles.start) * stretch.width + stretch.first;
                write(b, stretch, tile, first);
            });
        }
    }
}

/// The range of the piece of this number, when `extent` is cut into pieces of `size`.
pub fn piece(b: &mut Builder, number: &Index, size: usize, extent: usize) -> (Index, Index) {
    (number * size, b.least((number + 1) * size, extent))
}
