//! The plans for programs that differ only in their sizes.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::plan::{Plan, Unfinished};
use crate::backend::Backend;
use crate::cache::Cache;
use crate::graph::{Pattern, Values};

const MAX_PLANS: usize = 64;
/// The sets of sizes whose runs are counted.
const COUNTED: usize = 256;
/// Sizes recur once they have come this often. Each that does doubles the number, so that a program with very many sizes
/// compiles for few of them.
const RECURRING: u64 = 8;
const MOST_DOUBLINGS: u32 = 10;

pub(super) struct Family {
    pub pattern: Arc<Pattern>,
    /// The one that served last comes first.
    plans: Vec<Arc<Plan>>,
    /// By a hash of the sizes.
    runs: Cache<u64, u64>,
    doublings: u32,
}

impl Family {
    /// The first sizes are all constants.
    pub fn new(sizes: &[i64]) -> Family {
        Family { pattern: Arc::new(Pattern::exact(sizes)), plans: Vec::new(), runs: Cache::new(COUNTED), doublings: 0 }
    }

    /// The values of its variables. If a size varies for the first time, it becomes one, and the plans start afresh.
    pub fn variables(&mut self, sizes: &[i64]) -> Arc<Values> {
        loop {
            if let Some(variables) = self.pattern.fit(sizes) {
                return Arc::new(variables);
            }
            self.pattern = Arc::new(self.pattern.widened(sizes));
            self.plans.clear();
        }
    }

    /// A plan that serves these variables and words. Or else the wrong guesses that a new one starts with.
    pub fn find(&mut self, variables: &Arc<Values>, words: &[u32], backend: &dyn Backend) -> Result<Unfinished, usize> {
        let serving =
            self.plans.iter().enumerate().find_map(|(place, plan)| Some((place, plan.at(variables, backend)?)));
        let Some((place, unfinished)) = serving else { return Err(0) };
        if !unfinished.plan.suits(words) {
            return Err(self.plans.remove(place).wrong_guesses + 1);
        }
        self.plans[..=place].rotate_right(1);
        Ok(unfinished)
    }

    pub fn add(&mut self, plan: Arc<Plan>) {
        self.plans.truncate(MAX_PLANS - 1);
        self.plans.insert(0, plan);
    }

    /// What its plans count for in a cache.
    pub fn weight(&self) -> usize {
        self.plans.iter().map(|plan| plan.weight()).sum()
    }

    /// Counts a run with `sizes`. If they recur and the caller `can_specialize`, it returns true and starts counting again.
    pub fn count_run(&mut self, sizes: &[i64], can_specialize: bool) -> bool {
        let hash = FxBuildHasher.hash_one(sizes);
        let runs = self.runs.remove(&hash).unwrap_or(0) + 1;
        if can_specialize && runs >= RECURRING << self.doublings {
            self.doublings = (self.doublings + 1).min(MOST_DOUBLINGS);
            return true;
        }
        self.runs.insert(hash, runs, 1);
        false
    }
}
