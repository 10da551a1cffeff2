//! The keys and values of the tokens so far.

use rushlight::{Result, Tensor};

use super::Network;

/// A cache starts with room for this many tokens, and doubles.
const LEAST_CAPACITY: usize = 256;

#[derive(Default)]
pub(crate) struct Cache {
    /// Each layer's keys and values, `[1, heads, capacity, width]`.
    pub(super) layers: Vec<[Tensor; 2]>,
    /// The tokens that count. Those after them are overwritten next.
    pub len: usize,
}

impl Cache {
    pub fn bytes(&self) -> usize {
        self.layers.iter().flatten().map(|tensor| tensor.numel() * tensor.dtype().size()).sum()
    }

    /// Makes room for `needed` tokens in all. It grows a tensor at a time, so it never holds much more than it ends with.
    pub fn reserve(&mut self, needed: usize, network: &Network) -> Result<()> {
        let config = &network.config;
        let shape = [
            1,
            config.key_heads,
            needed.max(LEAST_CAPACITY).next_power_of_two().min(config.context.max(needed)),
            config.head_width,
        ];
        let fresh = || Tensor::zeros(shape, (network.device(), network.dtype));
        while self.layers.len() < config.layers {
            self.layers.push([fresh()?, fresh()?]);
        }
        for old in self.layers.iter_mut().flatten().filter(|old| old.shape()[2] < needed) {
            let new = fresh()?;
            new.narrow(2, 0, self.len)?.copy_(old.narrow(2, 0, self.len))?;
            *old = new;
        }
        Ok(())
    }
}
