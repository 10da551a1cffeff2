//! Autograd and optimizers.

use std::cell::RefCell;
use std::rc::Rc;

use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    all([match call.op {
        "requires_grad_" => x()?.requires_grad_(call.or(1, "requires_grad", true)?)?,
        "clip_grad_norm" => clip_grad_norm_(call.get::<Vec<Tensor>>(0, "parameters")?, call.get(1, "max_norm")?)?,
        "detach" => x()?.detach(),
        "backward" => return x()?.backward_with(backward(call, 1, "gradient")?).and_then(|()| all([])),
        "grad" => {
            let (outputs, inputs): (Vec<Tensor>, Vec<Tensor>) = (call.get(0, "outputs")?, call.get(1, "inputs")?);
            return all(grad_with(outputs, inputs, backward(call, 2, "grad_outputs")?)?);
        }
        "optimizer" => return Ok(Some(vec![Value::Optimizer(optimizer(call)?)])),
        "step" | "zero_grad" => {
            let Value::Optimizer(optimizer) = call.get(0, "optimizer")? else {
                return Err(Error::other("it needs an optimizer"));
            };
            if call.op == "step" {
                optimizer.borrow_mut().step()?
            } else {
                optimizer.borrow().zero_grad()
            }
            return all([]);
        }
        _ => return Ok(None),
    }])
}

fn backward(call: &Call<'_>, position: usize, name: &str) -> Result<BackwardOptions> {
    let create_graph = call.or(position + 2, "create_graph", false)?;
    let retain_graph = call.or(position + 1, "retain_graph", create_graph)?;
    let options = BackwardOptions::new().create_graph(create_graph).retain_graph(retain_graph);
    Ok(call.or(position, name, Vec::<Tensor>::new())?.iter().fold(options, BackwardOptions::gradient))
}

fn optimizer(call: &Call<'_>) -> Result<Rc<RefCell<dyn Optimizer>>> {
    let (kind, parameters): (String, Vec<Tensor>) = (call.get(0, "kind")?, call.get(1, "params")?);
    let setting = |name, default: f64| call.keyword(name, default);
    macro_rules! adam {
        ($optimizer:ident, $weight_decay:expr) => {{
            let [beta1, beta2] = betas(call, 0.999)?;
            let builder = $optimizer::builder().betas(beta1, beta2).eps(setting("eps", 1e-8)?);
            Rc::new(RefCell::new(
                builder
                    .weight_decay(setting("weight_decay", $weight_decay)?)
                    .build(parameters, setting("lr", 1e-3)?)?,
            ))
        }};
    }
    Ok(match kind.as_str() {
        "sgd" => {
            let builder = Sgd::builder().momentum(setting("momentum", 0.0)?).dampening(setting("dampening", 0.0)?);
            let builder =
                builder.weight_decay(setting("weight_decay", 0.0)?).nesterov(call.keyword("nesterov", false)?);
            Rc::new(RefCell::new(builder.build(parameters, setting("lr", 1e-3)?)?))
        }
        "rmsprop" => {
            let builder = RmsProp::builder()
                .alpha(setting("alpha", 0.99)?)
                .eps(setting("eps", 1e-8)?)
                .momentum(setting("momentum", 0.0)?);
            let builder =
                builder.weight_decay(setting("weight_decay", 0.0)?).centered(call.keyword("centered", false)?);
            Rc::new(RefCell::new(builder.build(parameters, setting("lr", 1e-2)?)?))
        }
        "shampoo" => {
            let [beta1, beta2] = betas(call, 0.99)?;
            let builder =
                Shampoo::builder().betas(beta1, beta2).eps(setting("eps", 1e-8)?).damping(setting("damping", 1e-4)?);
            let builder = builder
                .block_size(call.get(3, "block_size")?)
                .precondition_every(call.get::<usize>(4, "precondition_every")? as u64);
            Rc::new(RefCell::new(
                builder.weight_decay(setting("weight_decay", 0.0)?).build(parameters, call.get(2, "lr")?)?,
            ))
        }
        "adam" => adam!(Adam, 0.0),
        "adamw" => adam!(AdamW, 0.01),
        other => return Err(unknown("optimizer", other)),
    })
}

fn betas(call: &Call<'_>, beta2: f64) -> Result<[f64; 2]> {
    call.keyword("betas", vec![0.9, beta2])?.try_into().map_err(|_| Error::other("betas must be two numbers"))
}
