//! Which of a program's sizes vary.

use rustc_hash::FxHashMap;

use super::{Size, Values};

/// A constant or a variable for each size of a capture. Sizes that have always been equal share a variable.
pub(crate) struct Pattern {
    /// Variables are numbered in the order of their first places.
    places: Vec<Size>,
}

impl Pattern {
    /// The pattern in which nothing varies.
    pub fn exact(sizes: &[i64]) -> Pattern {
        Pattern { places: sizes.iter().copied().map(Size::signed).collect() }
    }

    /// The values of its variables that give `sizes`, if there are any.
    pub fn fit(&self, sizes: &[i64]) -> Option<Values> {
        let mut variables = Vec::new();
        for (place, &size) in self.places.iter().zip(sizes) {
            match place.parts() {
                Err(variable) if variable == variables.len() => variables.push(size),
                Err(variable) if variables[variable] == size => {}
                Ok(constant) if constant == size => {}
                Ok(_) | Err(_) => return None,
            }
        }
        Some(Values::of_variables(variables))
    }

    /// The narrowest pattern that fits `sizes` and all that this one fits.
    pub fn widened(&self, sizes: &[i64]) -> Pattern {
        let mut variables = FxHashMap::default();
        let widen = |(&place, &size): (&Size, &i64)| {
            if place.constant() == Some(size) {
                return place;
            }
            let next = Size::numbered(variables.len());
            *variables.entry((place.identity(), size)).or_insert(next)
        };
        Pattern { places: self.places.iter().zip(sizes).map(widen).collect() }
    }

    pub(super) fn sizes(&self) -> impl Iterator<Item = Size> {
        self.places.iter().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn sizes_stay_constant_or_equal_until_they_are_seen_not_to_be() {
        let pattern = Pattern::exact(&[8, 8, 8, 64]).widened(&[5, 5, 8, 64]);
        let fits = |pattern: &Pattern, sizes: [i64; 4]| pattern.fit(&sizes).is_some();
        assert!(fits(&pattern, [8, 8, 8, 64]) && fits(&pattern, [99, 99, 8, 64]));
        assert!(!fits(&pattern, [5, 6, 8, 64]) && !fits(&pattern, [5, 5, 5, 64]));
        let wider = pattern.widened(&[5, 6, 8, 64]);
        assert!(fits(&wider, [1, 2, 8, 64]) && !fits(&wider, [1, 2, 8, 65]));
    }
}
