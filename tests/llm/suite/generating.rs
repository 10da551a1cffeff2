//! The networks against transformers, the cache, and sampling.

use std::task::Poll;
use std::time::Duration;

use rushlight::prelude::*;
use rushlight_llm::{Chat, Model, Options, Session, Stop};

use crate::{DEVICE, EXPECTED, assert_fails, changed, fixture, ids, largest_difference, last_logits, load, prompt};

fn recorded_logits(name: &str) -> Vec<f32> {
    serde_json::from_value(EXPECTED["models"][name]["logits"].clone()).unwrap()
}

fn greedy(count: usize) -> Options {
    Options::greedy().ignore_end(true).max_tokens(count)
}

fn tokens_after(session: &mut Session<'_>, prompt: &[u32], options: &Options) -> Result<Vec<u32>> {
    let mut generation = session.generate(prompt, options)?;
    generation.by_ref().collect::<Result<String>>()?;
    Ok(generation.tokens().to_vec())
}

fn continuation(model: &Model, options: &Options) -> Result<Vec<u32>> {
    tokens_after(&mut Session::new(model), &model.encode(prompt())?, options)
}

fn assert_is_recorded(model: &Model, name: &str) -> Result<()> {
    let difference = largest_difference(&last_logits(model)?, &recorded_logits(name));
    assert!(difference < 2e-4, "{name}: {difference}");
    assert_eq!(continuation(model, &greedy(10))?, ids(&EXPECTED["models"][name]["greedy"]), "{name}");
    Ok(())
}

#[test]
fn each_family_matches_transformers_from_a_folder() -> Result<()> {
    ["llama", "qwen2", "qwen3"].into_iter().try_for_each(|name| assert_is_recorded(&load(name)?, name))
}

#[test]
fn each_family_matches_transformers_from_a_gguf_file() -> Result<()> {
    let names = ["llama.gguf", "llama3.gguf", "pieces.gguf", "qwen2.gguf", "qwen3.gguf"];
    names.into_iter().try_for_each(|name| assert_is_recorded(&load(name)?, name))
}

#[test]
fn rotary_scalings_match_transformers() -> Result<()> {
    for kind in ["linear", "llama3", "yarn"] {
        let scaling = EXPECTED["models"][kind]["scaling"].clone();
        let folder = changed("llama", kind, "config.json", |config| config["rope_scaling"] = scaling);
        assert_is_recorded(&load(folder)?, kind)?;
    }
    Ok(())
}

#[test]
fn a_load_in_fewer_bits_takes_less_memory_and_stays_near() -> Result<()> {
    let full = load("qwen2")?.weight_bytes();
    for (loader, sixty_fourths, allowed) in
        [(Model::loader(), 32, 0.05), (Model::loader().quantize(BlockType::Q8_0), 17, 0.3)]
    {
        let model = loader.load(fixture("qwen2"), &DEVICE)?;
        let difference = largest_difference(&last_logits(&model)?, &recorded_logits("qwen2"));
        assert_eq!(model.weight_bytes(), full * sixty_fourths / 64);
        assert!(difference > 2e-4 && difference < allowed, "{difference}");
    }
    Ok(())
}

#[test]
fn a_long_text_gives_the_same_through_a_cache_that_grows_until_the_context_is_full() -> Result<()> {
    let model = load("llama")?;
    let mut text: Vec<u32> = (0..509).map(|place| place * place % 317 + 3).collect();
    let mut session = Session::new(&model);
    let made = tokens_after(&mut session, &text, &greedy(6))?;
    text.extend(&made);
    assert_eq!(
        model.logits(&text)?.narrow(0, 508, 6)?.argmax(1)?.to_vec::<usize>()?,
        Vec::from_iter(made.iter().map(|&id| id as usize))
    );

    text.resize(598, 7);
    let mut generation = session.generate(&text, &greedy(9))?;
    generation.by_ref().collect::<Result<String>>()?;
    assert_eq!((generation.tokens().len(), generation.stop()), (2, Some(Stop::Context)));
    assert!(generation.cached_tokens() >= 514);
    assert_fails(session.generate(&[7; 600], &greedy(1)), &["600 tokens", "context holds 600"]);
    assert_fails(session.generate(&[320], &greedy(1)), &["320"]);
    Ok(())
}

#[test]
fn a_chat_keeps_its_cache_through_a_stop_and_an_edit() -> Result<()> {
    let model = load("llama")?;
    let mut chat = Chat::new(&model);
    let given = chat.say("the rain?", &greedy(9))?.take(2).collect::<Result<String>>()?;
    assert_eq!(chat.messages[1].content, given);
    for edit in ["the rain?", "the north?"] {
        chat.messages[0].content = edit.into();
        let mut fresh = Chat::new(&model);
        fresh.messages.clone_from(&chat.messages);
        let mut reply = chat.say("and then?", &greedy(4))?;
        let text = reply.by_ref().collect::<Result<String>>()?;
        assert!(reply.generation().cached_tokens() > 3);
        assert_eq!(text, fresh.say("and then?", &greedy(4))?.collect::<Result<String>>()?);
    }
    assert_fails(chat.say(&"1".repeat(600), &greedy(1)), &["context"]);
    assert_eq!(chat.messages.len(), 6);
    Ok(())
}

#[test]
fn it_stops_at_the_end_of_a_text_and_before_a_given_text() -> Result<()> {
    let tokens = ids(&EXPECTED["models"]["llama"]["greedy"]);
    let model =
        load(changed("llama", "ends", "generation_config.json", |json| json["eos_token_id"] = tokens[3..4].into()))?;
    assert_eq!(continuation(&model, &Options::greedy())?, tokens[..4]);

    let mut session = Session::new(&model);
    let whole: Vec<char> = session.complete(prompt(), &greedy(10))?.collect::<Result<String>>()?.chars().collect();
    let mut generation = session.complete(prompt(), &greedy(10).stop_at(String::from_iter(&whole[3..6])))?;
    assert_eq!(generation.by_ref().collect::<Result<String>>()?, String::from_iter(&whole[..3]));
    assert_eq!(generation.stop(), Some(Stop::Text));
    Ok(())
}

#[test]
fn samples_follow_the_filtered_probabilities() -> Result<()> {
    const DRAWS: u64 = 150;
    let (model, logits) = (load("llama")?, recorded_logits("llama"));
    let (mut session, prompt) = (Session::new(&model), model.encode(prompt())?);
    let mut ranked: Vec<usize> = (0..logits.len()).collect();
    ranked.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let weights: Vec<f64> = ranked.iter().map(|&id| f64::from((logits[id] - logits[ranked[0]]) / 0.5).exp()).collect();
    let (all, plain) = (weights.iter().sum::<f64>(), Options::new().temperature(0.5).top_k(0).top_p(1.0).max_tokens(1));
    let of_three = (weights[0] + weights[1] + weights[2] / 2.0) / all;
    for options in [plain.clone().top_k(3), plain.clone().top_p(of_three), plain.min_p((weights[2] + weights[3]) / 2.0)]
    {
        let mut counts = [0.0; 3];
        for seed in 0..DRAWS {
            let token = tokens_after(&mut session, &prompt, &options.clone().seed(seed))?[0];
            counts[ranked[..3].iter().position(|&id| id == token as usize).expect("it is among the three")] += 1.0;
        }
        for (count, weight) in counts.iter().zip(&weights) {
            let mean = DRAWS as f64 * weight / weights[..3].iter().sum::<f64>();
            assert!(*count > 0.0 && (count - mean).abs() < 3.0 * mean.sqrt(), "{counts:?} for {:?}", &weights[..3]);
        }
    }
    Ok(())
}

#[test]
fn a_seed_repeats_a_text_and_a_penalty_keeps_tokens_from_repeating() -> Result<()> {
    let model = load("llama")?;
    let sample = |seed| continuation(&model, &greedy(8).temperature(1.5).seed(seed));
    assert!(sample(1)? == sample(1)? && sample(1)? != sample(2)?);
    let repeats = |options: &Options| {
        let (mut text, mut count) = (model.encode(prompt())?, 0);
        for token in continuation(&model, options)? {
            count += usize::from(text.contains(&token));
            text.push(token);
        }
        Ok::<_, Error>(count)
    };
    assert!(repeats(&greedy(40))? > 0 && repeats(&greedy(40).repetition_penalty(1e6))? == 0);
    assert_fails(continuation(&model, &Options::new().top_p(1.5)), &["top-p", "1.5"]);
    assert_fails(continuation(&model, &Options::new().temperature(f64::NAN)), &["temperature"]);
    Ok(())
}

#[test]
fn it_generates_between_frames_under_a_pacer() -> Result<()> {
    let device = Device::new()?;
    let model = Model::loader().dtype(DType::F32).load(fixture("llama"), &device)?;
    let (pacer, expected) = (device.pace()?, ids(&EXPECTED["models"]["llama"]["greedy"]));
    let mut session = Session::new(&model);
    let (mut generation, mut frames) = (session.complete(prompt(), &greedy(10))?, 0);
    loop {
        let submits = device.stats().submits;
        match generation.poll() {
            Poll::Ready(None) => break,
            Poll::Ready(Some(piece)) => drop(piece?),
            Poll::Pending => frames += 1,
        }
        assert_eq!(device.stats().submits, submits);
        pacer.pump(Duration::from_millis(2))?;
    }
    assert!(generation.tokens() == expected && frames >= 5);

    std::thread::scope(|scope| {
        let worker = scope.spawn(|| continuation(&model, &greedy(10)));
        while !worker.is_finished() {
            pacer.pump(Duration::from_millis(2))?;
        }
        assert_eq!(worker.join().unwrap()?, expected);
        Ok(())
    })
}
