//! A run of numbers, packed into words so that it is quick to hash and to compare.

use std::hash::Hasher;

/// Stands before the two halves of a number that needs both.
const WIDE: u32 = u32::MAX;

/// As a `Hasher` it keeps all that it is given. So two values of a type whose `Hash` is derived write the same only if
/// they are equal.
#[derive(Default)]
pub(super) struct Key(Vec<u32>);

pub(super) struct Reader<'a>(std::slice::Iter<'a, u32>);

impl Key {
    #[inline]
    pub fn put(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    /// Adds what `write` writes, so that a reader can pass over it.
    #[inline]
    pub fn put_opaque(&mut self, write: impl FnOnce(&mut Key)) {
        let start = self.0.len();
        self.0.push(0);
        write(self);
        self.0[start] = (self.0.len() - start - 1) as u32;
    }

    pub fn tokens(&self) -> &[u32] {
        &self.0
    }

    pub fn append(&mut self, other: &Key) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader(self.0.iter())
    }
}

impl Hasher for Key {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.put(bytes.len());
        self.0.extend(bytes.chunks(4).map(|four| four.iter().fold(0, |word, &byte| word << 8 | u32::from(byte))));
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        if number < u64::from(WIDE) {
            self.0.push(number as u32);
        } else {
            self.0.extend([WIDE, (number >> 32) as u32, number as u32]);
        }
    }

    #[inline]
    fn write_u8(&mut self, number: u8) {
        self.0.push(number.into());
    }

    #[inline]
    fn write_u32(&mut self, number: u32) {
        self.0.push(number);
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.put(number);
    }

    fn finish(&self) -> u64 {
        let mut hasher = rustc_hash::FxHasher::default();
        hasher.write(bytemuck::cast_slice(&self.0));
        hasher.finish()
    }
}

impl Reader<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.len() == 0
    }

    pub fn take(&mut self) -> usize {
        self.take_wide() as usize
    }

    pub fn take_wide(&mut self) -> u64 {
        let mut next = || self.0.next().copied().unwrap_or(0);
        match next() {
            WIDE => u64::from(next()) << 32 | u64::from(next()),
            number => number.into(),
        }
    }

    pub fn skip_opaque(&mut self) {
        let count = self.take();
        self.0.by_ref().take(count).for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use std::hash::Hash;

    use super::Key;

    #[test]
    fn numbers_of_any_size_come_back_and_opaque_parts_stay_apart() {
        let numbers = [0, 7, u32::MAX as usize - 1, u32::MAX as usize, -3isize as usize];
        let mut key = Key::default();
        key.put_opaque(|key| ("name", usize::MAX).hash(key));
        numbers.into_iter().for_each(|number| key.put(number));
        let mut reader = key.reader();
        reader.skip_opaque();
        assert_eq!(numbers.map(|_| reader.take()), numbers);

        let tokens = |parts: (&str, &str)| {
            let mut key = Key::default();
            parts.hash(&mut key);
            key.0
        };
        assert_ne!(tokens(("ab", "c")), tokens(("a", "bc")));
        assert_ne!(tokens(("\0a", "")), tokens(("a", "")));
    }
}
