//! Trains a classifier on one batch, a step at a time.

use rushlight::prelude::*;

pub struct Trainer {
    model: Box<dyn Layer>,
    optimizer: Box<dyn Optimizer>,
    x: Tensor,
    targets: Tensor,
    precision: DType,
    scaler: Option<GradScaler>,
    /// The norm to which the gradients are clipped.
    pub max_norm: Option<f64>,
}

impl Trainer {
    /// With AdamW, in `f32`.
    pub fn new(model: impl Layer, x: Tensor, targets: Tensor) -> Result<Trainer> {
        let optimizer = Box::new(AdamW::new(model.parameters(), 1e-3)?);
        let model = Box::new(model);
        Ok(Trainer { model, optimizer, x, targets, precision: DType::F32, scaler: None, max_norm: None })
    }

    pub fn with_sgd(self) -> Result<Trainer> {
        let optimizer = Box::new(Sgd::builder().momentum(0.9).build(self.model.parameters(), 0.01)?);
        Ok(Trainer { optimizer, ..self })
    }

    /// Mixed precision, in which `f16` also scales its loss.
    pub fn in_precision(self, precision: DType) -> Result<Trainer> {
        let scaler = (precision == DType::F16).then(|| GradScaler::new(self.x.device())).transpose()?;
        Ok(Trainer { precision, scaler, ..self })
    }

    /// Returns the loss, when the device has finished.
    pub fn step(&mut self, compiled: bool) -> Result<f32> {
        // A read waits for all of the work before it.
        let loss = in_mode(compiled, || self.start_step())?.item::<f32>()?;
        if loss.is_finite() { Ok(loss) } else { Err(Error::other(format!("the loss is {loss}"))) }
    }

    fn start_step(&mut self) -> Result<Tensor> {
        let optimizer = &mut *self.optimizer;
        optimizer.zero_grad();
        let loss = autocast(self.precision, || self.model.forward(&self.x)?.cross_entropy(&self.targets))?;
        if let Some(scaler) = &mut self.scaler {
            scaler.scale(&loss)?.backward()?;
            scaler.unscale(optimizer)?;
        } else {
            loss.backward()?;
        }
        if let Some(max_norm) = self.max_norm {
            clip_grad_norm_(self.model.parameters(), max_norm)?;
        }
        if let Some(scaler) = &mut self.scaler {
            scaler.step(optimizer)?;
            scaler.update()?;
        } else {
            optimizer.step()?;
        }
        Ok(loss)
    }
}

pub fn in_mode<T>(compiled: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
    if compiled { compile(work) } else { work() }
}
