//! For the back ends that write a vector lane by lane.

use rtvm_kir::{Access, Condition, Index, Mask};

/// When this lane of an access touches memory.
pub fn guard(access: &Access, lane: usize) -> Condition {
    match &access.mask {
        Mask::All => Condition::default(),
        Mask::First(count) => Index::from(lane).below(count),
        Mask::If(condition) => condition.clone(),
    }
}

/// Whether every lane of a load gets what the first does.
pub fn is_broadcast(access: &Access) -> bool {
    access.stride == 0 && !matches!(access.mask, Mask::First(_))
}

/// Combines the upper half with the lower until one lane is left: the order of [`rtvm_kir::Expr::AcrossLanes`].
pub fn fold_halves<T>(mut lanes: Vec<T>, mut combine: impl FnMut(&T, &T) -> T) -> T {
    while lanes.len() > 1 {
        let upper = lanes.split_off(lanes.len().next_power_of_two() / 2);
        for (low, high) in lanes.iter_mut().zip(&upper) {
            *low = combine(low, high);
        }
    }
    lanes.swap_remove(0)
}
