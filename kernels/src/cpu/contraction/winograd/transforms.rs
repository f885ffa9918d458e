//! Transforming a work item's patches, and its products back: along one axis, and then along the other.

use rtvm_kir::{Access, Builder, Expr, Index};

use super::writer::Writer;
use crate::cpu::{interleaved, rows};
use crate::sliding;
use crate::view::Place;

impl Writer<'_> {
    pub fn transform_inputs(&self, b: &mut Builder) {
        let (problem, lanes) = (self.problem, self.ty.lanes);
        let block = self.block * problem.step_channels();
        let blocks = problem.slice_channels().div_ceil(block);
        let vectors = [(0.into(), blocks.into()), (0.into(), (block / lanes).into())];
        self.for_each_patch(b, |b, group, patch, [image, top, left]| {
            let image = self.image_at(b, &image);
            b.repeat(problem.slices(), |b, slice| {
                let target = |at: &[Index], position: Index| {
                    let start = self.transformed_at(&position, group, &(&slice * blocks + &at[0]), patch);
                    self.transformed_channels.at(start * problem.step_channels() + &at[1] * lanes)
                };
                let (image, is_inside) = problem.read_slice(&image, &slice);
                let transform = |b: &mut Builder| {
                    let inside = self.clear_padded_rows(b, &top);
                    rows::for_each_in(b, &vectors, &mut |b, at| {
                        let channel = &at[0] * block + &at[1] * lanes;
                        let place = |pixel| self.place(&image, channel.clone(), pixel, problem.slice_channels());
                        self.transform_patch(b, [&top, &left], &inside, place, |position| target(at, position));
                    });
                };
                let clear = |b: &mut Builder| {
                    let zero = b.constant(self.ty, 0.0);
                    rows::for_each_in(b, &vectors, &mut |b, at| {
                        b.repeat(self.cut.positions, |b, position| b.store(target(at, position), zero));
                    });
                };
                b.branch(is_inside, transform, clear);
            });
        });
    }

    /// A patch of one line, as along a signal, goes straight to its place.
    fn reads_one_line(&self) -> bool {
        let lines = self.cut.axes[0].reach();
        (lines.kernel, lines.dilation, lines.pad_begin + lines.pad_end) == (1, 1, 0)
    }

    /// A patch's rows in the padding are zero for every channel. Gives the range of the others.
    fn clear_padded_rows(&self, b: &mut Builder, top: &Index) -> (Index, Index) {
        if self.reads_one_line() {
            return (0.into(), 1.into());
        }
        let (lines, across) = (self.cut.axes[0].reach(), &self.cut.axes[1]);
        let (first, end) = sliding::taps_within(b, &lines, top, 0, lines.input as i64);
        for (start, end) in [(0.into(), first.clone()), (end.clone(), lines.kernel.into())] {
            b.for_range(start, end, |b, row| {
                let zero = b.constant(self.ty, 0.0);
                (0..across.positions()).for_each(|column| b.store(self.half_done_at(&row, column), zero));
            });
        }
        (first, end)
    }

    /// One vector of channels. `place` takes `[row, column]` in the input, and `target` a position.
    fn transform_patch(
        &self,
        b: &mut Builder,
        [top, left]: [&Index; 2],
        (first_row, end_row): &(Index, Index),
        place: impl Fn([Index; 2]) -> Place,
        target: impl Fn(Index) -> Access,
    ) {
        let ([down, across], is_one_line) = (self.cut.axes, self.reads_one_line());
        let (lines, columns) = (down.reach(), across.reach());
        b.for_range(first_row, end_row, |b, row| {
            let pixel = |b: &mut Builder, column: usize| {
                let (value, column) = (b.constant(self.ty, 0.0), sliding::source(&columns, left, &column.into()));
                b.when(column.within(0, columns.input), |b| {
                    let loaded = self.input.load(b, &place([sliding::source(&lines, top, &row), column.clone()]));
                    b.set(value, Expr::Copy(loaded));
                });
                value
            };
            across.transform_input(b, pixel, |b, at, value| {
                b.store(if is_one_line { target(at.into()) } else { self.half_done_at(&row, at) }, value);
            });
        });
        b.repeat(if is_one_line { 0 } else { across.positions() }, |b, column| {
            down.transform_input(
                b,
                |b, row| b.load(self.ty, self.half_done_at(row, &column)),
                |b, row, value| b.store(target(&column + row * across.positions()), value),
            );
        });
    }

    pub fn transform_outputs(&self, b: &mut Builder, panel: &Index) {
        let Writer { problem, setting, .. } = *self;
        let ([down, across], lanes) = (self.cut.axes, self.ty.lanes);
        let [row_step, column_step] = [0, 1].map(|axis| problem.axes[axis].dilation);
        let vectors = b.least(Index::from(problem.filter_vectors()) - panel * setting.vectors, setting.vectors);
        let is_one_line = down.positions() == 1;
        self.for_each_patch(b, |b, group, patch, [image, top, left]| {
            let image = self.image_at(b, &image);
            let rows = b.quotient(&(Index::from(problem.axes[0].output + row_step - 1) - &top), row_step);
            let rows = b.least(rows, down.outputs);
            b.repeat(vectors, |b, vector| {
                let product =
                    |position: Index| self.products.at(self.product_at(group, patch, &position) + &vector * lanes);
                b.repeat(if is_one_line { 0 } else { across.positions() }, |b, column| {
                    down.transform_output(
                        b,
                        |b, row| b.load(problem.sum_type(), product(&column + row * across.positions())),
                        |b, row, value| b.store(self.half_done_at(row, &column), value),
                    );
                });
                let filter = (panel * setting.vectors + &vector) * lanes;
                b.repeat(rows, |b, row| {
                    let finish = |b: &mut Builder, column: usize, value| {
                        let result = if problem.is_integer() {
                            across.integer_transform().without_gain(b, value)
                        } else {
                            value
                        };
                        let pixel = [&top + &row * row_step, &left + column * column_step];
                        self.output.finish(
                            b,
                            &self.place(&image, filter.clone(), pixel, problem.filters()),
                            Some(result),
                        );
                    };
                    let mut results = vec![];
                    let source = |at: usize| if is_one_line { product(at.into()) } else { self.half_done_at(&row, at) };
                    across.transform_output(
                        b,
                        |b, at| b.load(problem.sum_type(), source(at)),
                        |_, column, value| results.push((column, value)),
                    );
                    let inside = |column: usize| (&left + column * column_step).below(problem.axes[1].output);
                    for together in results.chunks(interleaved(&problem.output)) {
                        let (&(last, _), rest) = together.split_last().expect("a chunk is not empty");
                        b.branch(
                            inside(last),
                            |b| b.interleave(together, |b, &(column, value)| finish(b, column, value)),
                            |b| {
                                rest.iter()
                                    .for_each(|&(column, value)| b.when(inside(column), |b| finish(b, column, value)))
                            },
                        );
                    }
                });
            });
        });
    }
}
