//! Copies a dict's tensors into those of a model or an optimizer, in place.

use rustc_hash::{FxHashMap, FxHashSet};

use super::dict::{Entry, StateDict};
use crate::autograd::no_grad;
use crate::error::{Error, Mismatch, Misshapen, Result};
use crate::site::Site;
use crate::tensor::Tensor;

/// A load that has been worked out, and has changed nothing yet.
pub(crate) struct Load<'a> {
    pairs: Vec<(&'a str, &'a Entry, Tensor)>,
    pub mismatch: Mismatch,
}

impl<'a> Load<'a> {
    /// Pairs `targets` with the dict's tensors by name. A target that has several names needs only one of them. Any
    /// other tensor in the dict is unexpected, if it `is_meant` for these targets.
    pub fn new(dict: &'a StateDict, targets: &[(String, Tensor)], is_meant: impl Fn(&str) -> bool) -> Load<'a> {
        let mut load =
            Load { pairs: Vec::new(), mismatch: Mismatch { path: dict.path.clone(), ..Mismatch::default() } };
        let mut places: FxHashMap<usize, Option<usize>> = FxHashMap::default();
        for (name, target) in targets {
            let Some((name, entry)) = dict.entries.get_key_value(name) else { continue };
            let place = places.entry(target.identity()).or_default();
            if entry.shape() != target.shape() {
                let (expected, found) = (target.shape().to_vec(), entry.shape().to_vec());
                load.mismatch.misshapen.push(Misshapen { name: name.clone(), expected, found });
            } else if let Some(place) = *place {
                // The last name of a tied weight wins, as in PyTorch.
                load.pairs[place] = (name, entry, target.clone());
            } else {
                *place = Some(load.pairs.len());
                load.pairs.push((name, entry, target.clone()));
            }
        }
        let absent = targets.iter().filter(|(_, target)| !places.contains_key(&target.identity()));
        load.mismatch.missing = absent.map(|(name, _)| name.clone()).collect();
        let wanted: FxHashSet<&str> = targets.iter().map(|(name, _)| name.as_str()).collect();
        load.mismatch.unexpected =
            dict.names().filter(|name| is_meant(name) && !wanted.contains(name)).map(String::from).collect();
        load
    }

    /// Fails unless every name and shape agrees.
    pub fn strict(self) -> Result<Self> {
        if self.mismatch.is_empty() { Ok(self) } else { Err(Error::StateMismatch(Box::new(self.mismatch))) }
    }

    /// Finds every fault in the file now, so that none can stop the writes halfway. Loading everything first would do
    /// that too, but would need room on the device for two models.
    pub fn verify(&self) -> Result<()> {
        self.pairs.iter().try_for_each(|(name, entry, target)| {
            if target.layout().overlaps() {
                return Err(Error::OverlappingWrite { site: Site::current(), shape: target.shape().to_vec() });
            }
            entry.verify(name, target.dtype(), target.device())
        })
    }

    /// Writes what has been verified, and returns what didn't agree.
    pub fn write(self) -> Result<Mismatch> {
        for (name, entry, target) in self.pairs {
            no_grad(|| target.copy_(entry.load(name, target.dtype(), target.device())?))?;
        }
        Ok(self.mismatch)
    }
}
