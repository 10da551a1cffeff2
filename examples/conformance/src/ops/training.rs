//! Autograd and optimizers.

use std::cell::RefCell;
use std::rc::Rc;

use rushlight::grad;
use rushlight::prelude::*;

use super::{Call, Value, all, unknown};

pub fn run(call: &Call<'_>) -> Result<Option<Vec<Value>>> {
    let x = || call.tensor(0, "input");
    all([match call.op {
        "requires_grad_" => x()?.requires_grad_(call.or(1, "requires_grad", true)?)?,
        "detach" => x()?.detach(),
        "backward" => return x()?.backward_with(backward(call, 1, "gradient")?).and_then(|()| all([])),
        "grad" => {
            let (outputs, inputs): (Vec<Tensor>, Vec<Tensor>) = (call.get(0, "outputs")?, call.get(1, "inputs")?);
            return all(grad(&Vec::from_iter(&outputs), &Vec::from_iter(&inputs), backward(call, 2, "grad_outputs")?)?);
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

fn backward(call: &Call<'_>, position: usize, name: &str) -> Result<Backward> {
    let create_graph = call.or(position + 2, "create_graph", false)?;
    let options =
        Backward::new().create_graph(create_graph).retain_graph(call.or(position + 1, "retain_graph", create_graph)?);
    Ok(call.or(position, name, Vec::<Tensor>::new())?.iter().fold(options, Backward::gradient))
}

fn optimizer(call: &Call<'_>) -> Result<Rc<RefCell<dyn Optimizer>>> {
    let (kind, parameters): (String, Vec<Tensor>) = (call.get(0, "kind")?, call.get(1, "params")?);
    let setting = |name, default: f64| call.keyword(name, default);
    macro_rules! adam {
        ($optimizer:ident, $weight_decay:expr) => {{
            let [beta1, beta2] = call.keyword("betas", vec![0.9, 0.999])?[..] else {
                return Err(Error::other("betas must be two numbers"));
            };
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
        "adam" => adam!(Adam, 0.0),
        "adamw" => adam!(AdamW, 0.01),
        other => return Err(unknown("optimizer", other)),
    })
}
