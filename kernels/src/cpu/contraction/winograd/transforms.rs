//! Transforming a work item's patches, and its products back: along one axis, and then along the other.

use rtvm_kir::{Builder, Expr, Index};

use super::writer::Writer;
use crate::cpu::{interleaved, rows};
use crate::sliding;
use crate::view::Place;

impl Writer<'_> {
    pub fn transform_inputs(&self, b: &mut Builder) {
        let ([down, across], lanes, channels) = (self.cut.axes, self.ty.lanes, self.problem.channels());
        let (pair, block) = (self.problem.step_channels(), self.block * self.problem.step_channels());
        let (lines, columns) = (down.reach(), across.reach());
        // A patch of one line, as along a signal, goes straight to its place.
        let is_one_line = (lines.kernel, lines.dilation, lines.pad_begin + lines.pad_end) == (1, 1, 0);
        self.for_each_patch(b, |b, group, patch, [image, top, left]| {
            let (first_row, end_row) = match is_one_line {
                true => (0.into(), 1.into()),
                false => sliding::taps_within(b, &lines, &top, 0, lines.input as i64),
            };
            // Rows in the padding are zero for every channel.
            for (start, end) in [(0.into(), first_row.clone()), (end_row.clone(), lines.kernel.into())] {
                b.for_range(start, end, |b, row| {
                    let zero = b.constant(self.ty, 0.0);
                    (0..across.positions()).for_each(|column| b.store(self.half_done_at(&row, column), zero));
                });
            }
            let vectors = [(0.into(), channels.div_ceil(block).into()), (0.into(), (block / lanes).into())];
            rows::for_each_in(b, &vectors, &mut |b, at| {
                let channel = &at[0] * block + &at[1] * lanes;
                let place = |position: Index| {
                    self.transformed_channels
                        .at(self.transformed_at(&position, group, &at[0], patch) * pair + &at[1] * lanes)
                };
                b.for_range(&first_row, &end_row, |b, row| {
                    let pixel = |b: &mut Builder, column: usize| {
                        let (value, column) =
                            (b.constant(self.ty, 0.0), sliding::source(&columns, &left, &column.into()));
                        b.when(column.within(0, columns.input), |b| {
                            let at = vec![
                                image.clone(),
                                channel.clone(),
                                sliding::source(&lines, &top, &row),
                                column.clone(),
                            ];
                            let loaded = self.input.load(b, &Place::until(at, 1, lanes, channels));
                            b.set(value, Expr::Copy(loaded));
                        });
                        value
                    };
                    across.transform_input(b, pixel, |b, at, value| {
                        b.store(if is_one_line { place(at.into()) } else { self.half_done_at(&row, at) }, value);
                    });
                });
                b.repeat(if is_one_line { 0 } else { across.positions() }, |b, column| {
                    down.transform_input(
                        b,
                        |b, row| b.load(self.ty, self.half_done_at(row, &column)),
                        |b, row, value| b.store(place(&column + row * across.positions()), value),
                    );
                });
            });
        });
    }

    pub fn transform_outputs(&self, b: &mut Builder, panel: &Index) {
        let Writer { problem, setting, .. } = *self;
        let ([down, across], lanes) = (self.cut.axes, self.ty.lanes);
        let [row_step, column_step] = [0, 1].map(|axis| problem.axes[axis].dilation);
        let vectors = b.least(Index::from(problem.filter_vectors()) - panel * setting.vectors, setting.vectors);
        let is_one_line = down.positions() == 1;
        self.for_each_patch(b, |b, group, patch, [image, top, left]| {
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
                        let at =
                            vec![image.clone(), filter.clone(), &top + &row * row_step, &left + column * column_step];
                        self.output.finish(b, &Place::until(at, 1, lanes, problem.filters()), Some(result));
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
