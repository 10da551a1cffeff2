//! A folder as `transformers` saves it.

use std::path::Path;

use rushlight::Result;
use rushlight::io::StateDict;
use serde_json::Value;

use super::weights::Weights;
use super::{Contents, fault, read_json, read_text};
use crate::network::{Config, Family, Rotary, Scaling};
use crate::text::{Text, TextParts};

pub(super) const OPTIONAL_FILES: [&str; 3] = ["tokenizer_config.json", "generation_config.json", "chat_template.jinja"];

pub(super) fn open(folder: &Path) -> Result<Contents> {
    if !folder.join("config.json").exists() {
        return Err(fault(folder, "it has no config.json. For a GGUF file, give the file and not its folder"));
    }
    Ok(Contents {
        config: config(&folder.join("config.json"))?,
        text: text(folder)?,
        weights: Weights::of_dict(StateDict::open(folder)?, folder),
    })
}

pub(super) fn config(path: &Path) -> Result<Config> {
    let json = read_json(path)?;
    let family =
        Family::named(json["model_type"].as_str().unwrap_or_default()).map_err(|reason| fault(path, reason))?;
    if json["use_sliding_window"] == true || !json["quantization_config"].is_null() {
        let what = if json["use_sliding_window"] == true {
            "a sliding window"
        } else {
            "weights that transformers has quantized"
        };
        return Err(fault(path, format_args!("it has {what}, which is not supported")));
    }
    if json["hidden_act"].as_str().is_some_and(|name| name != "silu") {
        return Err(fault(path, format_args!("its activation is {}, and only silu is supported", json["hidden_act"])));
    }
    let size = |key: &str, default: Option<usize>| {
        let given =
            if json[key].is_null() { default } else { json[key].as_u64().and_then(|size| size.try_into().ok()) };
        given
            .filter(|&size| size > 0)
            .ok_or_else(|| fault(path, format_args!("its {key} is {}, and should be a count", json[key])))
    };
    let (width, heads) = (size("hidden_size", None)?, size("num_attention_heads", None)?);
    let context = size("max_position_embeddings", None)?;
    let rotary = rotary(&json, context).map_err(|reason| fault(path, reason))?;
    let config = Config {
        family,
        layers: size("num_hidden_layers", None)?,
        width,
        hidden: size("intermediate_size", None)?,
        heads,
        key_heads: size("num_key_value_heads", Some(heads))?,
        head_width: size("head_dim", Some(if family == Family::Qwen3 { 128 } else { width / heads }))?,
        vocabulary: size("vocab_size", None)?,
        context: context.max(rotary.scaling.reach()),
        epsilon: json["rms_norm_eps"].as_f64().unwrap_or(1e-6),
        is_tied: json["tie_word_embeddings"] == true,
        rotary,
    };
    config.check().map(|()| config).map_err(|reason| fault(path, reason))
}

fn rotary(config: &Value, context: usize) -> Result<Rotary, String> {
    let given = if config["rope_scaling"].is_null() { &config["rope_parameters"] } else { &config["rope_scaling"] };
    let number = |key: &str| given[key].as_f64().ok_or_else(|| format!("its rotary scaling has no {key}"));
    if [config, given].iter().any(|json| json["partial_rotary_factor"].as_f64().is_some_and(|factor| factor != 1.0)) {
        return Err("it rotates only a part of each head, which is not supported".into());
    }
    let original = number("original_max_position_embeddings").unwrap_or(context as f64);
    let scaling = match given["rope_type"].as_str().or(given["type"].as_str()).unwrap_or("default") {
        // The dynamic kind changes nothing within the context.
        "default" | "dynamic" => Scaling::None,
        "linear" => Scaling::Linear(number("factor")?),
        "llama3" => Scaling::Llama3 {
            factor: number("factor")?,
            turns: [number("low_freq_factor")?, number("high_freq_factor")?],
            original,
        },
        "yarn" if given["mscale"].is_null() && given["truncate"] != false => Scaling::Yarn {
            factor: number("factor")?,
            turns: [number("beta_slow").unwrap_or(1.0), number("beta_fast").unwrap_or(32.0)],
            original,
            amplitude: number("attention_factor").ok(),
        },
        _ => {
            return Err(format!(
                "its rotary scaling is {given}, and only linear, dynamic, llama3 and plain yarn are supported"
            ));
        }
    };
    Ok(Rotary { base: number("rope_theta").ok().or(config["rope_theta"].as_f64()).unwrap_or(10_000.0), scaling })
}

fn text(folder: &Path) -> Result<Text> {
    let [settings, generation, template] =
        OPTIONAL_FILES.map(|name| Some(folder.join(name)).filter(|path| path.exists()));
    let json = |path: Option<&Path>| path.map_or(Ok(Value::Null), read_json);
    let (settings, generation, config) =
        (json(settings.as_deref())?, json(generation.as_deref())?, read_json(&folder.join("config.json"))?);
    let token = |key: &str| settings[key].as_str().or(settings[key]["content"].as_str()).map(String::from);
    let named_templates = settings["chat_template"].as_array().into_iter().flatten();
    let usual = named_templates.filter(|named| named["name"] == "default").map(|named| &named["template"]).next();
    let listed = usual.unwrap_or(&settings["chat_template"]).as_str().map(String::from);

    let mut ends = Vec::new();
    for given in [&generation["eos_token_id"], &config["eos_token_id"]] {
        let ids = given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice);
        ends.extend(ids.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()));
    }
    let path = folder.join("tokenizer.json");
    let parts = TextParts {
        tokenizer: read_json(&path)?,
        template: template.as_deref().map(read_text).transpose()?.or(listed),
        start_token: token("bos_token"),
        end_token: token("eos_token"),
        first: None,
        ends,
    };
    Text::new(parts).map_err(|reason| fault(&path, reason))
}
