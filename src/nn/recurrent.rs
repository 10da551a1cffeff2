//! LSTM and GRU.

use std::marker::PhantomData;

use super::{Copier, Dropout, Layer, Module, Visitor, as_layer, default_bound, uniform_parameter};
use crate::error::{Result, ensure};
use crate::options::setters;
use crate::tensor::{Tensor, TensorOptions, op};

/// A long short-term memory network.
///
/// A sequence is `[length, batch, width]`, or `[batch, length, width]` with `batch_first`, or one `[length, width]`. A
/// state is `[layers * directions, batch, hidden]`, without the batch for one sequence. As a [`Layer`] it starts from
/// zeros and gives only its outputs.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let lstm = Lstm::builder(3, 8).num_layers(2).batch_first(true).build(&device)?;
/// let x = Tensor::rand([4, 5, 3], &device)?;
/// let (outputs, (h, c)) = lstm.forward_with(&x, None)?;
/// assert_eq!((outputs.shape(), h.shape()), (&[4, 5, 8][..], &[2, 4, 8][..]));
/// let (more, _) = lstm.forward_with(&x, Some((&h, &c)))?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Lstm(Stack);

/// A network of gated recurrent units. Sequences and states are as for [`Lstm`].
#[derive(Debug)]
pub struct Gru(Stack);

/// See [`Lstm::builder`] and [`Gru::builder`].
#[derive(Debug)]
#[must_use]
pub struct RecurrentBuilder<L> {
    inputs: usize,
    hidden: usize,
    num_layers: usize,
    bias: bool,
    batch_first: bool,
    dropout: f64,
    bidirectional: bool,
    layer: PhantomData<L>,
}

#[derive(Debug)]
struct Stack {
    /// For each layer, one for each direction.
    cells: Vec<Cell>,
    dropout: Dropout,
    directions: usize,
    hidden: usize,
    batch_first: bool,
}

#[derive(Debug)]
struct Cell {
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Option<Tensor>,
    bias_hh: Option<Tensor>,
}

crate::module!(Cell { weight_ih, weight_hh, bias_ih, bias_hh });

/// Gives the next state from the input's gates, the hidden state's gates and the state. Its first tensor is the output.
type Transition<const N: usize> = fn(&Tensor, &Tensor, &[Tensor; N]) -> Result<[Tensor; N]>;

impl<L> Clone for RecurrentBuilder<L> {
    fn clone(&self) -> Self {
        RecurrentBuilder { ..*self }
    }
}

impl<L> RecurrentBuilder<L> {
    setters! {
        /// How many layers are stacked: 1 by default.
        num_layers: usize;
        /// Whether it has biases. It does by default.
        bias: bool;
        /// Whether the batch is the first dimension of a sequence, and not the second.
        batch_first: bool;
        /// The probability of dropout between layers: 0 by default.
        dropout: f64;
        /// Whether each layer also runs backwards, which doubles the outputs' width.
        bidirectional: bool;
    }

    fn stack(self, gates: usize, options: TensorOptions<'_>) -> Result<Stack> {
        let (hidden, directions) = (self.hidden, 1 + usize::from(self.bidirectional));
        ensure!(hidden > 0 && self.num_layers > 0, "the hidden size and the number of layers must be at least 1");
        ensure!((0.0..=1.0).contains(&self.dropout), "dropout must be between 0 and 1, not {}", self.dropout);
        let rows = hidden.saturating_mul(gates);
        let parameter = |shape: &[usize]| uniform_parameter(shape, default_bound(hidden), options);
        let bias = || self.bias.then(|| parameter(&[rows])).transpose();
        let cell = |index: usize| {
            let weight_ih = parameter(&[rows, if index < directions { self.inputs } else { directions * hidden }])?;
            Ok(Cell { weight_ih, weight_hh: parameter(&[rows, hidden])?, bias_ih: bias()?, bias_hh: bias()? })
        };
        let cells = (0..self.num_layers.saturating_mul(directions)).map(cell).collect::<Result<_>>()?;
        Ok(Stack { cells, dropout: Dropout::new(self.dropout), directions, hidden, batch_first: self.batch_first })
    }
}

impl Stack {
    fn run<const N: usize>(
        &self,
        input: &Tensor,
        start: Option<[&Tensor; N]>,
        next: Transition<N>,
    ) -> Result<(Tensor, [Tensor; N])> {
        ensure!((2..=3).contains(&input.ndim()), "a sequence has 2 or 3 dimensions, not shape {:?}", input.shape());
        let time = isize::from(self.batch_first && input.ndim() == 3);
        ensure!(input.size(time)? > 0, "the sequence, of shape {:?}, has no steps", input.shape());
        let batch = input.select(time, 0)?;
        let shape = [&[self.cells.len()], &batch.shape()[..batch.ndim() - 1], &[self.hidden]].concat();
        let zeros = Tensor::zeros(&shape, input)?;
        let start = start.unwrap_or([&zeros; N]);
        for state in start {
            ensure!(state.shape() == shape, "a state must have shape {shape:?}, not {:?}", state.shape());
        }

        let (mut sequence, mut ends) = (input.clone(), Vec::new());
        for (layer, cells) in self.cells.chunks(self.directions).enumerate() {
            if layer > 0 {
                sequence = self.dropout.forward(&sequence)?;
            }
            let mut outputs = Vec::new();
            for (direction, cell) in cells.iter().enumerate() {
                let state = try_each(start, |state| state.select(0, ends.len()))?;
                let (output, end) = cell.run(&sequence, time, direction == 1, state, next)?;
                outputs.push(output);
                ends.push(end);
            }
            sequence = Tensor::cat(&outputs, -1)?;
        }
        let parts = std::array::from_fn(|part| Vec::from_iter(ends.iter().map(|end| &end[part])));
        Ok((sequence, try_each(parts, |part| Tensor::stack(&part, 0))?))
    }
}

impl Cell {
    fn run<const N: usize>(
        &self,
        sequence: &Tensor,
        time: isize,
        backwards: bool,
        mut state: [Tensor; N],
        next: Transition<N>,
    ) -> Result<(Tensor, [Tensor; N])> {
        // The input's share of every step's gates is one product. Each step's gates then become its output.
        let mut steps = sequence.linear(&self.weight_ih, &self.bias_ih)?.unbind(time)?;
        let length = steps.len();
        for index in (0..length).map(|step| if backwards { length - 1 - step } else { step }) {
            state = op("cell", || next(&steps[index], &state[0].linear(&self.weight_hh, &self.bias_hh)?, &state))?;
            steps[index] = state[0].clone();
        }
        Ok((Tensor::stack(&steps, time)?, state))
    }
}

fn try_each<T, const N: usize>(items: [T; N], convert: impl FnMut(T) -> Result<Tensor>) -> Result<[Tensor; N]> {
    let tensors: Vec<Tensor> = items.into_iter().map(convert).collect::<Result<_>>()?;
    Ok(std::array::from_fn(|index| tensors[index].clone()))
}

fn lstm_step(from_input: &Tensor, from_hidden: &Tensor, [_, memory]: &[Tensor; 2]) -> Result<[Tensor; 2]> {
    let gates = (from_input + from_hidden)?.chunk(4, -1)?;
    let memory = (gates[1].sigmoid()? * memory + (gates[0].sigmoid()? * gates[2].tanh())?)?;
    Ok([(gates[3].sigmoid()? * memory.tanh())?, memory])
}

fn gru_step(from_input: &Tensor, from_hidden: &Tensor, [hidden]: &[Tensor; 1]) -> Result<[Tensor; 1]> {
    let (x, h) = (from_input.chunk(3, -1)?, from_hidden.chunk(3, -1)?);
    let (reset, update) = ((&x[0] + &h[0])?.sigmoid()?, (&x[1] + &h[1])?.sigmoid()?);
    Ok([(&x[2] + reset * &h[2])?.tanh()?.lerp(hidden, update)?])
}

impl Lstm {
    /// The output of every step, and the last hidden and cell states, from the given ones or from zeros.
    #[track_caller]
    pub fn forward_with(
        &self,
        input: &Tensor,
        state: Option<(&Tensor, &Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        as_layer("Lstm", || {
            self.0.run(input, state.map(Into::into), lstm_step).map(|(outputs, state)| (outputs, state.into()))
        })
    }
}

impl Gru {
    /// The output of every step, and the last state, from the given one or from zeros.
    #[track_caller]
    pub fn forward_with(&self, input: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        as_layer("Gru", || {
            self.0.run(input, state.map(|state| [state]), gru_step).map(|(outputs, [state])| (outputs, state))
        })
    }
}

macro_rules! recurrent {
    ($($layer:ident, gates: $gates:literal;)*) => {$(
        impl $layer {
            /// One layer that runs forwards, for sequences whose length comes first.
            #[track_caller]
            pub fn new<'a>(inputs: usize, hidden: usize, options: impl Into<TensorOptions<'a>>) -> Result<$layer> {
                $layer::builder(inputs, hidden).build(options)
            }

            /// Starts a network with other options.
            pub fn builder(inputs: usize, hidden: usize) -> RecurrentBuilder<$layer> {
                let (bias, batch_first, bidirectional, layer) = (true, false, false, PhantomData);
                RecurrentBuilder { inputs, hidden, num_layers: 1, bias, batch_first, dropout: 0.0, bidirectional, layer }
            }
        }

        impl RecurrentBuilder<$layer> {
            /// Makes the network.
            #[track_caller]
            pub fn build<'a>(self, options: impl Into<TensorOptions<'a>>) -> Result<$layer> {
                op(stringify!($layer), || self.stack($gates, options.into()).map($layer))
            }
        }

        impl Module for $layer {
            fn visit(&self, visitor: &mut Visitor) {
                self.0.visit(visitor);
            }

            fn rebuild(&self, copier: &mut Copier) -> Result<Self> {
                Ok($layer(Stack { cells: copier.field(&self.0.cells)?, dropout: copier.field(&self.0.dropout)?, ..self.0 }))
            }
        }

        impl Layer for $layer {
            #[track_caller]
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                Ok(self.forward_with(input, None)?.0)
            }
        }
    )*};
}

recurrent! {
    Lstm, gates: 4;
    Gru, gates: 3;
}

impl Stack {
    /// Shows the parameters under PyTorch's flat names, such as `weight_ih_l1_reverse`.
    fn visit(&self, visitor: &mut Visitor) {
        for (index, cell) in self.cells.iter().enumerate() {
            let suffix =
                format!("l{}{}", index / self.directions, if index % self.directions == 1 { "_reverse" } else { "" });
            visitor.field(format_args!("weight_ih_{suffix}"), &cell.weight_ih);
            visitor.field(format_args!("weight_hh_{suffix}"), &cell.weight_hh);
            visitor.field(format_args!("bias_ih_{suffix}"), &cell.bias_ih);
            visitor.field(format_args!("bias_hh_{suffix}"), &cell.bias_hh);
        }
        self.dropout.visit(visitor);
    }
}
