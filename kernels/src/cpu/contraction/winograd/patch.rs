//! One axis of a patch in Winograd's algorithm, for any taps, stride or dilation.
//!
//! The taps are dealt into combs that each act as a dense window: one for each phase of a stride, and more where a
//! window is too long for one transform to be accurate. Each comb has its own transform, and their results add up.

use rtvm_ir::WindowAxis;
use rtvm_kir::{BinaryOp, Builder, Index, Var};

use crate::cook_toom::CookToom;

/// Every `stride`-th tap from `first_tap` on. One tap alone needs no transform.
#[derive(Clone)]
struct Comb {
    first_tap: usize,
    transform: Option<CookToom>,
}

#[derive(Clone)]
pub struct PatchAxis {
    window: WindowAxis,
    /// Of one patch. Under a dilation they lie as far apart as the taps.
    pub outputs: usize,
    combs: Vec<Comb>,
}

impl PatchAxis {
    /// Whether neighbouring outputs share inputs, which is what the algorithm saves on.
    pub fn gains(window: &WindowAxis) -> bool {
        window.kernel > window.stride && window.output > 1
    }

    /// `window` must not have both a stride and a dilation.
    pub fn new(window: &WindowAxis, size: usize, is_integer: bool) -> PatchAxis {
        let outputs = if is_integer || Self::gains(window) { size } else { 1 };
        let comb = |(first_tap, taps): (usize, usize)| {
            let transform = || if is_integer { CookToom::of_integers(outputs) } else { CookToom::new(outputs, taps) };
            Comb { first_tap, transform: (taps > 1).then(transform) }
        };
        PatchAxis { window: *window, outputs, combs: Self::deal(window, outputs).map(comb).collect() }
    }

    /// So many outputs of a window of one tap.
    pub fn untransformed(window: &WindowAxis, outputs: usize) -> PatchAxis {
        PatchAxis { window: *window, outputs, combs: vec![Comb { first_tap: 0, transform: None }] }
    }

    /// Each comb's first tap and number of taps.
    fn deal(window: &WindowAxis, outputs: usize) -> impl Iterator<Item = (usize, usize)> {
        let longest = if outputs == 1 { 1 } else { CookToom::MOST_INPUTS + 1 - outputs };
        (0..window.stride.min(window.kernel)).flat_map(move |phase| {
            let taps = (window.kernel - phase).div_ceil(window.stride);
            let combs = taps.div_ceil(longest);
            let start = move |comb: usize| taps * comb / combs;
            (0..combs).map(move |comb| (phase + start(comb) * window.stride, start(comb + 1) - start(comb)))
        })
    }

    fn comb_positions(&self, comb: &Comb) -> usize {
        comb.transform.as_ref().map_or(self.outputs, CookToom::inputs)
    }

    /// The number of transformed values.
    pub fn positions(&self) -> usize {
        self.combs.iter().map(|comb| self.comb_positions(comb)).sum()
    }

    /// Roughly, the instructions that transform one line of a patch, either way.
    pub fn arithmetic(&self) -> usize {
        self.combs.iter().filter_map(|comb| comb.transform.as_ref()).map(|transform| transform.inputs().pow(2)).sum()
    }

    pub fn patches(&self) -> usize {
        self.window.output.div_ceil(self.outputs * self.window.dilation) * self.window.dilation
    }

    /// A patch's first output, which may be past the last if there is a dilation.
    pub fn first_output(&self, b: &mut Builder, patch: &Index) -> Index {
        let dilation = self.window.dilation;
        b.quotient(patch, dilation) * (self.outputs * dilation) + b.remainder(patch, dilation)
    }

    /// The window whose taps are a patch's inputs.
    pub fn reach(&self) -> WindowAxis {
        WindowAxis { kernel: (self.outputs - 1) * self.window.stride + self.window.kernel, ..self.window }
    }

    pub fn integer_transform(&self) -> &CookToom {
        self.combs[0].transform.as_ref().expect("integer windows have three taps")
    }

    /// The matrix that transforms the taps, row by row.
    pub fn weights_matrix(&self) -> Vec<Vec<f32>> {
        let rows = |comb: &Comb| {
            let rows = comb.transform.as_ref().map_or_else(|| vec![vec![1.0]; self.outputs], CookToom::weights_matrix);
            let spread = |row: Vec<f32>| {
                let mut spread = vec![0.0; self.window.kernel];
                spread[comb.first_tap..].iter_mut().step_by(self.window.stride).zip(row).for_each(|(to, x)| *to = x);
                spread
            };
            rows.into_iter().map(spread).collect::<Vec<_>>()
        };
        self.combs.iter().flat_map(rows).collect()
    }

    /// `load` takes a tap of [`PatchAxis::reach`], and `store` a position.
    pub fn transform_input(
        &self,
        b: &mut Builder,
        load: impl Fn(&mut Builder, usize) -> Var,
        store: impl Fn(&mut Builder, usize, Var),
    ) {
        let mut first = 0;
        for comb in &self.combs {
            let taps = (0..self.comb_positions(comb)).map(|at| comb.first_tap + at * self.window.stride);
            let inputs: Vec<Var> = taps.map(|tap| load(b, tap)).collect();
            match &comb.transform {
                Some(transform) => transform.transform_input(b, &inputs, |b, at, value| store(b, first + at, value)),
                None => inputs.iter().enumerate().for_each(|(at, &value)| store(b, first + at, value)),
            }
            first += inputs.len();
        }
    }

    /// `load` takes a position, and `store` an output.
    pub fn transform_output(
        &self,
        b: &mut Builder,
        load: impl Fn(&mut Builder, usize) -> Var,
        mut store: impl FnMut(&mut Builder, usize, Var),
    ) {
        let (mut first, mut sums) = (0, vec![None; self.outputs]);
        for (number, comb) in self.combs.iter().enumerate() {
            let products: Vec<Var> = (0..self.comb_positions(comb)).map(|at| load(b, first + at)).collect();
            let mut add = |b: &mut Builder, output: usize, value: Var| {
                let sum = sums[output].map_or(value, |sum| b.binary(BinaryOp::Add, sum, value));
                sums[output] = Some(sum);
                if number + 1 == self.combs.len() {
                    store(b, output, sum);
                }
            };
            match &comb.transform {
                Some(transform) => transform.transform_output(b, &products, add),
                None => products.iter().enumerate().for_each(|(output, &value)| add(b, output, value)),
            }
            first += products.len();
        }
    }
}
