//! Places tensors in one arena, so that those alive at the same time do not overlap.

use std::ops::{Range, RangeInclusive};

/// A block of memory, and the steps during which it must keep its contents.
#[derive(Clone, Debug)]
pub struct Request {
    pub bytes: usize,
    pub steps: RangeInclusive<usize>,
}

/// Each request's offset, and the size of the whole.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub offsets: Vec<usize>,
    pub bytes: usize,
}

/// A range that is free, and the step that last used a part of it.
struct Gap {
    range: Range<usize>,
    used: usize,
}

/// Walks the steps as a run will. A block goes into the gap that was freed last, which is the likeliest to be in cache,
/// unless that would cut up a gap much larger than the best fit.
pub fn place(requests: &[Request], alignment: usize) -> Placement {
    let size = |request: usize| requests[request].bytes.next_multiple_of(alignment);
    let mut births: Vec<usize> = (0..requests.len()).filter(|&request| size(request) > 0).collect();
    let mut deaths = births.clone();
    births.sort_by_key(|&request| (*requests[request].steps.start(), std::cmp::Reverse(size(request))));
    deaths.sort_by_key(|&request| *requests[request].steps.end());

    let mut placement = Placement { offsets: vec![0; requests.len()], bytes: 0 };
    let mut gaps = Vec::new();
    let mut deaths = deaths.into_iter().peekable();
    for request in births {
        while let Some(dead) = deaths.next_if(|&dead| requests[dead].steps.end() < requests[request].steps.start()) {
            let offset = placement.offsets[dead];
            free(&mut gaps, Gap { range: offset..offset + size(dead), used: *requests[dead].steps.end() });
        }
        placement.offsets[request] = allocate(&mut gaps, &mut placement.bytes, size(request));
    }
    placement
}

/// Cuts the arena into buffers that each hold one block at a time, and also gives their sizes. From the largest block
/// down, each goes into the smallest buffer that is free during its steps.
pub fn place_apart(requests: &[Request], alignment: usize) -> (Placement, Vec<usize>) {
    let mut order: Vec<usize> = (0..requests.len()).filter(|&request| requests[request].bytes > 0).collect();
    order.sort_by_key(|&request| std::cmp::Reverse(requests[request].bytes));
    let mut placement = Placement { offsets: vec![0; requests.len()], bytes: 0 };
    let (mut sizes, mut tenants) = (Vec::new(), Vec::<Vec<usize>>::new());
    for request in order {
        let Request { bytes, steps } = &requests[request];
        let misses =
            |&other: &usize| requests[other].steps.end() < steps.start() || steps.end() < requests[other].steps.start();
        if let Some(buffer) = tenants.iter_mut().rfind(|others| others.iter().all(misses)) {
            placement.offsets[request] = placement.offsets[buffer[0]];
            buffer.push(request);
        } else {
            placement.offsets[request] = placement.bytes;
            placement.bytes += *sizes.push_mut(bytes.next_multiple_of(alignment));
            tenants.push(vec![request]);
        }
    }
    (placement, sizes)
}

fn allocate(gaps: &mut Vec<Gap>, end: &mut usize, bytes: usize) -> usize {
    let best_fit = gaps.iter().map(|gap| gap.range.len()).filter(|&len| len >= bytes).min();
    let Some(best_fit) = best_fit else {
        let offset = gaps.pop_if(|last| last.range.end == *end).map_or(*end, |last| last.range.start);
        *end = offset + bytes;
        return offset;
    };
    let fitting = (0..gaps.len()).filter(|&gap| (best_fit..2 * best_fit).contains(&gaps[gap].range.len()));
    let chosen = fitting.max_by_key(|&gap| gaps[gap].used).expect("the best fit is among them");
    let offset = gaps[chosen].range.start;
    gaps[chosen].range.start += bytes;
    gaps.retain(|gap| !gap.range.is_empty());
    offset
}

/// Keeps the gaps in order, with neighbours joined.
fn free(gaps: &mut Vec<Gap>, gap: Gap) {
    gaps.insert(gaps.partition_point(|other| other.range.start < gap.range.start), gap);
    gaps.dedup_by(|next, kept| {
        let touching = kept.range.end == next.range.start;
        if touching {
            *kept = Gap { range: kept.range.start..next.range.end, used: kept.used.max(next.used) };
        }
        touching
    });
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn placed(requests: &[(usize, RangeInclusive<usize>)]) -> Placement {
        place(&requests.iter().cloned().map(|(bytes, steps)| Request { bytes, steps }).collect::<Vec<_>>(), 64)
    }

    #[test]
    fn a_chain_takes_turns_in_two_blocks() {
        let placement = placed(&[(640, 0..=1), (640, 1..=2), (640, 2..=3), (600, 3..=4), (0, 0..=4)]);
        assert_eq!((placement.offsets, placement.bytes), (vec![0, 640, 0, 640, 0], 1280));
    }

    #[test]
    fn of_two_like_gaps_the_warmer_is_taken() {
        let placement = placed(&[(64, 0..=3), (64, 1..=9), (64, 2..=4), (64, 3..=9), (64, 5..=6)]);
        assert_eq!(placement.offsets[4], placement.offsets[2]);
    }

    #[test]
    fn blocks_placed_apart_share_a_buffer_only_in_turn() {
        let blocks = [(100, 0..=1), (640, 1..=2), (600, 2..=3), (64, 3..=4), (0, 0..=4), (64, 0..=4)];
        let (placement, sizes) = place_apart(&blocks.map(|(bytes, steps)| Request { bytes, steps }), 64);
        assert_eq!(
            (placement.offsets, placement.bytes, sizes),
            (vec![640, 0, 640, 0, 0, 1280], 1344, vec![640, 640, 64])
        );
    }

    #[test]
    fn blocks_alive_together_never_overlap() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..100 {
            let mut random = |_| {
                let start = rng.random_range(0..30);
                (rng.random_range(1..5000), start..=start + rng.random_range(0..6))
            };
            let requests: Vec<_> = (0..40).map(&mut random).collect();
            let Placement { offsets, bytes } = placed(&requests);
            for (a, (a_bytes, a_steps)) in requests.iter().enumerate() {
                assert!(offsets[a] % 64 == 0 && offsets[a] + a_bytes <= bytes);
                for (b, (b_bytes, b_steps)) in requests.iter().enumerate().take(a) {
                    let together = a_steps.start() <= b_steps.end() && b_steps.start() <= a_steps.end();
                    assert!(!together || offsets[a] + a_bytes <= offsets[b] || offsets[b] + b_bytes <= offsets[a]);
                }
            }
        }
    }
}
