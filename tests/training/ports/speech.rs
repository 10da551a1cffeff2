use super::{assert_same_losses, fixture};
use crate::common::device;
use rushlight::prelude::*;

struct Recognizer {
    conv: Conv1d,
    norm: LayerNorm,
    head: Linear,
    window: Constant,
    filters: Constant,
}
module!(Recognizer { conv, norm, head, window, filters });

impl Recognizer {
    fn new(device: &Device) -> Result<Recognizer> {
        Ok(Recognizer {
            conv: Conv1d::builder(10, 16, 3).stride(2).padding(1).build(device)?,
            norm: LayerNorm::new(16, device)?,
            head: Linear::new(16, 6, device)?,
            window: Constant(Tensor::hann_window(100, device)?),
            filters: Constant(Tensor::mel_filter_bank(51, 10, 8000.0, device)?),
        })
    }
}

impl Layer for Recognizer {
    fn forward(&self, waves: &Tensor) -> Result<Tensor> {
        let power = waves.stft(StftOptions::new(100).hop_length(40).window(&self.window))?.square()?.sum(-1)?;
        let features = (self.filters.t()?.matmul(&power)? + 1e-2)?.log()?;
        let hidden = self.conv.forward(&features)?.gelu()?.permute([2, 0, 1])?;
        self.head.forward(&self.norm.forward(&hidden)?)?.log_softmax(-1)
    }
}

#[test]
fn a_recognizer_learns_from_waves_of_unequal_lengths_as_in_pytorch() -> Result<()> {
    let (device, recorded) = (device(), fixture("speech")?);
    let (waves, samples) = (recorded.get("waves", &device)?, recorded.get("samples", &device)?);
    let (targets, lengths) = (recorded.get("targets", &device)?, recorded.get("lengths", &device)?);
    // A hop of 40 samples, and then a stride of 2.
    let frames = (samples.floor_divide(80)? + 1)?;
    for compiled in [false, true] {
        let model = build_and_load(&recorded.part("model"), || Recognizer::new(&device))?;
        let optimizer = Sgd::new(model.parameters(), 0.01)?;
        let loss = || model.forward(&waves)?.ctc_loss(&targets, &frames, &lengths);
        assert_same_losses(&recorded, &device, compiled, optimizer, loss)?;
    }
    Ok(())
}
