use itertools::{Itertools, iproduct};
use rtvm_ir::{
    ArgSort, Border, Combine, DType, Dim, Filter, GatherElements, NonMaxSuppression, RoiAlign, Sample, Scatter, Tensor,
};
use rtvm_ops::{Error, cast, random};

use crate::{assert_close, attempt, counting, floats, run, tensor, vector};

#[test]
fn scatter_broadcasts_its_indices() {
    let scatter = |axis, combine, indices: &Tensor, updates: &[usize]| {
        attempt(Scatter { axis, combine }, &[&floats(&[3, 2], &[0; 6]), indices, &counting(updates)])
    };
    let rows = tensor(&[2, 1], &[-1i64, 0]);
    assert_eq!(scatter(0, Combine::Replace, &rows, &[2, 2]).unwrap(), floats(&[3, 2], &[3, 4, 0, 0, 1, 2]));
    assert_eq!(scatter(0, Combine::Replace, &rows, &[2, 1]).unwrap(), floats(&[3, 2], &[2, 0, 0, 0, 1, 0]));
    assert_eq!(scatter(1, Combine::Add, &rows, &[2, 2]).unwrap(), floats(&[3, 2], &[0, 3, 7, 0, 0, 0]));
    let one = tensor(&[1, 1], &[1i32]);
    assert_eq!(scatter(0, Combine::Add, &one, &[2, 2]).unwrap(), floats(&[3, 2], &[0, 0, 4, 6, 0, 0]));
    assert_eq!(scatter(0, Combine::Add, &one, &[0, 2]).unwrap(), floats(&[3, 2], &[0; 6]));
    assert!(scatter(0, Combine::Replace, &one, &[1, 3]).is_err());
    assert!(scatter(0, Combine::Replace, &tensor(&[1, 1], &[3i64]), &[1, 2]).is_err());
}

#[test]
fn any_of_many_kept_boxes_hides_its_twin() {
    const APART: i32 = 150;
    let boxes: Vec<_> = (0..2 * APART).flat_map(|n| [0, n % APART * 2, 1, n % APART * 2 + 1]).collect();
    let scores: Vec<_> = (0..2 * APART).rev().collect();
    let (boxes, scores) = (floats(&[1, scores.len(), 4], &boxes), floats(&[1, 1, scores.len()], &scores));
    let op = NonMaxSuppression { centred: false, count: Dim::symbol("kept") };
    let limits = [Tensor::scalar(i64::MAX), Tensor::scalar(0.5f32), Tensor::scalar(-1f32)];
    let kept = run(op, &[&boxes, &scores, &limits[0], &limits[1], &limits[2]]);
    assert_eq!(kept.as_slice::<i64>(), (0..APART).flat_map(|n| [0, 0, n.into()]).collect::<Vec<_>>());
}

#[test]
fn suppression_agrees_with_comparing_every_pair() {
    const COUNT: usize = 600;
    let numbers = random(DType::F32, &[COUNT, 4], 1).to_f64_vec();
    // Whole numbers keep the arithmetic exact. Some boxes are flat, and some span many cells.
    let corners = |at: &[f64; 4]| {
        let [y, x] = [at[0], at[1]].map(|start| (start * 40.0).round());
        [y, x, y + (at[2].abs() * 12.0).round(), x + (at[3].powi(2) * 50.0).round()]
    };
    let boxes: Vec<[f64; 4]> = numbers.as_chunks().0.iter().map(corners).collect();
    let scores: Vec<_> = (0..COUNT as i32).map(|index| index * 37 % 101).collect();
    let area = |[y, x, bottom, right]: [f64; 4]| (bottom - y).max(0.0) * (right - x).max(0.0);
    let overlaps = |a: [f64; 4], b: [f64; 4]| {
        let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        4.0 * shared > area(a) + area(b) - shared
    };
    let mut expected: Vec<usize> = vec![];
    for index in (0..COUNT).filter(|&index| scores[index] > 3).sorted_by_key(|&index| -scores[index]) {
        if !expected.iter().any(|&kept| overlaps(boxes[kept], boxes[index])) {
            expected.push(index);
        }
    }
    assert!((200..500).contains(&expected.len()), "{} are kept", expected.len());
    let (boxes, scores) =
        (cast(&tensor(&[1, COUNT, 4], boxes.as_flattened()), DType::F32), floats(&[1, 1, COUNT], &scores));
    for most in [0, 70, COUNT] {
        let op = NonMaxSuppression { centred: false, count: Dim::symbol("kept") };
        let limits = [Tensor::scalar(most as i64), Tensor::scalar(0.25f32), Tensor::scalar(3f32)];
        let kept = run(op, &[&boxes, &scores, &limits[0], &limits[1], &limits[2]]);
        assert_eq!(kept.as_slice::<i64>(), expected.iter().take(most).flat_map(|&n| [0, 0, n as i64]).collect_vec());
    }
}

#[test]
fn sorting_is_stable_with_nan_the_largest() {
    let order = |x: &Tensor, count: usize, descending| {
        run(ArgSort { axis: 0, count: count.into(), descending }, &[x]).as_slice::<i64>().to_vec()
    };
    let x = vector(&[0.0, f32::INFINITY, -f32::NAN, -0.0, -2.0, f32::NAN, -1.0, 0.0]);
    assert_eq!(order(&x, 8, false), [4, 6, 0, 3, 7, 1, 2, 5]);
    assert_eq!(order(&x, 5, true), [2, 5, 1, 0, 3]);
    assert_eq!(order(&vector(&[1, i64::MIN, i64::MAX, -1]), 4, false), [1, 3, 0, 2]);
    let many = (0..500i64).map(|index| index * index % 97 + index / 9).collect_vec();
    for count in [1, 7, 300] {
        let expected = (0..500).sorted_by_key(|&index| -many[index as usize]).take(count).collect_vec();
        assert_eq!(order(&vector(&many), count, true), expected);
    }
}

#[test]
fn gathering_elements_checks_both_ends() {
    let gather = |index: i64| attempt(GatherElements { axis: 1 }, &[&counting(&[2, 3]), &tensor(&[2, 1], &[2, index])]);
    assert_eq!(gather(-3).unwrap(), floats(&[2, 1], &[3, 4]));
    for index in [3, -4, i64::MAX, i64::MIN] {
        assert_eq!(gather(index), Err(Error::Index { index, extent: 3 }));
    }
}

/// On a ramp, interpolating gives the ramp's value at the middle of what it reads.
#[test]
fn sampling_reads_every_image_and_channel() {
    let [channels, height, width, points] = [35, 9, 11, 1100];
    let x = counting(&[2, channels, height, width]);
    let ramp = |plane: usize, y: f32, x: f32| (1 + plane * height * width) as f32 + y * width as f32 + x;

    let op = RoiAlign { bins: [2, 3], samples: 2, scale: 1.0, half_pixel: false, max: false };
    let aligned = run(op, &[&x, &floats(&[2, 4], &[1, 2, 4, 8, 1, 2, 4, 8]), &vector(&[1i64, 0])]);
    let bins = iproduct!([1, 0], 0..channels, [3.5, 6.5], [1.5, 2.5, 3.5]);
    assert_close(&aligned, &bins.map(|(image, channel, y, x)| ramp(image * channels + channel, y, x)).collect_vec());

    let position = |image: usize, point: usize| [(point % 31) as f32 / 4.0, (point / 31 + image) as f32 / 4.0];
    let positions = iproduct!(0..2, 0..points).flat_map(|(image, point)| position(image, point)).collect_vec();
    let op = Sample { filter: Filter::Linear, border: Border::Zeros };
    let sampled = run(op, &[&x, &tensor(&[2, points, 2], &positions)]);
    let value = |(plane, point)| {
        let [y, x] = position(plane / channels, point);
        ramp(plane, y, x)
    };
    assert_close(&sampled, &iproduct!(0..2 * channels, 0..points).map(value).collect_vec());
}
