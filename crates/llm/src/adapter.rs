//! LoRA adapters on a model, and their folder as Python's `peft` has it.

use std::collections::BTreeSet;
use std::path::Path;

use rushlight::io::{StateDict, replace_file};
use rushlight::nn::{Lora, LoraOptions, Module, Visitor};
use rushlight::{Result, no_grad};
use serde_json::{Value, json};

use crate::files::{fault, read_json};
use crate::model::Model;

pub(crate) const CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const WEIGHTS_FILE: &str = "adapter_model.safetensors";
const PREFIX: &str = "base_model.model.";
/// Settings of `peft` that change what an adapter computes, and are off unless they are given.
const UNSUPPORTED: [&str; 9] = [
    "use_dora",
    "alpha_pattern",
    "rank_pattern",
    "bias",
    "lora_bias",
    "modules_to_save",
    "layer_replication",
    "fan_in_fan_out",
    "alora_invocation_tokens",
];

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.network.outputs().for_each(|output| visitor.field(&output.path, &output.adapter));
    }
}

impl Model {
    /// Gives the chosen layers new adapters. It is an error if the model has some. Layers have the names of `transformers`:
    /// `q_proj`, `k_proj`, `v_proj`, `o_proj`, `gate_proj`, `up_proj` and `down_proj`.
    pub fn add_adapters(&mut self, options: &LoraOptions) -> Result<()> {
        if !self.adapter_versions().is_empty() {
            return Err(wrong!("the model has adapters already: train those further, or call remove_adapters first"));
        }
        let chosen = options.choose(&Vec::from_iter(self.network.outputs().map(|output| output.path.as_str())))?;
        let mut adapters = Vec::new();
        for output in self.network.outputs() {
            let is_chosen = chosen.contains(&output.path.as_str());
            adapters
                .push(is_chosen.then(|| Lora::new(output.inputs, output.width, options, self.device())).transpose()?);
        }
        self.set_adapters(adapters);
        Ok(())
    }

    /// Drops its adapters, which leaves the base model.
    pub fn remove_adapters(&mut self) {
        self.network.outputs_mut().for_each(|output| output.adapter = None);
    }

    pub(crate) fn adapter_versions(&self) -> Vec<u64> {
        let adapters = self.network.outputs().filter_map(|output| output.adapter.as_ref());
        adapters.flat_map(|adapter| [adapter.a.version(), adapter.b.version()]).collect()
    }

    fn set_adapters(&mut self, adapters: Vec<Option<Lora>>) {
        self.network.outputs_mut().zip(adapters).for_each(|(output, adapter)| output.adapter = adapter);
    }

    /// Writes its adapters to a folder that [`load_adapter`](Model::load_adapter) and Python's `peft` both load.
    pub fn save_adapter(&self, folder: impl AsRef<Path>) -> Result<()> {
        let adapted: Vec<(&str, &Lora)> =
            self.network.outputs().filter_map(|output| Some((&*output.path, output.adapter.as_ref()?))).collect();
        let (_, first) = adapted.first().ok_or_else(|| wrong!("the model has no adapters to save"))?;
        let rank = first.a.shape()[0];
        // Short names serve if every layer of such a name has an adapter.
        let short = |path: &'_ str| path.rsplit('.').next().unwrap_or(path).to_owned();
        let mut targets: BTreeSet<String> = adapted.iter().map(|(path, _)| short(path)).collect();
        if targets.len() * self.layers() != adapted.len() {
            targets = adapted.iter().map(|(path, _)| path.to_string()).collect();
        }
        let config = json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": self.name,
            "r": rank,
            "lora_alpha": first.scale * rank as f64,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": targets,
        });
        self.state_dict()?.rename(|name| Some(format!("{PREFIX}{name}")))?.save(folder.as_ref().join(WEIGHTS_FILE))?;
        replace_file(folder.as_ref().join(CONFIG_FILE), |file| Ok(writeln!(file, "{config:#}")?))
    }

    /// Loads the adapters of a folder, in place of any that the model has. After an error, nothing has changed.
    pub fn load_adapter(&mut self, folder: impl AsRef<Path>) -> Result<()> {
        let folder = folder.as_ref();
        let folder = if folder.is_file() { folder.parent().unwrap_or(folder) } else { folder };
        let (rank, alpha) = rank_and_alpha(&folder.join(CONFIG_FILE))?;
        let path = folder.join(WEIGHTS_FILE);
        let (dict, mut used, mut adapters) = (StateDict::open(&path)?, BTreeSet::new(), Vec::new());
        for output in self.network.outputs() {
            let names = ["A", "B"].map(|side| format!("{PREFIX}{}.lora_{side}.weight", output.path));
            if names.iter().all(|name| dict.shape(name).is_none()) {
                adapters.push(None);
                continue;
            }
            for (name, wanted) in names.iter().zip([[rank, output.inputs], [output.width, rank]]) {
                if dict.shape(name) != Some(&wanted) {
                    let found = dict.shape(name).map_or("missing".into(), |shape| format!("{shape:?}"));
                    return Err(fault(
                        &path,
                        format_args!("it doesn't fit the model: {name:?} is {found}, and should be {wanted:?}"),
                    ));
                }
            }
            let adapter = Lora::new(output.inputs, output.width, &LoraOptions::new(rank).alpha(alpha), self.device())?;
            no_grad(|| {
                adapter.a.copy_(dict.get(&names[0], &adapter.a)).and(adapter.b.copy_(dict.get(&names[1], &adapter.b)))
            })?;
            used.extend(names);
            adapters.push(Some(adapter));
        }
        match dict.names().find(|name| !used.contains(*name)) {
            Some(name) => {
                let reason = "only the seven linear layers of each of the model's blocks take adapters";
                return Err(fault(&path, format_args!("{name:?} doesn't fit: {reason}")));
            }
            None if used.is_empty() => return Err(fault(&path, "it has no tensors")),
            None => self.set_adapters(adapters),
        }
        Ok(())
    }
}

fn rank_and_alpha(path: &Path) -> Result<(usize, f64)> {
    let config = read_json(path)?;
    let is_set = |key: &&str| ![Value::Null, json!(false), json!("none"), json!({}), json!([])].contains(&config[*key]);
    if let Some(key) =
        UNSUPPORTED.into_iter().chain((config["peft_type"] != "LORA").then_some("peft_type")).find(is_set)
    {
        return Err(fault(path, format_args!("its {key} is {}, and only plain LoRA is supported", config[key])));
    }
    let rank = config["r"].as_u64().and_then(|rank| usize::try_from(rank).ok());
    let (rank, alpha) =
        rank.zip(config["lora_alpha"].as_f64()).ok_or_else(|| fault(path, "it has no r or no lora_alpha"))?;
    Ok((rank, if config["use_rslora"] == true { alpha * (rank as f64).sqrt() } else { alpha }))
}
