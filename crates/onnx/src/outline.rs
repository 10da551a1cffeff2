//! What a file says of its model, which can be read with no device.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;

use rushlight::Result;

use crate::element::Element;
use crate::file::proto::{ModelProto, ValueInfoProto};
use crate::file::{Externals, Source, Stored};
use crate::graph::lower::{Lowered, lower, opset};
use crate::host::numel;
use crate::signature::TensorInfo;

/// What a model takes, gives and is made of. It prints as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outline {
    /// The inputs, in the file's order.
    pub inputs: Vec<TensorInfo>,
    /// The outputs, in the file's order.
    pub outputs: Vec<TensorInfo>,
    /// The version of ONNX's ops that it uses.
    pub opset: Option<i64>,
    /// The program that wrote it.
    pub producer: String,
    /// The file's own keys and values, such as the names of a detector's classes.
    pub metadata: BTreeMap<String, String>,
    /// How many nodes each op has, with functions inlined.
    pub ops: BTreeMap<String, usize>,
    /// The bytes of its tensors.
    pub weight_bytes: u64,
    /// What keeps it from loading.
    pub unsupported: Vec<Unsupported>,
    /// Whether it has an op that can draw random numbers. They come from the device's generator.
    pub is_random: bool,
}

/// Something that a model needs and this crate lacks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Unsupported {
    /// An op, an attribute or a type, in words.
    pub what: String,
    /// The nodes or the tensors that need it.
    pub nodes: Vec<String>,
}

/// A decoded file, whose tensors have been checked and not read.
pub(crate) struct Parsed {
    pub proto: ModelProto,
    pub stored: Vec<Stored>,
    pub lowered: Lowered,
    pub outline: Outline,
}

impl Outline {
    /// Reads the model at `path` without its weights. Unlike a load, it succeeds if something is unsupported.
    pub fn read(path: impl AsRef<Path>) -> Result<Outline> {
        let (mut source, given) = (Source::open(path.as_ref())?, HashMap::new());
        Ok(Parsed::new(&mut source, &mut Externals::new(Some(path.as_ref()), &given), false)?.outline)
    }
}

impl Parsed {
    pub fn new(source: &mut Source<'_>, externals: &mut Externals<'_>, may_narrow: bool) -> Result<Parsed> {
        let mut proto: ModelProto = source.decode("an ONNX model")?;
        let mut stored = Vec::new();
        for tensor in proto.tensors() {
            tensor.id = stored.len();
            stored.push(Stored::new(tensor, source, externals)?);
        }
        // The list of opsets follows the graph, so a file that was cut between the two lacks it.
        let Some(graph) = proto.graph.as_ref().filter(|_| !proto.opset_import.is_empty()) else {
            return Err(source.diagnose("an ONNX model", "it has no graph or no opset, and may be truncated"));
        };
        if graph.output.is_empty() {
            return Err(source.fault("its graph has no outputs"));
        }
        let mut lowered = lower(&proto, graph, &stored).map_err(|reason| source.fault(reason))?;

        let mut unsupported = std::mem::take(&mut lowered.unsupported);
        let mut infos = |kind: &str, infos: Vec<&ValueInfoProto>| {
            let mut known = Vec::new();
            for info in infos {
                match TensorInfo::new(info, may_narrow) {
                    Ok(info) => known.push(info),
                    Err(what) => {
                        unsupported.entry(format!("an {kind} that is {what}")).or_default().push(info.name.clone())
                    }
                }
            }
            known
        };
        let mut given: HashSet<&String> = graph.initializer.iter().map(|tensor| &tensor.fields.name).collect();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let bits = |tensor: &Stored| {
            tensor.element.map_or(0, |element: Element| numel(&tensor.shape) as u64 * element.bits() as u64)
        };
        let outline = Outline {
            inputs: infos("input", graph.input.iter().filter(|input| given.insert(&input.name)).collect()),
            outputs: infos("output", graph.output.iter().collect()),
            opset: opset(&proto.opset_import),
            producer: format!("{} {}", text(&proto.producer_name), text(&proto.producer_version)).trim().into(),
            metadata: proto.metadata_props.iter().map(|entry| (entry.key().into(), text(entry.value()))).collect(),
            ops: std::mem::take(&mut lowered.counts),
            weight_bytes: stored.iter().map(bits).sum::<u64>() / 8,
            unsupported: unsupported.into_iter().map(|(what, nodes)| Unsupported { what, nodes }).collect(),
            is_random: lowered.program.graph.all_steps().iter().any(|step| step.op.is_random),
        };
        Ok(Parsed { proto, stored, lowered, outline })
    }
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        f.write_str(&self.what)?;
        for (index, node) in self.nodes.iter().take(SHOWN).enumerate() {
            write!(f, ", {}{node:?}", if index == 0 { "in " } else { "" })?;
        }
        if self.nodes.len() > SHOWN { write!(f, " and {} more", self.nodes.len() - SHOWN) } else { Ok(()) }
    }
}

impl fmt::Display for Outline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let opset = self.opset.map_or("none".into(), |opset| opset.to_string());
        let (unit, size) = if self.weight_bytes < 1_000_000 { ("kB", 1e3) } else { ("MB", 1e6) };
        writeln!(f, "opset: {opset}\nwritten by: {}", self.producer)?;
        writeln!(f, "weights: {:.1} {unit}", self.weight_bytes as f64 / size)?;
        for (title, infos) in [("inputs", &self.inputs), ("outputs", &self.outputs)] {
            writeln!(f, "{title}:")?;
            infos.iter().try_for_each(|info| writeln!(f, "  {info}"))?;
        }
        writeln!(f, "ops:")?;
        self.ops.iter().try_for_each(|(op, count)| writeln!(f, "  {count:5} {op}"))?;
        write!(f, "unsupported:{}", if self.unsupported.is_empty() { " nothing" } else { "" })?;
        self.unsupported.iter().try_for_each(|unsupported| write!(f, "\n  {unsupported}"))
    }
}
