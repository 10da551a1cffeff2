//! What models can do besides their forward pass, which the `models` conformance cases compare with PyTorch's.

use std::sync::Mutex;

use rushlight::prelude::*;

use crate::common::*;

struct Net {
    stem: Conv2d,
    blocks: Vec<Sequential>,
    head: Option<Linear>,
    missing: Option<Linear>,
    gain: Tensor,
    tied: Tensor,
    scale: f64,
}

module!(Net { stem, blocks, head, missing, gain, tied; scale });

impl Net {
    fn new(device: &Device) -> Result<Net> {
        let block =
            Sequential::new().push(BatchNorm::new(2, device)?).push(Dropout::new(0.5)).push_fn(|x| x.mean([2, 3]));
        let gain = Tensor::ones([3], device)?.requires_grad_(true)?;
        let (stem, head) = (Conv2d::new(1, 2, 3, device)?, Some(Linear::builder(2, 3).bias(false).build(device)?));
        Ok(Net { stem, blocks: vec![block], head, missing: None, tied: gain.clone(), gain, scale: 2.0 })
    }
}

impl Layer for Net {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let features = self.blocks[0].forward(&self.stem.forward(x)?)?;
        (self.head.as_ref().unwrap().forward(&features)? * &self.gain + &self.tied)? * self.scale
    }
}

fn names(named: Vec<(String, Tensor)>) -> String {
    named.into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ")
}

#[test]
fn nested_vec_and_option_fields_get_pytorchs_names() -> Result<()> {
    let net = Net::new(&device())?;
    assert_eq!(
        names(net.named_parameters()),
        "stem.weight stem.bias blocks.0.0.weight blocks.0.0.bias head.weight gain"
    );
    assert_eq!(
        names(net.named_buffers()),
        "blocks.0.0.running_mean blocks.0.0.running_var blocks.0.0.num_batches_tracked"
    );
    Ok(())
}

#[test]
fn a_model_and_its_optimizer_train_on_another_thread() -> Result<()> {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let device = device();
    let net = shared(Net::new(&device)?);
    let mut optimizer = shared(Adam::new(net.parameters(), 0.05)?);
    let (x, labels) = (Tensor::rand([8, 1, 5, 5], &device)?, Tensor::full([8], 1, &device)?);
    let mut step = || train_step(&net, &mut optimizer, &x, &labels)?.item::<f32>();
    let losses = std::thread::scope(|scope| {
        scope.spawn(|| (0..20).map(|_| step()).collect::<Result<Vec<_>>>()).join().unwrap()
    })?;
    assert!(losses[19] < losses[0] / 2.0, "{losses:?}");
    Ok(())
}

#[test]
fn layers_start_as_pytorchs_do() -> Result<()> {
    let device = device();
    let weights = [
        (Linear::new(400, 50, &device)?.weight, 0.05),
        (Conv2d::builder(32, 64, 5).groups(2).build(&device)?.weight, 0.05),
        (ConvTranspose2d::new(64, 16, 5, &device)?.weight, 0.05),
        (Lstm::new(50, 100, &device)?.parameters().remove(0), 0.1),
        (MultiheadAttention::new(150, 2, &device)?.in_proj_weight.unwrap(), 0.1),
    ];
    for (weight, bound) in weights {
        let (reach, std) = (weight.abs()?.amax(..)?.item::<f32>()?, weight.std(..)?.item::<f32>()?);
        assert!(
            weight.requires_grad()
                && reach <= bound
                && reach > 0.99 * bound
                && (std * 3f32.sqrt() / bound - 1.0).abs() < 0.02
        );
    }
    let seeded = |seed| Linear::new(3, 3, (&device, &Generator::new(seed))).map(|layer| floats(&layer.weight));
    assert!(seeded(1)? == seeded(1)? && seeded(1)? != seeded(2)?);
    let table = Embedding::builder(3, 4).padding_idx(1).build(&device)?.weight;
    assert_eq!(table.ne(0)?.sum(1)?.to_vec::<i32>()?, [4, 0, 4]);
    Ok(())
}

#[test]
fn initialisers_give_their_spread() -> Result<()> {
    let device = device();
    let (weight, gain) = (leaf([50, 25, 4, 4], &device), |gain| init::InitOptions::new().gain(gain));
    let initialisers: [(&dyn Fn() -> Result<()>, f32); 5] = [
        (&|| init::xavier_uniform_with_(&weight, gain(3.0)), 3.0 / 600f32.sqrt()),
        (&|| init::xavier_normal_(&weight), 1.0 / 600f32.sqrt()),
        (&|| init::kaiming_uniform_(&weight), (2.0f32 / 400.0).sqrt()),
        (
            &|| init::kaiming_normal_with_(&weight, gain(init::leaky_relu_gain(1.0)).fan(init::Fan::Out)),
            800f32.powf(-0.5),
        ),
        (&|| init::trunc_normal_(&weight, 0.0, 1.0, -1.0, 1.0), 0.5396),
    ];
    for (initialise, std) in initialisers {
        initialise()?;
        assert!(
            (weight.std(..)?.item::<f32>()? / std - 1.0).abs() < 0.02
                && weight.mean(..)?.item::<f32>()?.abs() < 0.03 * std
        );
    }
    assert!(weight.abs()?.amax(..)?.item::<f32>()? <= 1.0);
    for shape in [[6, 20], [20, 6]] {
        let matrix = leaf(shape, &device);
        init::orthogonal_with_(&matrix, gain(2.0))?;
        let wide = if shape[0] < shape[1] { matrix } else { matrix.t()? };
        assert_close(&wide.matmul(&wide.t()?)?, &(Tensor::eye(6, &device)? * 4.0)?, 1e-5);
    }
    Ok(())
}

#[test]
fn training_mode_reaches_every_child_and_is_per_module() -> Result<()> {
    let device = device();
    let (net, x) = (Net::new(&device)?, Tensor::rand([4, 1, 5, 5], &device)?);
    let is_steady = || Ok::<_, Error>(floats(&net.forward(&x)?) == floats(&net.forward(&x)?));
    assert!(!is_steady()?);
    net.eval();
    assert!(is_steady()?);
    net.blocks[0].layers().nth(1).unwrap().train();
    assert!(!is_steady()?);
    assert_eq!(net.named_buffers()[2].1.item::<i32>()?, 2);
    Ok(())
}

#[test]
fn frozen_parameters_stay_as_they_are() -> Result<()> {
    let device = device();
    let net = Net::new(&device)?;
    let mut optimizer = AdamW::new(net.parameters(), 0.1)?;
    let (x, labels) = (Tensor::rand([4, 1, 5, 5], &device)?, Tensor::full([4], 1, &device)?);
    net.stem.freeze()?;
    train_step(&net, &mut optimizer, &x, &labels)?;
    assert_eq!((net.stem.weight.version(), net.gain.version()), (0, 1));
    net.unfreeze()?;
    train_step(&net, &mut optimizer, &x, &labels)?;
    assert_eq!((net.stem.weight.version(), net.gain.version()), (1, 2));
    Ok(())
}

#[test]
fn a_summary_lists_modules_with_their_own_parameters() -> Result<()> {
    let net = Net::new(&device())?;
    net.head.as_ref().unwrap().freeze()?;
    let lines = [
        "            Net         gain [3]",
        "stem        Conv2d      weight [2, 1, 3, 3], bias [2]",
        "blocks.0    Sequential",
        "blocks.0.0  BatchNorm   weight [2], bias [2]",
        "blocks.0.1  Dropout",
        "blocks.0.2  Closure",
        "head        Linear      weight [3, 2] frozen",
        "33 parameters, 27 trainable",
    ];
    assert_eq!(net.summary().to_string(), lines.join("\n"));
    Ok(())
}

#[test]
fn a_deep_copy_is_equal_independent_and_still_tied() -> Result<()> {
    let device = device();
    let (net, x) = (Net::new(&device)?, Tensor::rand([4, 1, 5, 5], &device)?);
    net.stem.freeze()?;
    net.eval();
    let (copy, before) = (net.deep_copy()?, floats(&net.forward(&x)?));
    no_grad(|| {
        net.parameters().iter().chain([&net.named_buffers()[0].1]).try_for_each(|tensor| tensor.add_(1.0).map(drop))
    })?;
    assert_eq!(floats(&copy.forward(&x)?), before);
    assert!(copy.gain.shares_storage(&copy.tied) && copy.gain.requires_grad() && !copy.stem.weight.requires_grad());

    let half = copy.to_dtype(DType::BF16)?;
    assert_eq!(
        half.named_buffers().iter().map(|(_, buffer)| buffer.dtype()).collect::<Vec<_>>(),
        [DType::BF16, DType::BF16, DType::I32]
    );
    assert_close(&half.forward(&x.to_dtype(DType::BF16)?)?, &copy.forward(&x)?, 2e-2);
    let other = crate::common::device();
    assert_eq!(floats(&copy.to(&other)?.forward(&x.to(&other)?)?), before);
    assert!(refusal(copy.to_dtype(DType::I32)).contains("can't be converted to i32"));
    Ok(())
}

#[test]
fn a_module_with_fields_that_cannot_be_cloned_says_so_when_copied() -> Result<()> {
    struct Logged<L> {
        inner: L,
        _log: Mutex<Vec<String>>,
    }
    module!(impl[L: Layer] Logged<L> { inner; .. });
    let logged = Logged { inner: Gru::new(2, 2, &device())?, _log: Mutex::default() };
    assert_eq!(names(logged.inner.deep_copy()?.named_parameters()), "weight_ih_l0 weight_hh_l0 bias_ih_l0 bias_hh_l0");
    assert!(refusal(logged.deep_copy()).contains("Logged can't be copied"));
    Ok(())
}

#[test]
fn impossible_layers_and_inputs_are_refused_at_the_users_line() -> Result<()> {
    let device = device();
    let (x, attention, lstm) =
        (Tensor::rand([3, 2, 4], &device)?, MultiheadAttention::new(4, 2, &device)?, Lstm::new(4, 5, &device)?);
    let cases = [
        (refusal(Conv2d::builder(3, 4, 3).groups(2).build(&device)), "2 groups"),
        (refusal(Conv2d::new(3, 4, [3, 3, 3], &device)), "kernel size [3, 3, 3]"),
        (
            refusal(ConvTranspose2d::builder(2, 2, 3).padding_mode(PadMode::Reflect).build(&device)),
            "only pad with zeros",
        ),
        (refusal(GroupNorm::new(4, 6, &device)), "4 groups"),
        (refusal(MultiheadAttention::new(6, 4, &device)), "4 heads"),
        (refusal(Linear::new(3, 2, &device)?.forward(&x)), "[3, 2, 4] doesn't fit a weight of shape [2, 3]"),
        (refusal(attention.forward_with(&x, &x.select(1, 0)?, &x, MaskOptions::new())), "not sequences of one batch"),
        (
            refusal(attention.forward_with(&x, &x, &x, MaskOptions::new().key_padding_mask(&x))),
            "must have shape [2, 3]",
        ),
        (refusal(lstm.forward_with(&x, Some((&x, &x)))), "must have shape [1, 2, 5]"),
        (refusal(lstm.forward(&x.narrow(0, 0, 0)?)), "no steps"),
        (refusal(Dropout::new(1.5).forward(&x)), "1.5"),
    ];
    for (message, part) in cases {
        assert!(message.contains(part) && message.contains(file!()), "{message}");
    }
    Ok(())
}

#[test]
fn apply_meets_each_module_of_a_type_at_any_depth_and_stops_at_an_error() -> Result<()> {
    let model = cnn(&device())?;
    let mut outputs = Vec::new();
    model.apply(|conv: &Conv2d| {
        outputs.push(conv.weight.size(0)?);
        init::constant_(&conv.weight, 2.0)
    })?;
    assert_eq!(outputs, [16, 32]);
    let is_set = model.parameters().into_iter().map(|parameter| floats(&parameter).iter().all(|&x| x == 2.0));
    assert_eq!(Vec::from_iter(is_set), [true, false, true, false, false, false]);

    let mut lengths = Vec::new();
    let outcome = model.apply(|stage: &Sequential| {
        lengths.push(stage.layers().len());
        Err(Error::other("enough"))
    });
    assert_eq!((outcome.unwrap_err().to_string(), lengths), ("enough".into(), vec![3]));
    Ok(())
}
