//! Sorting on the host. Each use of the standard library's sorts compiles kilobytes of code, so all of ours share one.
//! Collecting a `BTreeMap` is such a use, and extending one is not.

/// Up to this many are sorted by insertion, without an allocation.
const FEW: usize = 16;

/// A stable sort. `key` is called for each comparison.
pub(crate) fn sort_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    if items.len() <= FEW {
        for last in 1..items.len() {
            let mut at = last;
            while at > 0 && key(&items[at]) < key(&items[at - 1]) {
                items.swap(at, at - 1);
                at -= 1;
            }
        }
        return;
    }
    let swaps = swaps_that_sort(items.len(), &|a, b| key(&items[a]).cmp(&key(&items[b])));
    for (place, &other) in swaps.iter().enumerate() {
        items.swap(place, other);
    }
}

/// For each place in turn, where its item is by then.
fn swaps_that_sort(len: usize, compare: &dyn Fn(usize, usize) -> std::cmp::Ordering) -> Vec<usize> {
    let mut order = Vec::from_iter(0..len);
    let (mut item_at, mut place_of) = (order.clone(), order.clone());
    order.sort_by(|&a, &b| compare(a, b));
    for (place, item) in order.iter_mut().enumerate() {
        let (from, displaced) = (place_of[*item], item_at[place]);
        (item_at[from], place_of[displaced], *item) = (displaced, from, from);
    }
    order
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_the_standard_stable_sort_at_every_length() {
        for len in (0..70).chain([5000]) {
            let mut ours = Vec::from_iter((0..len).map(|place: u32| (place.wrapping_mul(2_654_435_761) >> 28, place)));
            let mut standard = ours.clone();
            super::sort_by_key(&mut ours, |item| item.0);
            standard.sort_by_key(|item| item.0);
            assert_eq!(ours, standard);
        }
    }
}
