//! Rotary positions, and the ways of stretching them over a longer context.

use std::f64::consts::TAU;

use rushlight::{Device, Result, Tensor};

#[derive(Clone, Debug)]
pub(crate) struct Rotary {
    pub base: f64,
    pub scaling: Scaling,
}

/// In the last two, a pair that turned fewer times than `turns[0]` in the `original` context is slowed by `factor`, one that
/// turned more than `turns[1]` is not, and those between are blended.
#[derive(Clone, Debug)]
pub(crate) enum Scaling {
    None,
    Linear(f64),
    /// One for each pair.
    Divisors(Vec<f64>),
    Llama3 {
        factor: f64,
        turns: [f64; 2],
        original: f64,
    },
    Yarn {
        factor: f64,
        turns: [f64; 2],
        original: f64,
        amplitude: Option<f64>,
    },
}

impl Scaling {
    /// The context that it is meant for, where a file may give only the original one.
    pub fn reach(&self) -> usize {
        if let Scaling::Yarn { factor, original, .. } = self { (factor * original) as usize } else { 0 }
    }
}

impl Rotary {
    pub fn is_sound(&self) -> bool {
        let numbers = match &self.scaling {
            Scaling::None => vec![],
            Scaling::Linear(factor) => vec![*factor],
            Scaling::Divisors(divisors) => divisors.clone(),
            Scaling::Llama3 { factor, turns, original } | Scaling::Yarn { factor, turns, original, .. } => {
                vec![*factor, turns[0], turns[1], *original]
            }
        };
        numbers.iter().chain([&(self.base - 1.0)]).all(|number| number.is_finite() && *number > 0.0)
    }

    pub fn speeds(&self, head_width: usize) -> Speeds {
        let speed = |pair: usize| {
            let plain = self.base.powf(-2.0 * pair as f64 / head_width as f64);
            let blend = |factor: f64, slowed: f64| plain * (1.0 + slowed.clamp(0.0, 1.0) * (factor.recip() - 1.0));
            match &self.scaling {
                Scaling::None => plain,
                Scaling::Linear(factor) => plain / factor,
                Scaling::Divisors(divisors) => plain / divisors[pair],
                &Scaling::Llama3 { factor, turns: [few, many], original } => {
                    blend(factor, (many - original * plain / TAU) / (many - few).max(1e-9))
                }
                &Scaling::Yarn { factor, turns: [few, many], original, .. } => {
                    let pair_of =
                        |turns: f64| head_width as f64 * (original / (turns * TAU)).ln() / (2.0 * self.base.ln());
                    let (first, last) =
                        (pair_of(many).floor().max(0.0), pair_of(few).ceil().min(head_width as f64 - 1.0));
                    blend(factor, (pair as f64 - first) / (last - first).max(1e-3))
                }
            }
        };
        let amplitude = match self.scaling {
            Scaling::Yarn { factor, amplitude, .. } => amplitude.unwrap_or(1.0 + 0.1 * factor.max(1.0).ln()),
            _ => 1.0,
        };
        Speeds { radians: (0..head_width / 2).map(|pair| speed(pair) as f32).collect(), amplitude: amplitude as f32 }
    }
}

/// How far each pair of columns turns from one position to the next. A pair has a column in each half of a head.
#[derive(Clone)]
pub(crate) struct Speeds {
    radians: Vec<f32>,
    amplitude: f32,
}

/// The turns of some positions, which all layers share. Both are `[positions, 2, pairs]`, and the first half's sines are negated.
pub(super) struct Turns {
    cos: Tensor,
    sin: Tensor,
}

impl Speeds {
    pub(super) fn turns(&self, first: usize, count: usize, device: &Device) -> Result<Turns> {
        let (mut cos, mut sin) = (Vec::new(), Vec::new());
        for position in first..first + count {
            for sign in [-1.0, 1.0] {
                let angles = self.radians.iter().map(|speed| position as f32 * speed);
                cos.extend(angles.clone().map(|angle| self.amplitude * angle.cos()));
                sin.extend(angles.map(|angle| sign * self.amplitude * angle.sin()));
            }
        }
        let both = Tensor::from_slice(&[cos, sin].concat(), [2, count, 2, self.radians.len()], device)?;
        Ok(Turns { cos: both.select(0, 0)?, sin: both.select(0, 1)? })
    }
}

impl Turns {
    /// Turns `[batch, heads, positions, width]`, giving `f32`.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let halves = x.unflatten(3, [2, -1])?;
        ((&halves * &self.cos)? + halves.flip(3)? * &self.sin)?.flatten(3, 4)
    }
}
