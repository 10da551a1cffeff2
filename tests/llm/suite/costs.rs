//! What models of real sizes cost with the kernels for GPUs, on wgpu's back end that runs none.

use rushlight::Platform;
use rushlight::prelude::*;
use rushlight_llm::{Model, Options, Record, Session};

use crate::blank::{self, SMOLLM2_135M, Sizes};
use crate::child::{assert_passes, child, is_child};
use crate::scratch;

/// Calls `check` with a model and the size of its file, in a process whose adapter is the `noop` one.
fn with_blank(sizes: Sizes, platform: Platform, check: impl Fn(Model, f64) -> Result<()>) -> Result<()> {
    if !is_child() {
        let mut command = child("", "noop");
        command.envs([("WGPU_BACKEND", "noop"), ("WGPU_NOOP_BACKEND", "1"), ("RUSHLIGHT_DEVICE", "wgpu")]);
        assert_passes(command);
        return Ok(());
    }
    let path = scratch(&format!("blank-{}", sizes.layers)).join("model.gguf");
    blank::write(&path, sizes)?;
    let model = Model::load(&path, &Device::builder().platform(platform).autotune(false).build()?)?;
    let bytes = path.metadata()?.len() as f64;
    std::fs::remove_file(path)?;
    check(model, bytes)
}

#[test]
fn a_token_keeps_its_budgets_of_dispatches_bytes_and_memory() -> Result<()> {
    with_blank(SMOLLM2_135M, Platform::Amd, |model, file| {
        let (device, mut session) = (model.device(), Session::new(&model));
        for prompt in [20, 1500] {
            let mut generation = session.generate(&vec![0; prompt], &Options::new().ignore_end(true))?;
            let mut cost_of = |tokens| {
                let before = device.stats();
                (0..tokens).try_for_each(|_| generation.next_token().unwrap().map(drop))?;
                Ok::<_, Error>(device.stats().since(&before))
            };
            let (_, token) = (cost_of(9)?, cost_of(1)?);
            let filled = ((prompt + 11) * 30 * 2 * 3 * 64 * 2) as f64;
            let (read, peak) = (token.bytes_read as f64, device.stats().peak_bytes as f64);
            // The lookup, the logits and sampling take the last 20.
            assert!(token.dispatches <= 10 * 30 + 20 && token.plans_built == 0 && token.readbacks == 1, "{token:?}");
            assert!(read > 0.9 * file && read < 1.1 * (file + filled), "{read} of {file} and {filled}");
            assert!(
                peak < 1.15 * file + session.cache_bytes() as f64,
                "{peak} for {file} and {}",
                session.cache_bytes()
            );
        }
        Ok(())
    })
}

/// These are Llama 3.2 1B's sizes. Its table is larger than a buffer may be.
#[test]
fn a_large_model_generates_and_learns_within_the_default_limits_and_is_never_expanded() -> Result<()> {
    let sizes = Sizes { layers: 16, width: 2048, hidden: 8192, heads: 32, key_heads: 8, vocabulary: 128_256 };
    with_blank(sizes, Platform::WebGpu, |mut model, file| {
        let options = Options::new().ignore_end(true).max_tokens(2);
        Session::new(&model).generate(&[0; 300], &options)?.collect::<Result<String>>()?;
        let peak = model.device().stats().peak_bytes as f64;
        assert!(peak < 1.15 * file, "{peak} for {file}");

        model.device().reset_peak_bytes();
        model.add_adapters(&LoraOptions::new(2))?;
        let example = model.example(&Record::Completion { prompt: "aa".into(), completion: "a".into() })?;
        compile(|| model.loss(&[&example])?.backward())?;
        model.device().synchronize()?;
        // One of its matrices in `f16` would take 33.5 MB, and the adapters and two tokens' activations take less.
        let peak = model.device().stats().peak_bytes as f64;
        assert!(
            model.parameters().iter().all(|weight| weight.grad().is_some()) && peak < file + 33e6,
            "{peak} for {file}"
        );
        Ok(())
    })
}
