//! What a run has shown, and whether two runs agree.

use rushlight::prelude::*;

/// How far rounding may have moved a value, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Accuracy {
    #[default]
    Exact,
    Single,
    Gradient,
    Half,
    HalfGradient,
}

impl Accuracy {
    /// The difference that is allowed among values of magnitudes up to `largest`.
    fn tolerance(self, largest: f64) -> f64 {
        match self {
            Accuracy::Exact => 0.0,
            Accuracy::Single => 2e-4 * largest.max(1.0),
            Accuracy::Gradient => 1e-3 * largest.max(1.0),
            // A sum in another order can tip a rounding. That is one place of a `bf16`, and two for a gradient.
            Accuracy::Half => largest.max(1.0) / 128.0,
            Accuracy::HalfGradient => largest.max(1.0) / 64.0,
        }
    }
}

pub(crate) struct Sight {
    facts: String,
    /// Nothing, if it depends on a fault.
    pub values: Option<Vec<f64>>,
    accuracy: Accuracy,
}

impl Sight {
    pub fn of(tensor: &Tensor, accuracy: Accuracy) -> Sight {
        let values = match tensor.dtype() {
            DType::F16 => read(tensor, rushlight::f16::to_f64),
            DType::BF16 => read(tensor, rushlight::bf16::to_f64),
            DType::I32 => read::<i32>(tensor, f64::from),
            DType::I64 => read::<i64>(tensor, |integer| integer as f64),
            DType::I8 => read::<i8>(tensor, f64::from),
            DType::U8 => read::<u8>(tensor, f64::from),
            DType::Bool => read::<bool>(tensor, f64::from),
            _ => read::<f32>(tensor, f64::from),
        };
        let (dtype, shape, strides) = (tensor.dtype(), tensor.shape(), tensor.strides());
        let facts = format!("{dtype} {shape:?} {strides:?} v{} gradient {}", tensor.version(), tensor.requires_grad());
        Sight { facts, values, accuracy }
    }

    fn check(&self, want: &Sight) -> Result<(), String> {
        if (&self.facts, self.values.is_some()) != (&want.facts, want.values.is_some()) {
            let describe = |sight: &Sight| format!("{}, readable: {}", sight.facts, sight.values.is_some());
            return Err(format!("is {}, not {}", describe(self), describe(want)));
        }
        let finite = want.values.iter().flatten().filter(|x| x.is_finite());
        let tolerance = want.accuracy.tolerance(finite.fold(0.0, |largest, x| x.abs().max(largest)));
        // Among gradients, infinity meets zeros that another rounding leaves tiny.
        let is_gradient = matches!(want.accuracy, Accuracy::Gradient | Accuracy::HalfGradient);
        let agree = |got: f64, want: f64| match (got.is_finite(), want.is_finite()) {
            (false, false) => is_gradient || got == want || (got.is_nan() && want.is_nan()),
            _ => (got - want).abs() <= tolerance,
        };
        let pairs = self.values.iter().flatten().zip(want.values.iter().flatten());
        match pairs.enumerate().find(|(_, (got, want))| !agree(**got, **want)) {
            Some((index, (got, wanted))) => {
                Err(format!("({}) has {got} at {index}, not {wanted} ({:?})", self.facts, want.accuracy))
            }
            None => Ok(()),
        }
    }
}

fn read<T: rushlight::Element>(tensor: &Tensor, widen: fn(T) -> f64) -> Option<Vec<f64>> {
    match tensor.to_vec::<T>() {
        Ok(values) => Some(values.into_iter().map(widen).collect()),
        Err(Error::IndexOutOfRange { .. } | Error::Factorization { .. } | Error::InvalidArgument { .. }) => None,
        Err(error) => panic!("{error}"),
    }
}

#[derive(Default)]
pub(crate) struct Seen {
    /// Each step's results or its error.
    pub log: Vec<String>,
    pub tensors: Vec<(String, Sight)>,
}

impl Seen {
    /// `want` has kept every tensor.
    pub fn check(&self, want: &Seen) -> Result<(), String> {
        if let Some((got, want)) = self.log.iter().zip(&want.log).find(|(got, want)| got != want) {
            return Err(format!("a step gave {got}, not {want}"));
        }
        self.tensors.iter().try_for_each(|(name, got)| {
            let (_, want) = want.tensors.iter().find(|(other, _)| other == name).ok_or(format!("{name} is extra"))?;
            got.check(want).map_err(|problem| format!("{name} {problem}"))
        })
    }
}
