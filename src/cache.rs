//! A bounded map that keeps what was used recently.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// How many dropped keys a cache that can grow recognises.
const REMEMBERED: usize = 4096;

/// When the entries' total weight passes the capacity, the half that was used longest ago is dropped.
pub(crate) struct Cache<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    capacity: usize,
    /// What the capacity may grow to, and hashes of the keys that have been dropped.
    most: usize,
    dropped: FxHashSet<u64>,
    weight: usize,
    clock: u64,
}

struct Entry<V> {
    value: V,
    weight: usize,
    used: u64,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Cache::growing(capacity, capacity)
    }

    /// A cache that makes room for each dropped entry that comes back. A loop over more entries than it holds would
    /// otherwise never find one, while entries that never come back take no more than `capacity`.
    pub fn growing(capacity: usize, most: usize) -> Self {
        Cache { entries: FxHashMap::default(), capacity, most, dropped: FxHashSet::default(), weight: 0, clock: 0 }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let entry = self.entries.get_mut(key)?;
        self.clock += 1;
        entry.used = self.clock;
        Some(&mut entry.value)
    }

    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let entry = self.entries.remove(key)?;
        self.weight -= entry.weight;
        Some(entry.value)
    }

    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        if !self.dropped.is_empty() && self.dropped.remove(&FxBuildHasher.hash_one(&key)) {
            self.capacity = (self.capacity + weight).min(self.most);
        }
        while self.weight + weight > self.capacity && !self.entries.is_empty() {
            let mut times: Vec<u64> = self.entries.values().map(|entry| entry.used).collect();
            times.sort_unstable();
            let cutoff = times[(times.len() - 1) / 2];
            for (key, _) in self.entries.extract_if(|_, entry| entry.used <= cutoff) {
                if self.dropped.len() == REMEMBERED {
                    self.dropped.clear();
                }
                if self.capacity < self.most {
                    self.dropped.insert(FxBuildHasher.hash_one(&key));
                }
            }
            self.reweigh();
        }
        self.clock += 1;
        self.weight += weight;
        self.entries.insert(key, Entry { value, weight, used: self.clock });
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K) -> bool) {
        self.entries.retain(|key, _| keep(key));
        self.reweigh();
    }

    fn reweigh(&mut self) {
        self.weight = self.entries.values().map(|entry| entry.weight).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn stays_bounded_and_keeps_what_is_in_use() {
        let mut cache = Cache::new(8);
        cache.insert(0, "hot", 1);
        for key in 1..100 {
            cache.insert(key, "cold", 1);
            assert_eq!(cache.get(&0), Some(&mut "hot"));
            assert!(cache.entries.len() <= 8);
        }
        assert_eq!(cache.get(&1), None);
    }

    #[test]
    fn grows_for_a_loop_and_not_for_keys_that_never_come_back() {
        let mut cache = Cache::growing(8, 64);
        (100..1000).for_each(|key| cache.insert(key, (), 1));
        assert_eq!(cache.capacity, 8);
        let mut misses = |keys| {
            let misses = |key: &i32| cache.get(key).is_none().then(|| cache.insert(*key, (), 1)).is_some();
            (0..keys).filter(misses).count()
        };
        assert_eq!([30, 30, 30, 30].map(&mut misses)[3], 0);
        assert!([99; 9].map(misses)[8] > 0 && cache.len() <= 64);
    }
}
