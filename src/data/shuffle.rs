//! The order of samples. A saved run depends on it, so it never changes.

use crate::generator::mix;

/// A Fisher-Yates shuffle, on the host because the dataset is.
pub(super) fn shuffle(order: &mut [usize], seed: u64, round: u64) {
    let key = mix(mix(seed).wrapping_add(round));
    for last in (1..order.len()).rev() {
        let random = mix(key.wrapping_add((last as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        order.swap(last, ((u128::from(random) * (last as u128 + 1)) >> 64) as usize);
    }
}
