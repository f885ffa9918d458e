//! One level of Strassen's algorithm for a window of one tap: seven products of half the size do the work of eight.
//!
//! It is a transform like Winograd's, whose patch is two pixels, each with the two halves of its channels. So it is
//! written over the problem of half the channels and half the filters, and shares all but the transforms.

use rtvm_ir::Precision;
use rtvm_kir::{Builder, Expr, Index, Var};

use super::writer::Writer;
use crate::Packing;
use crate::cook_toom::combination;
use crate::cpu::contraction::{Contraction, Form};
use crate::cpu::{channel_block, interleaved, rows};
use crate::packing::SourceAxis;
use crate::sliding;
use crate::view::Place;

/// The value of the knob `winograd` that chooses it: a patch has two pixels.
pub const SIZE: usize = 2;
pub const PRODUCTS: usize = 7;
/// In channels and filters, and in pixels. Below these the additions cost more than the product saved.
const SMALLEST: [usize; 2] = [256, 48];

/// The factors of each product, over the quarters of a matrix in row-major order.
const INPUTS: [[i8; 4]; PRODUCTS] =
    [[1, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 0], [0, 0, 0, 1], [1, 1, 0, 0], [-1, 0, 1, 0], [0, 1, 0, -1]];
const WEIGHTS: [[i8; 4]; PRODUCTS] =
    [[1, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, -1], [-1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1]];
/// Each quarter of the result, from the products.
const RESULTS: [[i8; PRODUCTS]; 4] =
    [[1, 0, 0, 1, -1, 0, 1], [0, 0, 1, 0, 1, 0, 0], [0, 1, 0, 1, 0, 0, 0], [1, -1, 1, 0, 0, 1, 0]];

/// The problem of half the channels and half the filters, if the algorithm applies.
pub fn halved(problem: &Contraction) -> Option<Contraction> {
    let (channels, filters) = (problem.channels(), problem.filters());
    let applies = problem.axes.len() == 2
        && problem.axes.iter().all(|axis| *axis == sliding::pointwise(axis.input))
        && (problem.groups, problem.precision) == (1, Precision::Fp32)
        && !problem.is_integer()
        && problem.constant_weights.is_some()
        && channels.min(filters) >= SMALLEST[0]
        && problem.pixel_axis().output >= SMALLEST[1]
        && [channels, filters].iter().all(|&count| count.is_multiple_of(2 * channel_block(&problem.cpu, count)));
    applies.then(|| {
        let mut half = Contraction { form: Form::Halved, ..problem.clone() };
        half.weights.shape[problem.batch_rank()..][..2].iter_mut().for_each(|extent| *extent /= 2);
        half
    })
}

/// As `[panel, product, channel, filter]`.
pub fn packing(half: &Contraction, panels: usize, width: usize) -> Packing {
    let axes = &half.weights.inputs[0].1[half.batch_rank()..];
    let within = [(half.filters(), axes[0].outer_stride()), (half.channels(), axes[1].outer_stride())];
    let halves = within.map(|(extent, stride)| (2, extent * stride));
    let source = [within, halves].concat().into_iter().map(|(extent, stride)| SourceAxis { extent, stride });
    let packed = [(panels, 0, width), (2, 3, 1), (2, 2, 1), (half.channels(), 1, 1), (width, 0, 1)];
    let factors = WEIGHTS.iter().map(|factors| factors.map(f32::from).to_vec()).collect();
    Packing::new(&source.collect::<Vec<_>>(), &packed, Precision::Fp32)
        .with_taps_transformed([vec![vec![1.0]], factors])
}

fn combine(b: &mut Builder, factors: &[i8], value: impl Fn(&mut Builder, usize) -> Var) -> Var {
    let terms = factors.iter().enumerate().filter(|(_, factor)| **factor != 0);
    let terms = terms.map(|(at, &factor)| (f64::from(factor), value(b, at))).collect();
    combination(b, terms)
}

impl Writer<'_> {
    /// A vector of one pixel's channels or filters, which come in whole vectors.
    fn pixel_place(&self, b: &mut Builder, [image, row, first]: &[Index; 3], pixel: usize, channel: Index) -> Place {
        let (end, image) = (&channel + self.ty.lanes, self.image_at(b, image));
        self.place(&image, channel, [row.clone(), first + pixel], end)
    }

    pub(super) fn add_inputs(&self, b: &mut Builder) {
        let (lanes, channels) = (self.ty.lanes, self.problem.channels());
        self.for_each_patch(b, |b, group, patch, corner| {
            let vectors = [(0.into(), (channels / self.block).into()), (0.into(), (self.block / lanes).into())];
            rows::for_each_in(b, &vectors, &mut |b, at| {
                let quarters = [0, 1, 2, 3].map(|quarter: usize| {
                    let value = b.constant(self.ty, 0.0);
                    b.when((&corner[2] + quarter / 2).below(self.problem.pixel_axis().input), |b| {
                        let channel = &at[0] * self.block + &at[1] * lanes + quarter % 2 * channels;
                        let place = self.pixel_place(b, &corner, quarter / 2, channel);
                        let loaded = self.input.load(b, &place);
                        b.set(value, Expr::Copy(loaded));
                    });
                    value
                });
                for (product, factors) in INPUTS.iter().enumerate() {
                    let sum = combine(b, factors, |_, quarter| quarters[quarter]);
                    let start = self.transformed_at(&product.into(), group, &at[0], patch);
                    b.store(self.transformed.at(start + &at[1] * lanes), sum);
                }
            });
        });
    }

    pub(super) fn add_products(&self, b: &mut Builder, panel: &Index) {
        let Writer { problem, setting, .. } = *self;
        let vectors = b.least(Index::from(problem.filter_vectors()) - panel * setting.vectors, setting.vectors);
        self.for_each_patch(b, |b, group, patch, corner| {
            b.repeat(vectors, |b, vector| {
                let finish = |b: &mut Builder, quarter: usize| {
                    let product = |at: usize| self.product_at(group, patch, &at.into()) + &vector * self.ty.lanes;
                    let sum = combine(b, &RESULTS[quarter], |b, at| b.load(self.ty, self.products.at(product(at))));
                    let filter = (panel * setting.vectors + &vector) * self.ty.lanes + quarter % 2 * problem.filters();
                    let place = self.pixel_place(b, &corner, quarter / 2, filter);
                    self.output.finish(b, &place, Some(sum));
                };
                for (pixel, quarters) in [[0, 1], [2, 3]].iter().enumerate() {
                    b.when((&corner[2] + pixel).below(problem.pixel_axis().output), |b| {
                        for together in quarters.chunks(interleaved(&problem.output)) {
                            b.interleave(together.iter().copied(), finish);
                        }
                    });
                }
            });
        });
    }
}
