//! Adapters against peft, and the data that they learn from.

use rushlight::prelude::*;
use rushlight_llm::{Message, Options, Record, Session, read_records};

use crate::{
    EXPECTED, assert_fails, changed, conversation, fixture, largest_difference, last_logits, load, read_json, scratch,
};

#[test]
fn three_steps_give_the_losses_of_peft_from_a_folder_and_from_a_gguf_file() -> Result<()> {
    for name in ["llama", "llama.gguf"] {
        let mut model = load(name)?;
        model.load_adapter(fixture("adapter"))?;
        let completion = Record::Completion { prompt: "the rain".into(), completion: " is thin".into() };
        let examples = [model.example(&Record::Messages(conversation()))?, model.example(&completion)?];
        let mut optimizer = AdamW::new(model.parameters(), 1e-2)?;
        for expected in EXPECTED["losses"].as_array().unwrap() {
            optimizer.zero_grad();
            let loss = model.loss(&examples.each_ref())?;
            compile(|| loss.backward().and_then(|()| optimizer.step()))?;
            assert!((loss.item::<f64>()? - expected.as_f64().unwrap()).abs() < 1e-4, "{name}: {loss} for {expected}");
        }
    }
    Ok(())
}

#[test]
fn training_outdates_a_cache_and_is_not_lost_to_new_adapters() -> Result<()> {
    let mut model = load("llama")?;
    model.add_adapters(&LoraOptions::new(2))?;
    let complete = |session: &mut Session<'_>| {
        let mut generation = session.complete("the rain in the north", &Options::greedy().max_tokens(6))?;
        Ok::<_, Error>((generation.by_ref().collect::<Result<String>>()?, generation.cached_tokens()))
    };
    let mut session = Session::new(&model);
    let (before, _) = complete(&mut session)?;
    assert!(complete(&mut session)?.1 > 0);
    model.loss(&[&model.example(&Record::Messages(conversation()))?])?.backward()?;
    AdamW::new(model.parameters(), 0.3)?.step()?;
    let after = complete(&mut session)?;
    assert!(after.0 != before && after == complete(&mut Session::new(&model))?);

    assert_fails(model.add_adapters(&LoraOptions::new(2)), &["already", "remove_adapters"]);
    model.remove_adapters();
    assert_eq!(complete(&mut Session::new(&model))?.0, before);
    Ok(())
}

#[test]
fn an_adapter_is_saved_as_peft_saves_it() -> Result<()> {
    let (mut model, folder) = (load("llama")?, scratch("saved").join("new"));
    let plain = last_logits(&model)?;
    model.add_adapters(&LoraOptions::new(2).layers(["k_proj"]))?;
    assert!(model.parameters().len() == 4 && largest_difference(&last_logits(&model)?, &plain) < 1e-5);
    model.load_adapter(fixture("adapter"))?;
    model.save_adapter(&folder)?;
    let [ours, theirs] = [folder, fixture("adapter")];
    let dicts = [&ours, &theirs].map(|folder| StateDict::open(folder.join("adapter_model.safetensors")).unwrap());
    assert!(dicts[0].names().count() == dicts[1].names().count());
    for name in dicts[1].names() {
        assert_eq!(
            dicts[0].get(name, model.device())?.to_vec::<f32>()?,
            dicts[1].get(name, model.device())?.to_vec::<f32>()?
        );
    }
    let [ours, theirs] = [ours, theirs].map(|folder| read_json(&folder.join("adapter_config.json")));
    assert!(["r", "lora_alpha"].iter().all(|key| ours[key].as_f64() == theirs[key].as_f64()));
    assert_eq!(ours["target_modules"], serde_json::json!(["down_proj", "q_proj", "v_proj"]));
    Ok(())
}

#[test]
fn an_adapter_that_does_not_fit_changes_nothing() -> Result<()> {
    let mut model = load("qwen3")?;
    assert_fails(model.load_adapter(fixture("adapter")), &["doesn't fit", "q_proj.lora_B"]);
    let other = changed("adapter", "dora", "adapter_config.json", |config| config["use_dora"] = true.into());
    assert_fails(model.load_adapter(other), &["use_dora"]);
    assert_fails(model.add_adapters(&LoraOptions::new(2).layers(["query"])), &["query"]);
    assert!(model.parameters().is_empty());
    Ok(())
}

#[test]
fn data_reads_the_same_however_it_was_saved() -> Result<()> {
    let path = scratch("data").join("data.jsonl");
    let read = |bytes: &[u8]| {
        std::fs::write(&path, bytes)?;
        Ok(Vec::from_iter(read_records(&path)?.into_iter().map(|(_, record)| record)))
    };
    let clean =
        "{\"prompt\": \"é\", \"completion\": \"b\"}\n{\"messages\": [{\"role\": \"assistant\", \"content\": \"c\"}]}\n";
    let expected = [
        Record::Completion { prompt: "é".into(), completion: "b".into() },
        Record::Messages(vec![Message::new("assistant", "c")]),
    ];
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [clean.into(), clean.trim().into(), clean.replace('\n', " \n\n").into(), windows.into(), wide] {
        assert_eq!(read(&bytes)?, expected);
    }
    let after = |line: &[u8]| read(&[clean.as_bytes(), b"\n", line].concat());
    assert_fails(after(b"{\"prompt\": \"a\""), &["data.jsonl", "line 4", "not JSON"]);
    assert_fails(after(b"{\"text\": \"a\"}"), &["line 4", "\"messages\"", "a text \"text\""]);
    assert_fails(after(b"{\"messages\": [{\"role\": \"gpt\", \"content\": \"\"}]}"), &["line 4", "message 1", "gpt"]);
    assert_fails(after(b"{\"prompt\": \"\xe9\"}"), &["line 4", "UTF-8"]);
    assert_fails(read(b"\n"), &["no records"]);
    assert_fails(load("llama")?.example(&Record::Messages(conversation()[..1].to_vec())), &["nothing to learn"]);
    Ok(())
}
