//! A kernel's constants, each kept once.

/// The value's place in the pool, which it joins if it is new.
pub fn intern<T: PartialEq>(pool: &mut Vec<T>, value: T) -> usize {
    pool.iter().position(|known| *known == value).unwrap_or_else(|| {
        pool.push(value);
        pool.len() - 1
    })
}
