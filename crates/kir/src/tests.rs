use crate::*;

const VECTOR: Type = Type::f32(4);

fn input(b: &mut Builder, len: usize) -> BufferId {
    b.buffer("x", Scalar::F32, len, Memory::Global { argument: 0, writable: false })
}

fn output(b: &mut Builder, len: usize) -> BufferId {
    b.buffer("y", Scalar::F32, len, Memory::Global { argument: 1, writable: true })
}

fn run(b: Builder, x: &[f32], outputs: usize, extents: &[i64]) -> Result<Vec<f32>, Fault> {
    let mut arguments = [x.iter().flat_map(|value| value.to_le_bytes()).collect(), vec![0; 4 * outputs]];
    interpret(&b.finish(), &mut arguments, extents)?;
    Ok(arguments[1].as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect())
}

fn doubling(mask: impl Fn(Index) -> Mask) -> Builder {
    let mut b = Builder::new("double", 2, 1);
    let (x, y) = (input(&mut b, 6), output(&mut b, 6));
    let (start, len) = (b.item() * 4, b.extent(6));
    let value = b.load(VECTOR, x.at(&start).masked(mask(&len - &start)));
    let doubled = b.binary(BinaryOp::Add, value, value);
    b.store(y.at(&start).masked(mask(&len - &start)), doubled);
    b
}

#[test]
fn masks_follow_a_run_time_extent() {
    let x = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    assert_eq!(run(doubling(Mask::First), &x, 6, &[5]).unwrap(), [2.0, 4.0, 6.0, 8.0, 10.0, 0.0]);
    assert_eq!(run(doubling(|_| Mask::All), &x, 6, &[5]), Err(Fault::OutOfBounds { buffer: "x".into(), element: 6 }));
}

#[test]
fn prints_as_text() {
    let expected = "kernel double items 2 threads 1 {
  in(0) x: f32[6]
  out(1) y: f32[6]
  let %0: index = item
  let %1: index = extent(0)
  let %2: f32x4 = x[4*%0 first -4*%0 + %1]
  let %3: f32x4 = add(%2, %2)
  y[4*%0 first -4*%0 + %1] = %3
}
";
    assert_eq!(doubling(Mask::First).finish().to_string(), expected);
}

#[test]
fn threads_share_local_memory_and_shuffle() {
    let mut b = Builder::new("reverse", 1, 4);
    let (x, y, shared) = (input(&mut b, 4), output(&mut b, 4), b.local("shared", Scalar::F16, 4));
    let thread = b.thread();
    let own = b.load(Type::f32(1), x.at(&thread));
    b.store(shared.at(&thread), own);
    b.push(Stmt::Barrier);
    let mirrored = b.load(Type::f32(1), shared.at(-thread.clone() + 3));
    b.set(mirrored, Expr::Shuffle { value: mirrored, distance: 1 });
    b.store(y.at(thread), mirrored);
    assert_eq!(run(b, &[1.0, 2.0, 3.0, 2049.0], 4, &[]).unwrap(), [3.0, 2048.0, 1.0, 2.0]);
}

#[test]
fn unwritten_local_memory_and_divergent_barriers_are_faults() {
    let mut b = Builder::new("early", 1, 1);
    let scratch = b.local("scratch", Scalar::F32, 4);
    b.load(VECTOR, scratch.at(0));
    assert_eq!(run(b, &[], 0, &[]), Err(Fault::Uninitialised { buffer: "scratch".into(), element: 0 }));

    let mut b = Builder::new("divergent", 1, 2);
    let thread = b.thread();
    b.when(thread.below(1), |b| b.push(Stmt::Barrier));
    assert_eq!(run(b, &[], 0, &[]), Err(Fault::Divergence));
}

#[test]
fn the_verifier_names_the_broken_rule() {
    let reason = |write: fn(&mut Builder)| {
        let mut b = Builder::new("broken", 2, 1);
        write(&mut b);
        verify(&b.finish()).unwrap_err().reason
    };
    let escaping = reason(|b| {
        let mut inner = None;
        b.repeat(2, |b, _| inner = Some(b.constant(VECTOR, 1.0)));
        b.unary(UnaryOp::Neg, inner.unwrap());
    });
    assert_eq!(escaping, "%1 is used outside its scope");
    let mixed = reason(|b| {
        let (wide, narrow) = (b.constant(VECTOR, 1.0), b.constant(Type::f32(1), 1.0));
        b.binary(BinaryOp::Add, wide, narrow);
    });
    assert_eq!(mixed, "%1 is f32 where f32x4 is needed");
    let overwriting = reason(|b| {
        let (x, value) = (input(b, 4), b.constant(VECTOR, 1.0));
        b.store(x.at(0), value);
    });
    assert_eq!(overwriting, "x is read-only");
}

#[test]
fn known_ranges_remove_arithmetic() {
    let mut b = Builder::new("ranges", 5, 8);
    let (item, thread) = (b.item(), b.thread());
    let position = &item * 8 + &thread;
    assert_eq!(b.unflatten(&position, &[5, 8]), [item.clone(), thread.clone()]);
    assert_eq!(b.least(&thread, 7), thread);
    assert_eq!(b.greatest(&thread, 7), 7.into());
    assert_eq!(b.undecided(position.within(0, 40)), Some(Condition::default()));
    assert_eq!(b.undecided(position.at_least(40)), None);
    assert_eq!(b.finish().body.len(), 2);
}

#[test]
fn simplified_division_keeps_its_value() {
    for (scale, step, offset, divisor) in
        [(8i64, 1i64, 0i64, 16), (4, 2, 3, 8), (6, -1, 5, 3), (16, 8, 9, 16), (5, 3, 7, 7)]
    {
        let mut b = Builder::new("division", 7, 4);
        let (x, y) = (input(&mut b, 200), output(&mut b, 56));
        let (item, thread) = (b.item(), b.thread());
        let dividend = &item * scale + &thread * step + offset;
        for (i, result) in [b.quotient(&dividend, divisor), b.remainder(&dividend, divisor)].into_iter().enumerate() {
            // Clamping to the claimed range changes the result if that range is too tight.
            let (low, high) = b.range(&result);
            let value = b.load(Type::f32(1), x.at(&result));
            let value = b.with_constant(BinaryOp::Max, value, low as f32);
            let value = b.with_constant(BinaryOp::Min, value, high as f32);
            b.store(y.at(&item * 8 + &thread * 2 + i), value);
        }
        let identity: Vec<f32> = (0..200).map(|i| i as f32).collect();
        let dividends = (0..28).map(|i| (i / 4 * scale + i % 4 * step + offset) as usize);
        let expected: Vec<f32> = dividends.flat_map(|n| [(n / divisor) as f32, (n % divisor) as f32]).collect();
        assert_eq!(run(b, &identity, 56, &[]).unwrap(), expected);
    }
}

#[test]
fn functions_keep_their_stated_error() {
    /// The function, its exact value, and the error allowed at `(x, value)`.
    type Case = (fn(&mut Builder, Var) -> Var, fn(f64) -> f64, fn(f64, f64) -> f64);
    let cases: [Case; 9] = [
        (
            |b, x| {
                let magnitude = b.unary(UnaryOp::Abs, x);
                let negative = b.unary(UnaryOp::Neg, magnitude);
                b.exp_of_negative(negative)
            },
            |x| (-x.abs()).exp(),
            |_, _| 3e-7,
        ),
        (Builder::sin, f64::sin, |x, _| (5e-7 + 1e-14 * x.abs()).min(2.0)),
        (Builder::cos, f64::cos, |x, _| (5e-7 + 1e-14 * x.abs()).min(2.0)),
        (Builder::exp, f64::exp, |_, value| 2e-7 * value),
        (Builder::log, f64::ln, |_, value| 4e-7 * value),
        (Builder::sigmoid, |x| 1.0 / (1.0 + (-x).exp()), |_, value| 4e-7 * value),
        (Builder::tanh, f64::tanh, |_, value| 1e-6 * value),
        (Builder::erf, libm::erf, |_, value| 1e-6 * value),
        (
            Builder::gelu,
            |x| if x < -1e9 { 0.0 } else { 0.5 * x * libm::erfc(-x / 2f64.sqrt()) },
            |x, value| (3e-7 * x.abs()).min(5e-8 + 5e-4 * value.abs()),
        ),
    ];
    let mut x: Vec<f32> = (-3000..3000).map(|i| (i as f32 / 660.0).powi(3)).collect();
    x.extend([
        f32::NAN,
        f32::INFINITY,
        f32::NEG_INFINITY,
        1e30,
        -1e30,
        88.7,
        88.8,
        12_345.678,
        -7_654_321.0,
        3e9,
        1e-42,
        f32::MAX,
        1.0,
        1.000_001,
    ]);
    for (function, exact, error) in cases {
        let mut b = Builder::new("function", x.len(), 1);
        let (from, to, item) = (input(&mut b, x.len()), output(&mut b, x.len()), b.item());
        let value = b.load(Type::f32(1), from.at(&item));
        let value = function(&mut b, value);
        b.store(to.at(item), value);
        for (&x, found) in x.iter().zip(run(b, &x, x.len(), &[]).unwrap()) {
            let expected = exact(x.into());
            let close =
                (f64::from(found) - expected).abs() <= error(x.into(), expected).abs() + f64::from(f32::MIN_POSITIVE);
            let same = found == expected as f32 || (found.is_nan() && expected.is_nan());
            assert!(same || (close && expected.is_finite()), "f({x}) = {found}, not {expected}");
        }
    }
}

/// One warp copies two tiles of 16 by 8 to local memory and multiplies the first by the top of the second.
fn tile_product(shift: usize) -> Builder {
    let mut b = Builder::new("product", 1, WARP);
    let (x, y, tiles) = (input(&mut b, 256), output(&mut b, 128), b.local("tiles", Scalar::F32, 256));
    let thread = b.thread();
    for start in [0, 128] {
        b.start_copy(tiles.at(&thread * 4 + start), x.at(&thread * 4 + start + shift), false);
    }
    [Stmt::CommitCopies, Stmt::WaitForCopies(0), Stmt::Barrier].into_iter().for_each(|statement| b.push(statement));
    let row = b.remainder(&thread, 16) * 8 + b.quotient(&thread, 16) * 4;
    let [left, right] = [0, 128].map(|start| b.define(VECTOR, Expr::LoadFragments(tiles.at(&row + start))));
    let (top, zero) = (b.lanes(Scalar::F32, [(right, 0), (right, 2)]), b.constant(VECTOR, 0.0));
    let sums = b.define(VECTOR, Expr::MatrixFma(left, top, zero));
    for half in 0..2 {
        let pair = b.lanes(Scalar::F32, [(sums, 2 * half), (sums, 2 * half + 1)]);
        b.store(y.at(&thread * 2 + 64 * half), pair);
    }
    b
}

#[test]
fn a_warp_multiplies_fragments() {
    let x: Vec<f32> = (0..256).map(|at| (at * 7 % 23) as f32).collect();
    let element = |at: usize| (0..8).map(|k| x[at / 8 * 8 + k] * x[128 + at % 8 * 8 + k]).sum();
    assert_eq!(run(tile_product(0), &x, 128, &[]).unwrap(), (0..128).map(element).collect::<Vec<f32>>());
    assert!(tile_product(0).finish().to_string().contains("start_copy tiles[4*%0 + 128] = x[4*%0 + 128]\n"));
    assert_eq!(verify(&tile_product(1).finish()).unwrap_err().reason, "x[4*%0 + 1] is no whole, aligned chunk");
}

#[test]
fn coordinates_of_a_position_join_again() {
    let mut b = Builder::new("rejoin", 100, 8);
    let position = b.item() * 8 + b.thread();
    let at = b.unflatten(&position, &[9, 7, 12]);
    assert_eq!(b.rejoined(&at[0] * 84 + &at[1] * 12 + &at[2]), position);
    assert_eq!(b.below(&at[0], 9), position.below(9 * 84));
}
