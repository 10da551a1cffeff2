//! Einstein summation, as diagonals, sums and matrix products.

use rustc_hash::FxHashMap;

use crate::autograd::without_autocast;
use crate::error::{Result, ensure, invalid};
use crate::layout::{MAX_RANK, Shape, numel};
use crate::tensor::args::Tensors;
use crate::tensor::{Tensor, op};

/// Names a dimension: by a letter, or by its distance from the end of an ellipsis.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Label {
    Letter(char),
    Unnamed(usize),
}

impl Tensor {
    /// Sums products of the operands' elements, as `equation` says. Each letter names a dimension, and `...` stands
    /// for any others. Without `->`, the result has the letters that appear once, in alphabetical order.
    ///
    /// Operands are multiplied from left to right.
    ///
    /// ```
    /// # use rushlight::prelude::*;
    /// # let device = Device::new()?;
    /// let (q, k) = (Tensor::rand([8, 10, 16], &device)?, Tensor::rand([8, 12, 16], &device)?);
    /// assert_eq!(Tensor::einsum("...qd,...kd->...qk", [&q, &k])?.shape(), [8, 10, 12]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn einsum(equation: &str, operands: impl Tensors) -> Result<Tensor> {
        let operands = operands.tensors()?;
        op("einsum", || {
            let operands: Vec<Tensor> = operands.iter().map(Tensor::lowered).collect::<Result<_>>()?;
            let (terms, output) = parse(equation, operands)?;
            without_autocast(|| contract(terms, &output))
        })
    }
}

/// The labelled operands, and the result's labels.
fn parse(equation: &str, operands: Vec<Tensor>) -> Result<(Vec<Term>, Vec<Label>)> {
    let text: String = equation.split_whitespace().collect();
    let (inputs, output) = text.split_once("->").map_or((&text[..], None), |(inputs, output)| (inputs, Some(output)));
    let (count, given) = (inputs.split(',').count(), operands.len());
    ensure!(count == given, "{equation:?} has {count} operands, and {given} were given");
    let mut terms = Vec::new();
    for (subscript, tensor) in inputs.split(',').zip(operands) {
        let named = subscript.chars().filter(|&c| c != '.').count();
        let labels = read_labels(subscript, tensor.ndim().saturating_sub(named))?;
        ensure!(labels.len() == tensor.ndim(), "{subscript:?} doesn't fit an operand of shape {:?}", tensor.shape());
        terms.push(Term { tensor, labels });
    }
    let mut all: Vec<Label> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let unnamed = if let Some(Label::Unnamed(last)) = all.last() { last + 1 } else { 0 };
    let Some(output) = output else {
        let single = all.chunk_by(|a, b| a == b).filter(|run| matches!(run, [Label::Letter(_)])).map(|run| run[0]);
        return Ok((terms, (0..unnamed).rev().map(Label::Unnamed).chain(single).collect()));
    };
    let labels = read_labels(output, unnamed)?;
    for (index, label) in labels.iter().enumerate() {
        if let Label::Letter(letter) = label {
            ensure!(all.contains(label), "the result of {equation:?} has {letter:?}, which no operand has");
            ensure!(!labels[..index].contains(label), "the result of {equation:?} has {letter:?} twice");
        }
    }
    Ok((terms, labels))
}

/// The labels of one subscript, whose ellipsis stands for `unnamed` dimensions.
fn read_labels(subscript: &str, unnamed: usize) -> Result<Vec<Label>> {
    let letter = |c: char| {
        ensure!(c.is_ascii_alphabetic(), "{subscript:?} may have only letters and one \"...\", and it has {c:?}");
        Ok(Label::Letter(c))
    };
    let (before, after, unnamed) = subscript.split_once("...").map_or((subscript, "", 0), |(a, b)| (a, b, unnamed));
    let ellipsis = (0..unnamed).rev().map(|back| Ok(Label::Unnamed(back)));
    before.chars().map(letter).chain(ellipsis).chain(after.chars().map(letter)).collect()
}

fn contract(terms: Vec<Term>, output: &[Label]) -> Result<Tensor> {
    let mut sizes: FxHashMap<Label, usize> = FxHashMap::default();
    for Term { tensor, labels } in &terms {
        terms[0].tensor.check_same_dtype(tensor)?;
        for (&label, &size) in labels.iter().zip(tensor.shape()) {
            let known = sizes.entry(label).or_insert(size);
            let name =
                if let Label::Letter(letter) = label { format!("{letter:?}") } else { "a dimension of \"...\"".into() };
            ensure!(*known == size || *known == 1 || size == 1, "{name} has size {known} and size {size}");
            *known = if size == 1 { *known } else { size };
        }
    }
    let mut terms: Vec<Term> = terms.into_iter().rev().map(|term| term.simplified(&sizes)).collect::<Result<_>>()?;
    let mut total = terms.pop().ok_or_else(|| invalid!("there are no operands"))?;
    let dtype = total.tensor.dtype();
    while let Some(next) = terms.pop() {
        let needed = |label: &Label| output.contains(label) || terms.iter().any(|term| term.labels.contains(label));
        let left = total.summed(|label| needed(label) || next.labels.contains(label))?;
        let right = next.summed(|label| needed(label) || left.labels.contains(label))?;
        total = left.times(&right, needed)?;
    }
    let result = total.summed(|label| output.contains(label))?.arranged(output)?.to_dtype(dtype)?;
    let shape = result.layout().shape.clone();
    result.into_shape(&shape)
}

struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

impl Term {
    fn position(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    fn sizes(&self, labels: &[Label]) -> Shape {
        labels.iter().filter_map(|label| self.position(label)).map(|dim| self.tensor.shape()[dim]).collect()
    }

    fn arranged(&self, labels: &[Label]) -> Result<Tensor> {
        self.tensor.permute(Vec::from_iter(labels.iter().filter_map(|label| self.position(label))))
    }

    /// Takes the diagonal where a label repeats, and drops the dimensions that are only broadcast.
    fn simplified(mut self, sizes: &FxHashMap<Label, usize>) -> Result<Term> {
        let repeat = |term: &Term| {
            let mut firsts = term.labels.iter().filter_map(|label| term.position(label)).enumerate();
            firsts.find(|(dim, first)| first != dim)
        };
        while let Some((second, first)) = repeat(&self) {
            let shape = self.tensor.shape();
            ensure!(
                shape[first] == shape[second],
                "dimensions {first} and {second} of shape {shape:?} have no diagonal"
            );
            self.tensor = self.tensor.diagonal(0, first as isize, second as isize)?;
            self.labels.remove(second);
            let label = self.labels.remove(first);
            self.labels.push(label);
        }
        for dim in (0..self.labels.len()).rev() {
            if sizes.get(&self.labels[dim]) != Some(&self.tensor.shape()[dim]) {
                self.tensor = self.tensor.squeeze(dim)?;
                self.labels.remove(dim);
            }
        }
        Ok(self)
    }

    fn summed(self, keep: impl Fn(&Label) -> bool) -> Result<Term> {
        let dims: Vec<usize> = (0..self.labels.len()).filter(|&dim| !keep(&self.labels[dim])).collect();
        let tensor =
            if dims.is_empty() { self.tensor } else { self.tensor.sum(dims)?.to_dtype(self.tensor.dtype())? };
        Ok(Term { tensor, labels: self.labels.into_iter().filter(keep).collect() })
    }

    /// The product, summed over the shared labels that aren't `needed` later.
    fn times(&self, other: &Term, needed: impl Fn(&Label) -> bool) -> Result<Term> {
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            self.labels.iter().partition(|label| other.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed(label));
        let columns: Vec<Label> = other.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let matrices = |term: &Term, rows: &[Label], columns: &[Label]| {
            let [count, m, n] = [&batch, rows, columns].map(|labels| numel(&term.sizes(labels)));
            // Batch dimensions stay apart if there is room, since merging them may take a copy.
            let leading = if batch.len() + 2 <= MAX_RANK { term.sizes(&batch) } else { Shape::from_slice(&[count]) };
            term.arranged(&[&batch, rows, columns].concat())?.reshape([&leading[..], &[m, n]].concat())
        };
        let (a, b) = (matrices(self, &rows, &inner)?, matrices(other, &inner, &columns)?);
        let product = if inner.is_empty() { a * b } else { a.matmul(&b) }?;
        let shape = [&self.sizes(&batch)[..], &self.sizes(&rows), &other.sizes(&columns)].concat();
        Ok(Term { tensor: product.reshape(shape)?, labels: [batch, rows, columns].concat() })
    }
}
