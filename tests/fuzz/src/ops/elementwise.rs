use rushlight::prelude::*;

use super::{Class, Op, Results};

pub fn ops() -> Vec<Op> {
    let mut ops = methods! { |a|
        Ring 6: neg neg_ square square_ zero_ [x = a.x()] ();
        Ring 22: add add_ sub sub_ mul mul_ [x = a.x()] (a.other(&x)?);
        Ring 12: add add_ mul mul_ fill_ [x = a.x()] (a.number());
        Ring 1: rsub full_like [x = a.x()] (a.number());
        Ring 1: zeros_like ones_like [x = a.x()] ();
        // Its source may be on another device.
        Sharp 24: copy_ [x = a.x()]
            (if a.poison.is_some() { Tensor::ones([a.size(1).min(11)], a.device)? } else { a.other(&x)? });
        Sharp 12: to_dtype [x = a.x()] (a.dtype());
        Smooth 2: lerp lerp_ [x = a.float()] (&a.like(&x)?, a.number());
        Smooth 1: sin sin_ cos cos_ atan atan_ tanh tanh_ erf erf_ ndtr ndtr_ sigmoid sigmoid_ silu silu_ gelu gelu_ gelu_tanh
            gelu_tanh_ softplus softplus_ logsigmoid logsigmoid_ mish mish_ [x = a.x()] ();
        Sharp 1: abs abs_ sign sign_ floor floor_ ceil ceil_ round round_ trunc trunc_ nan_to_num nan_to_num_ relu6 relu6_
            isnan isinf isfinite logical_not logical_not_ [x = a.x()] ();
        Sharp 4: relu relu_ [x = a.x()] ();
        Sharp 1: maximum maximum_ minimum minimum_ eq eq_ ne ne_ lt lt_ le le_ gt gt_ ge ge_ [x = a.x()] (a.other(&x)?);
        Sharp 1: logical_and logical_and_ logical_or logical_or_ logical_xor logical_xor_ isclose [x = a.x()]
            (&a.like(&x)?);
        Sharp 1: floor_divide floor_divide_ remainder remainder_ fmod fmod_ clamp_min clamp_min_ clamp_max clamp_max_
            leaky_relu leaky_relu_ [x = a.x()] (a.number());
        Sharp 1: clamp clamp_ hardtanh hardtanh_ [x = a.x()] (-2.0, a.number());
        Ring 3: masked_fill masked_fill_ [x = a.x()] (&a.mask(x.shape())?, a.number());
        Singular 1: sqrt sqrt_ rsqrt rsqrt_ reciprocal reciprocal_ exp exp_ exp2 exp2_ expm1 expm1_ log log_ log2 log2_ log10
            log10_ log1p log1p_ erfinv erfinv_ tan tan_ asin asin_ acos acos_ sinh sinh_ cosh cosh_ hardsigmoid hardsigmoid_
            hardswish hardswish_ atanh atanh_ [x = a.x()] ();
        Singular 2: div div_ [x = a.x()] (a.other(&x)?);
        Singular 1: pow pow_ elu elu_ [x = a.x()] (a.number());
        Singular 1: atan2 atan2_ [x = a.x()] (&a.like(&x)?);
        Smooth 1: asinh asinh_ erfc erfc_ tanhshrink [x = a.x()] ();
        Singular 1: acosh acosh_ lgamma lgamma_ digamma digamma_ logit logit_ selu selu_ softsign [x = a.x()] ();
        Singular 1: celu celu_ hardshrink softshrink [x = a.x()] (a.number().abs());
        Singular 1: hypot hypot_ xlogy xlogy_ [x = a.x()] (a.other(&x)?);
        Smooth 1: logaddexp [x = a.float()] (&a.like(&x)?);
        Sharp 1: copysign copysign_ [x = a.x()] (a.number());
        Sharp 1: threshold threshold_ [x = a.x()] (a.number(), 2.0);
        Sharp 1: clamp [x = a.x()] (a.other(&x)?, a.like(&x)?);
        Sharp 1: div_with [x = a.x()] (a.number(), a.pick(&[Rounding::Floor, Rounding::Trunc]));
        Singular 1: rrelu [x = a.float()] (0.1, a.number().abs());
        Sharp 1: bitwise_and bitwise_and_ bitwise_or bitwise_or_ bitwise_xor bitwise_xor_ bitwise_left_shift bitwise_left_shift_
            bitwise_right_shift bitwise_right_shift_ [x = a.integers()] (a.like(&x)?);
        Sharp 1: bitwise_not bitwise_not_ [x = a.integers()] ();
        Sharp 1: bitcast [x = a.integers()] (a.pick(&[DType::U8, DType::I8]));
        Sharp 1: prelu prelu_ [x = a.float()] (&a.shaped(&[1], x.dtype())?);
        Smooth 1: dropout dropout_ bernoulli_ [x = a.float()] (a.probability());
        Smooth 1: dropout2d [x = a.ranked(4)] (a.probability());
        Smooth 1: rand_like randn_like [x = a.float()] ();
        Smooth 1: uniform_ normal_ [x = a.float()] (0.0, a.number().abs());
        Ring 1: randint_like [x = a.x()] (0..a.count(2));
        Singular 1: bernoulli [x = a.spread(2)] ();
    };
    ops.extend(calls! { |a|
        // Twice the same expression, in those runs in which the two numbers are equal.
        Ring 20: mul = a.x().and_then(|x| Ok((x.mul(a.number())?, x.mul(a.number())?)));
        Ring 5: choose = {
            let x = a.x()?;
            a.mask(x.shape())?.choose(&x, a.like(&x)?)
        };
        Ring 1: zeros = Tensor::zeros(a.new_shape(), (a.device, a.dtype()));
        Ring 1: ones = Tensor::ones(a.new_shape(), (a.device, a.dtype()));
        Ring 1: full = Tensor::full(a.new_shape(), a.number(), (a.device, a.dtype()));
        Ring 1: new = Tensor::new([a.number(), 1.0], (a.device, a.dtype()));
        Ring 1: from_slice = Tensor::from_slice(&[1, 2, 3, 4], [a.size(2), 2], (a.device, a.dtype()));
        Ring 1: from_bytes = Tensor::from_bytes(&[1, 0, 3, 0], [a.size(2), 2], (a.device, DType::U8));
        Ring 1: eye = Tensor::eye(a.size(3), (a.device, a.dtype()));
        Ring 1: arange = Tensor::arange(0..a.size(5), a.device);
        Ring 1: arange_step = Tensor::arange_step(0.0..6.0, a.number(), a.device);
        Smooth 1: linspace = Tensor::linspace(0.0, a.number(), a.size(5), a.device);
        Smooth 1: rand = Tensor::rand(a.new_shape(), a.device);
        Smooth 1: randn = Tensor::randn(a.new_shape(), a.device);
        Ring 1: randint = Tensor::randint(-2..3, a.new_shape(), a.device);
        Ring 1: randperm = Tensor::randperm(a.size(5), a.device);
    });
    ops
}
