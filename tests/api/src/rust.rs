//! The items of the library, one a line.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use crate::Result;

/// The automatic traits that a program can't come to rely on by accident.
const UNPROMISED: [&str; 5] = ["Freeze", "RefUnwindSafe", "StructuralPartialEq", "UnsafeUnpin", "UnwindSafe"];

pub fn listing(rustdoc: &Path) -> Result<Vec<String>> {
    let api = public_api::Builder::from_rustdoc_json(rustdoc).omit_blanket_impls(true).build()?;
    let json: Value = serde_json::from_slice(&std::fs::read(rustdoc)?)?;
    let item = |id: &Value| &json["index"][id.to_string()];
    let (mut lines, mut seen) = (Vec::new(), HashSet::new());
    for entry in api.items() {
        let (own, parent) = (item(&entry.id().0.into()), entry.parent_id().map(|id| item(&id.0.into())));
        let (line, parent) = (shortened(&entry.to_string()), &parent.unwrap_or(&Value::Null)["inner"]);
        let implemented = &own["inner"]["impl"];
        let says_nothing = implemented["is_negative"] == true
            || !implemented.is_null() && implemented["trait"].is_null() && !line.starts_with("impl<")
            || UNPROMISED.iter().any(|name| line.contains(&format!(" {name} for ")))
            || parent["impl"]["trait"].is_object() && own["inner"]["function"].is_object();
        // The prelude's items have their members listed where they live.
        let repeats = line.contains("prelude::") && parent["module"].is_null();
        if !says_nothing && !repeats && seen.insert(line.clone()) {
            lines.push(line + &closed_set(own, &item));
        }
    }
    Ok(lines)
}

/// The members of an item to which none can be added without a break: the variants that a `match` must name, the fields
/// that a literal must give, and the methods that an `impl` must have.
fn closed_set<'a>(own: &'a Value, item: &impl Fn(&Value) -> &'a Value) -> String {
    let (inner, plain) = (&own["inner"], &own["inner"]["struct"]["kind"]["plain"]);
    let is_open = own["attrs"].to_string().contains("non_exhaustive") || plain["has_stripped_fields"] == true;
    let lists = [&inner["enum"]["variants"], &plain["fields"], &inner["trait"]["items"]];
    let Some(members) = lists.into_iter().find_map(Value::as_array).filter(|_| !is_open) else { return String::new() };
    let required = members.iter().map(item).filter(|member| member["inner"]["function"]["has_body"] != true);
    let names = Vec::from_iter(required.filter_map(|member| member["name"].as_str()));
    let is_dyn = if inner["trait"]["is_dyn_compatible"] == true { ", usable as dyn" } else { "" };
    format!(" {{ {} }}{is_dyn}", names.join(", "))
}

/// Without the crate's name, and without private modules, which may move: ours, and those of other crates.
fn shortened(line: &str) -> String {
    let is_path = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let shorten = |word: &str| {
        let last = word.trim_end_matches(':').rfind("::").map_or(word, |at| &word[at + 2..]);
        match word.split_once("::") {
            Some(("rushlight", rest)) if rest.contains("sealed::") || last.starts_with("Boxed") => {
                format!("sealed::{last}")
            }
            Some(("rushlight", rest)) => rest.to_owned(),
            Some(("std", rest)) if rest.starts_with("io::") => format!("std::io::{last}"),
            Some(("core" | "alloc" | "std", _)) => last.to_owned(),
            Some(("wgpu" | "wgpu_types", _)) => format!("wgpu::{last}"),
            Some(("half", _)) => last.to_owned(),
            _ => word.to_owned(),
        }
    };
    line.split_inclusive(|c| !is_path(c)).map(shorten).collect()
}

#[test]
fn a_line_names_no_private_module() {
    let line = "pub trait rushlight::nn::Layer: rushlight::nn::copy::BoxedLayer + rushlight::tensor::sealed::Int";
    assert_eq!(shortened(line), "pub trait nn::Layer: sealed::BoxedLayer + sealed::Int");
    let line = "pub fn rushlight::f(&wgpu::api::buffer::Buffer) -> core::option::Option<std::io::error::Error>";
    assert_eq!(shortened(line), "pub fn f(&wgpu::Buffer) -> Option<std::io::Error>");
}
