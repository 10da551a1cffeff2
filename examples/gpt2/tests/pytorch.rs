//! Compares with what `examples/common/record.py` recorded from PyTorch. These download the model.

use std::process::{Command, Output};

use gpt2::{Config, DEFAULT_MODEL, Gpt2};
use rushlight::prelude::*;
use rushlight_hub::Files;

fn recorded() -> StateDict {
    StateDict::from_bytes(include_bytes!("recorded.safetensors")).unwrap()
}

fn run(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_gpt2")).args(arguments).output().unwrap()
}

/// The embedding table is larger than a binding under default limits, and on some adapters under their own.
fn agrees_with_pytorch(default_limits: bool) -> Result<()> {
    let (device, files) = (Device::builder().default_limits(default_limits).build()?, Files::find(DEFAULT_MODEL)?);
    let (model, recorded) = (Gpt2::load(Config::read(&files)?, &files, &device)?, recorded());
    let tokens = |name| {
        Ok::<_, Error>(Vec::from_iter(recorded.get(name, &device)?.to_vec::<i32>()?.into_iter().map(|id| id as u32)))
    };
    let (mut ids, greedy) = (tokens("prompt")?, tokens("greedy")?);
    assert_eq!(greedy.len(), 30);

    let (mut cache, mut all_logits, mut counts) = (model.cache(ids.len() + greedy.len())?, Vec::new(), Vec::new());
    for (step, &want) in greedy.iter().enumerate() {
        let logits = compile(|| model.forward(&ids, &mut cache))?;
        ids = vec![logits.argmax(0)?.item::<i32>()? as u32];
        assert_eq!(ids, [want], "token {step}");
        all_logits.push(logits);
        counts.push(device.stats());
    }
    let later = counts[29].since(&counts[2]);
    assert_eq!((later.pipelines_compiled, later.plans_built), (0, 0));
    for (name, step) in [("first_logits", 0), ("last_logits", 29)] {
        let error = (&all_logits[step] - recorded.get(name, &device))?.abs()?.amax(..)?.item::<f32>()?;
        println!("{name}: at most {error:e} from PyTorch's");
        assert!(error <= 1e-3, "{name} are off by {error}");
    }
    Ok(())
}

#[test]
fn logits_and_greedy_tokens_are_pytorchs() -> Result<()> {
    agrees_with_pytorch(false)
}

#[test]
fn they_are_within_default_limits_too() -> Result<()> {
    agrees_with_pytorch(true)
}

#[test]
fn the_program_prints_the_text_alone_and_its_speed_apart() {
    let recorded = recorded();
    let output = run(&[&recorded.metadata()["prompt"], "--greedy", "--tokens", "30"]);
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && errors.contains("tokens/s"), "{errors}");
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{}\n", recorded.metadata()["text"]));
}

#[test]
fn a_seed_fixes_what_is_sampled() {
    let sample = |seed| String::from_utf8(run(&["Café 字", "--tokens", "8", "--seed", seed]).stdout).unwrap();
    let texts = ["1", "1", "2"].map(sample);
    assert!(texts[0].starts_with("Café 字") && texts[0] == texts[1] && texts[0] != texts[2], "{texts:?}");
}

#[test]
fn what_can_not_be_done_is_refused_with_the_cause() {
    let cases = [
        (["Hi", "--tokens", "1024"], "the model takes 1024 in all"),
        (["Hi", "--model", "./nowhere"], "neither a folder nor a name"),
        (["Hi", "--model", env!("CARGO_MANIFEST_DIR")], "has no config.json"),
    ];
    for (arguments, cause) in cases {
        let output = run(&arguments);
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && output.stdout.is_empty() && errors.contains(cause), "{errors}");
    }
}
