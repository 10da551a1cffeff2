//! A bounded map that keeps what was used recently.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// When the entries' total weight passes the capacity, the half that was used longest ago is dropped.
pub(crate) struct Cache<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    capacity: usize,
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
        Cache { entries: FxHashMap::default(), capacity, weight: 0, clock: 0 }
    }

    pub fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let entry = self.entries.get_mut(key)?;
        self.clock += 1;
        entry.used = self.clock;
        Some(&entry.value)
    }

    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        while self.weight + weight > self.capacity && !self.entries.is_empty() {
            let mut times: Vec<u64> = self.entries.values().map(|entry| entry.used).collect();
            times.sort_unstable();
            let cutoff = times[(times.len() - 1) / 2];
            self.entries.retain(|_, entry| entry.used > cutoff);
            self.reweigh();
        }
        self.clock += 1;
        self.weight += weight;
        if let Some(replaced) = self.entries.insert(key, Entry { value, weight, used: self.clock }) {
            self.weight -= replaced.weight;
        }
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
            assert_eq!(cache.get(&0), Some(&"hot"));
            assert!(cache.entries.len() <= 8);
        }
        assert_eq!(cache.get(&1), None);
    }
}
