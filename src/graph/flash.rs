//! Flash attention: its passes, and the operands and results that each has.

use super::Size;

/// Attention over a batch of problems, whose scores are never kept.
///
/// Every operand that has a layout is `[.., rows, columns]`, of one rank, and a dimension of size 1 is broadcast. Every
/// result has a row for each query or for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Flash {
    pub pass: FlashPass,
    pub causal: bool,
    /// Whether a query sees only the keys within a range of its own place. A causal mask is a range that needs no operands.
    pub banded: bool,
    pub masked: bool,
    pub dropout: bool,
    /// Whether the three gradients are parts of one result. The queries' come first, and the values' rows lie as far past the
    /// keys' as those lie past the queries'.
    pub joined: bool,
    /// Whether each head has one query, as when a language model decodes. Only splitting sets it.
    pub decoding: bool,
    /// With several, the rows that it sums over are cut into runs, and each result holds a partial one for each run.
    pub parts: Size,
}

/// The front end records the first two, and splitting makes the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FlashPass {
    /// Gives the result and its totals. Those are the log-sum-exp of each query's scores, as their maximum and the sum of
    /// their exponentials relative to it. One number would lose the sum beside the huge scores that masks make.
    Forward,
    /// Gives the gradients of the queries, the keys and the values.
    Backward,
    /// Gives the result and its totals, from their parts.
    Merge,
    /// Gives the gradient of the queries, and their summaries. A summary is the maximum, one over the sum, the result times
    /// its gradient, and padding.
    QueryGradient,
    /// Gives the gradients of the keys and the values.
    KeyGradient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlashOperand {
    Query,
    Key,
    Value,
    Mask,
    Result,
    /// The gradient of the result.
    Gradient,
    Totals,
    Summary,
    /// The joined gradients so far, which the keys' pass completes.
    Joined,
    /// Positions `[.., queries, 1]`: where each query's row lies in a result.
    QueryRows,
    /// The same for the keys.
    KeyRows,
    /// Positions `[.., queries, 1]`: where each query's weights start in the dropout's draw.
    Places,
    /// The least and the greatest that a key's place may exceed its query's by.
    Lowest,
    Highest,
    Scale,
    /// The probability that a weight is dropped, and the factor on those that aren't.
    Probability,
    Boost,
    /// A word of the dropout's draw.
    Draw(usize),
}

impl Flash {
    /// Its operands, in order.
    pub fn operands(&self) -> impl Iterator<Item = FlashOperand> + use<> {
        use FlashOperand::*;
        let always: &[_] = match self.pass {
            FlashPass::Forward => &[Query, Key, Value, QueryRows, Scale],
            FlashPass::Backward => &[Query, Key, Value, QueryRows, KeyRows, Scale, Gradient, Result, Totals],
            FlashPass::Merge => &[Result, Totals],
            FlashPass::QueryGradient => &[Query, Key, Value, QueryRows, Scale, Gradient, Result, Totals],
            FlashPass::KeyGradient => &[Query, Key, Value, KeyRows, Scale, Gradient, Summary],
        };
        let dropout = self.dropout.then_some([Places, Probability, Boost, Draw(0), Draw(1), Draw(2), Draw(3)]);
        let joined = (self.joined && self.pass == FlashPass::KeyGradient).then_some(Joined);
        let band = self.banded.then_some([Lowest, Highest]).into_iter().flatten();
        always
            .iter()
            .copied()
            .chain(self.masked.then_some(Mask))
            .chain(band)
            .chain(dropout.into_iter().flatten())
            .chain(joined)
    }
}
