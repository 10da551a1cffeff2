//! One process's part of what several work through together.

/// Part `rank` of `size`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shard {
    pub rank: usize,
    pub size: usize,
}

impl Shard {
    /// The only part, of a process that works alone.
    pub const WHOLE: Shard = Shard { rank: 0, size: 1 };

    /// This part of `items`. The parts follow one another, and their lengths differ by at most one.
    pub fn of<T>(self, items: &[T]) -> &[T] {
        let start = |rank: usize| items.len() / self.size * rank + rank.min(items.len() % self.size);
        &items[start(self.rank)..start(self.rank + 1)]
    }
}
