//! Flash attention: its passes, and the operands and results that each has.

/// One pass over the scores of a batch of attention problems, none of which is kept.
///
/// Every operand that has a layout is `[.., rows, columns]`, of one rank, and a dimension of size 1 is broadcast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Flash {
    pub pass: FlashPass,
    /// Whether its tiles are in workgroup memory, and not in registers.
    pub staged: bool,
    pub causal: bool,
    pub masked: bool,
    pub dropout: bool,
    /// With several, the rows that it sums over are cut into runs, and each result holds a partial one for each run.
    pub parts: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FlashPass {
    /// For each query, the result and its totals.
    Forward,
    /// The same, from the parts of a forward pass.
    Merge,
    /// For each query, its gradient and its summary.
    QueryGradient,
    /// For each key, its gradient and that of its value.
    KeyGradient,
}

/// A result of a pass, which has a row for each query or for each key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FlashPart {
    /// As wide as a key: the gradient of the queries or of the keys.
    KeyWide,
    /// As wide as a value: the result, or the gradient of the values.
    ValueWide,
    /// The log-sum-exp of a query's scores, as their maximum and the sum of their exponentials relative to it. One
    /// number would lose the sum beside the huge scores that masks make.
    Totals,
    /// What backward needs of a query: that maximum, one over that sum, the result times its gradient, and padding.
    Summary,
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
    /// Positions `[.., rows, 1]`: where each row lies among those of the pass's results.
    Rows,
    /// Positions `[.., queries, 1]`: where each query's weights start in the dropout's draw.
    Places,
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
            FlashPass::Forward => &[Query, Key, Value, Rows, Scale],
            FlashPass::Merge => &[Result, Totals],
            FlashPass::QueryGradient => &[Query, Key, Value, Rows, Scale, Gradient, Result, Totals],
            FlashPass::KeyGradient => &[Query, Key, Value, Rows, Scale, Gradient, Summary],
        };
        let dropout = self.dropout.then_some([Places, Probability, Boost, Draw(0), Draw(1), Draw(2), Draw(3)]);
        always.iter().copied().chain(self.masked.then_some(Mask)).chain(dropout.into_iter().flatten())
    }
}
