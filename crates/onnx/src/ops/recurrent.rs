//! `RNN`, `GRU` and `LSTM`: one loop over the steps, and a cell for each.

use rushlight::{Result, Tensor};

use super::indexing::reversed;
use super::product::matmul;
use super::{Call, Op};
use crate::graph::Attribute;

macro_rules! attributes {
    ($own:literal) => {
        concat!(
            "activation_alpha activation_beta clip direction=forward|reverse|bidirectional hidden_size layout=0|1 ",
            "activations=Relu|Tanh|Sigmoid|Affine|LeakyRelu|ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|Softsign|Softplus ",
            $own
        )
    };
}

pub(super) const OPS: &[Op] = &[
    Op::tensors("RNN", |call| recur(call, &["Tanh"], 1, plain)).since(7).attributes(attributes!("")),
    Op::tensors("GRU", |call| recur(call, &["Sigmoid", "Tanh"], 1, gated))
        .since(7)
        .attributes(attributes!("linear_before_reset")),
    Op::tensors("LSTM", |call| recur(call, &["Sigmoid", "Tanh", "Tanh"], 2, long_memory))
        .since(7)
        .attributes(attributes!("input_forget")),
];

struct Activation<'a> {
    name: &'a str,
    alpha: f64,
    beta: f64,
}

/// One direction's weights and options.
struct Cell<'a> {
    call: &'a Call<'a>,
    /// `[hidden, gates * hidden]`
    weight: Tensor,
    /// Of the product with the state.
    bias: Tensor,
    peepholes: Option<Tensor>,
    activations: &'a [Activation<'a>],
}

/// From what the input gives to each gate and the state, to the next state.
type Advance = fn(&Cell<'_>, &Tensor, &[Tensor]) -> Result<Vec<Tensor>>;

/// Those of all directions. Each takes from the lists of alphas and betas only if it has such a parameter.
fn activations<'a>(call: &Call<'a>, usual: &[&'a str], directions: usize) -> Result<Vec<Activation<'a>>> {
    let names = match call.step.attribute("activations") {
        Some(Attribute::Texts(names)) => names.iter().map(String::as_str).collect(),
        _ => usual.repeat(directions),
    };
    ensure!(
        names.len() >= usual.len() * directions,
        "it needs {} activations, not {names:?}",
        usual.len() * directions
    );
    let (mut alphas, mut betas) = (call.floats("activation_alpha").iter(), call.floats("activation_beta").iter());
    let activation = |name| {
        let (alpha, beta) = match name {
            "Affine" => (Some(1.0), Some(0.0)),
            "ScaledTanh" => (Some(1.0), Some(1.0)),
            "HardSigmoid" => (Some(0.2), Some(0.5)),
            "LeakyRelu" => (Some(0.01), None),
            "ThresholdedRelu" | "Elu" => (Some(1.0), None),
            _ => (None, None),
        };
        let given = |list: &mut std::slice::Iter<'_, f64>, usual: Option<f64>| {
            usual.map_or(0.0, |usual| *list.next().unwrap_or(&usual))
        };
        Activation { name, alpha: given(&mut alphas, alpha), beta: given(&mut betas, beta) }
    };
    Ok(names.into_iter().map(activation).collect())
}

impl Activation<'_> {
    fn of(&self, x: &Tensor) -> Result<Tensor> {
        match self.name {
            "Relu" => x.relu(),
            "Sigmoid" => x.sigmoid(),
            "Affine" => (x * self.alpha)? + self.beta,
            "LeakyRelu" => x.leaky_relu(self.alpha),
            "ThresholdedRelu" => x.threshold(self.alpha, 0.0),
            "ScaledTanh" => (x * self.beta)?.tanh()? * self.alpha,
            "HardSigmoid" => ((x * self.alpha)? + self.beta)?.clamp(0.0, 1.0),
            "Elu" => x.elu(self.alpha),
            "Softsign" => x.softsign(),
            "Softplus" => x.softplus(),
            _ => x.tanh(),
        }
    }
}

impl Cell<'_> {
    fn gate(&self, activation: usize, x: Result<Tensor>) -> Result<Tensor> {
        self.activations[activation]
            .of(&self.call.optional_float("clip").map_or(x.clone(), |clip| x?.clamp(-clip, clip))?)
    }

    /// What `state` gives to `count` gates from the `first`.
    fn recurrence(&self, state: &Tensor, first: usize, count: usize) -> Result<Tensor> {
        let hidden = state.size(1)?;
        let part = |all: &Tensor| all.narrow(-1, first * hidden, count * hidden);
        matmul(state, &part(&self.weight)?)? + part(&self.bias)
    }
}

fn parts<const N: usize>(x: &Tensor) -> Result<[Tensor; N]> {
    let parts = x.unflatten(-1, [N, x.size(-1)? / N])?.unbind(-2)?;
    parts.try_into().map_err(|_| invalid!("its weights don't have {N} gates"))
}

fn plain(cell: &Cell<'_>, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
    Ok(vec![cell.gate(0, input + cell.recurrence(&state[0], 0, 1))?])
}

fn gated(cell: &Cell<'_>, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
    let (old, [update, reset, new]) = (&state[0], parts(input)?);
    let (kept, recalled);
    if cell.call.flag("linear_before_reset") {
        let [for_update, for_reset, for_new] = parts(&cell.recurrence(old, 0, 3)?)?;
        (kept, recalled) = (cell.gate(0, update + for_update)?, cell.gate(0, reset + for_reset)? * for_new);
    } else {
        let [for_update, for_reset] = parts(&cell.recurrence(old, 0, 2)?)?;
        (kept, recalled) =
            (cell.gate(0, update + for_update)?, cell.recurrence(&(cell.gate(0, reset + for_reset)? * old)?, 2, 1));
    }
    let new = cell.gate(1, new + recalled)?;
    Ok(vec![(&new + kept * (old - &new))?])
}

fn long_memory(cell: &Cell<'_>, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
    let [write, show, forget, new] = parts(&(input + cell.recurrence(&state[0], 0, 4))?)?;
    let peepholes = cell.peepholes.as_ref().map(parts::<3>).transpose()?;
    let gate = |x: Tensor, index: usize, memory: &Tensor| {
        cell.gate(0, peepholes.as_ref().map_or(Ok(x.clone()), |all| x + &all[index] * memory))
    };
    let write = gate(write, 0, &state[1])?;
    let kept = if cell.call.flag("input_forget") { write.rsub(1.0)? } else { gate(forget, 2, &state[1])? };
    let memory = ((kept * &state[1])? + write * cell.gate(1, Ok(new)))?;
    Ok(vec![(gate(show, 1, &memory)? * cell.activations[2].of(&memory))?, memory])
}

/// Gives each step's output, and then the last value of each of the `states` parts of the state.
fn recur(call: &Call<'_>, usual: &[&str], states: usize, advance: Advance) -> Result<Vec<Tensor>> {
    let by_time = |x: Tensor| if call.flag("layout") { x.transpose(0, 1) } else { Ok(x) };
    let (x, weights, recurrences) = (by_time(call.tensor(0)?)?, call.tensor(1)?, call.tensor(2)?);
    let ([steps, batch, _], [directions, width, hidden]) = (x.dims()?, recurrences.dims()?);
    let direction = call.text("direction", "forward");
    ensure!(
        directions == if direction == "bidirectional" { 2 } else { 1 },
        "{direction} doesn't fit weights for {directions} directions"
    );
    let (activations, lengths) = (activations(call, usual, directions)?, call.optional_tensor(4)?);
    let biases = call.optional_tensor(3)?.map_or_else(|| Tensor::zeros([directions, 2 * width], &x), Ok)?;

    let mut results = vec![Vec::new(); 1 + states];
    for side in 0..directions {
        let turned = |x: Tensor| match &lengths {
            _ if side == 0 && direction != "reverse" => Ok(x),
            Some(lengths) => reversed(&x, lengths, 0, 1),
            None => x.flip(0),
        };
        let [input_bias, bias] = parts(&biases.select(0, side)?)?;
        let inputs = (matmul(&turned(x.clone())?, &weights.select(0, side)?.t()?)? + input_bias)?;
        let peepholes = call.optional_tensor(7)?.map(|all| all.select(0, side)).transpose()?;
        let cell = Cell {
            call,
            weight: recurrences.select(0, side)?.t()?,
            bias,
            peepholes,
            activations: &activations[side * usual.len()..],
        };
        let first = |input| {
            call.optional_tensor(input)?
                .map_or_else(|| Tensor::zeros([batch, hidden], &x), |all| by_time(all)?.select(0, side))
        };
        let mut state = (5..5 + states).map(first).collect::<Result<Vec<_>>>()?;
        let mut outputs = vec![Tensor::zeros([0, batch, hidden], &x)?];
        for step in 0..steps {
            let mut next = advance(&cell, &inputs.select(0, step)?, &state)?;
            let mut output = next[0].clone();
            if let Some(lengths) = &lengths {
                let goes_on = lengths.gt(step)?.unsqueeze(1)?;
                output = goes_on.choose(output, 0.0)?;
                next = next.iter().zip(&state).map(|(new, old)| goes_on.choose(new, old)).collect::<Result<_>>()?;
            }
            outputs.push(output.unsqueeze(0)?);
            state = next;
        }
        results[0].push(turned(Tensor::cat(outputs, 0)?)?);
        results[1..].iter_mut().zip(state).for_each(|(all, last)| all.push(last));
    }
    let outputs = Tensor::stack(&results[0], 1)?;
    let outputs = if call.flag("layout") { outputs.permute([2, 0, 1, 3]) } else { Ok(outputs) };
    [outputs].into_iter().chain(results[1..].iter().map(|all| by_time(Tensor::stack(all, 0)?))).collect()
}
