//! Tells a model's weights from its other constants. A file doesn't: both are initializers.

use std::collections::{HashMap, HashSet};

use super::lower::Lowered;
use super::{Attribute, Program, Slot, Step};
use crate::file::Stored;
use crate::host::{MAX_HOST_ELEMENTS, numel};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// It is trained.
    Parameter,
    /// It is in the model's state under its name, and is not trained: a running mean, or quantized weights.
    Buffer,
    /// It is on the device, and has no name.
    Constant,
    /// It is small, and stays on the host.
    Host,
}

pub(crate) struct Assigned {
    pub role: Role,
    /// Whether only products and lookups read it, so that it can be held in half precision.
    pub may_be_half: bool,
    /// Whether it is a norm's weight or bias under a name that an exporter has made up.
    pub may_be_filler: bool,
}

/// Where an op takes a weight, and whether half precision lowers that input anyway.
const WEIGHT_INPUTS: [(&str, &[usize], bool); 17] = [
    ("MatMul", &[0, 1], true),
    ("Gemm", &[0, 1, 2], true),
    ("FusedGemm", &[0, 1, 2], true),
    ("FusedConv", &[1, 2], true),
    ("Conv", &[1, 2], true),
    ("ConvTranspose", &[1, 2], true),
    ("Gather", &[0], true),
    ("PRelu", &[1], false),
    ("BatchNormalization", &[1, 2], false),
    ("InstanceNormalization", &[1, 2], false),
    ("GroupNormalization", &[1, 2], false),
    ("LayerNormalization", &[1, 2], false),
    ("RMSNormalization", &[1], false),
    ("DeformConv", &[1, 3], false),
    ("RNN", &[1, 2, 3], false),
    ("GRU", &[1, 2, 3], false),
    ("LSTM", &[1, 2, 3, 7], false),
];

/// Where an op takes a float that is not trained.
const STATE_INPUTS: [(&str, &[usize]); 8] = [
    ("BatchNormalization", &[3, 4]),
    ("QuantizeLinear", &[1]),
    ("DequantizeLinear", &[1]),
    ("QLinearMatMul", &[1, 4, 6]),
    ("QLinearConv", &[1, 4, 6]),
    ("QGemm", &[4]),
    ("MatMulNBits", &[2, 3]),
    ("RotaryEmbedding", &[1, 2]),
];

/// What is known of slots from the steps that read them.
#[derive(Default)]
struct Uses {
    as_weight: HashSet<Slot>,
    as_state: HashSet<Slot>,
    in_norm: HashSet<Slot>,
    in_full_precision: HashSet<Slot>,
    /// Their values decide shapes or options.
    on_host: HashSet<Slot>,
}

/// The role of each of `program.stored`.
pub(crate) fn assign(lowered: &Lowered, stored: &[Stored]) -> Vec<Assigned> {
    let program = &lowered.program;
    let is_small = |id: usize| numel(&stored[id].shape) <= MAX_HOST_ELEMENTS;
    let small = program.stored.iter().filter(|(_, id)| is_small(*id)).map(|(slot, _)| *slot);
    let uses = Uses::of(program, &from_shapes(program, small));
    let initializers: HashSet<&usize> = lowered.initializers.iter().collect();
    let assign = |(slot, id): &(Slot, usize)| {
        let is_float = stored[*id].element.is_ok_and(|element| element.is_float());
        // A lone number is an epsilon or a scale, unless it stands where a weight does.
        let is_lone = numel(&stored[*id].shape) <= 1 && !uses.as_weight.contains(slot);
        let role = match (initializers.contains(id), is_small(*id)) {
            (false, true) => Role::Host,
            (false, false) => Role::Constant,
            (true, true) if !is_float || is_lone && !uses.as_state.contains(slot) || uses.on_host.contains(slot) => {
                Role::Host
            }
            (true, _) if !is_float || uses.as_state.contains(slot) => Role::Buffer,
            (true, _) => Role::Parameter,
        };
        let is_unnamed = ["val_", "onnx::"].iter().any(|prefix| stored[*id].name.starts_with(prefix));
        Assigned {
            role,
            may_be_half: role == Role::Parameter && !uses.in_full_precision.contains(slot),
            may_be_filler: is_unnamed && uses.in_norm.contains(slot),
        }
    };
    program.stored.iter().map(assign).collect()
}

/// The slots that are computed from shapes and `constants` alone, and so can stay on the host.
pub(super) fn from_shapes(program: &Program, constants: impl Iterator<Item = Slot>) -> HashSet<Slot> {
    let literals = (0..program.constants.len()).filter(|&slot| program.constants[slot].array().is_ok());
    let mut known: HashSet<Slot> = literals.chain(constants).chain([super::ABSENT]).collect();
    for step in program.graph.all_steps() {
        if step.op.measures() || step.op.runs_on_host() && step.inputs.iter().all(|slot| known.contains(slot)) {
            known.extend(&step.outputs);
        }
    }
    known
}

impl Uses {
    fn of(program: &Program, from_shapes: &HashSet<Slot>) -> Uses {
        let steps = program.graph.all_steps();
        let makers: HashMap<Slot, &Step> =
            steps.iter().flat_map(|step| step.outputs.iter().map(|&slot| (slot, *step))).collect();
        let is_product = |slot| makers.get(&slot).is_some_and(|maker| maker.is("MatMul"));
        let mut uses = Uses::default();
        uses.in_full_precision.extend(&program.graph.outputs);
        for step in steps.iter().rev() {
            let weights = WEIGHT_INPUTS.iter().find(|(name, ..)| step.is(name));
            let state = STATE_INPUTS.iter().find(|(name, _)| step.is(name));
            let decides = step.outputs.iter().any(|slot| uses.on_host.contains(slot) && from_shapes.contains(slot));
            let is_lowered =
                step.is("Transpose") && step.outputs.iter().all(|slot| !uses.in_full_precision.contains(slot));
            for (index, &slot) in step.inputs.iter().enumerate() {
                let is_bias = step.is("Add") && index < 2 && is_product(step.input(1 - index));
                let as_weight = weights.filter(|(_, inputs, _)| inputs.contains(&index)).map(|(.., lowered)| *lowered);
                uses.as_weight.extend((is_bias || as_weight.is_some()).then_some(slot));
                uses.in_norm.extend((as_weight.is_some() && step.op.name.ends_with("Normalization")).then_some(slot));
                uses.as_state.extend(state.is_some_and(|(_, inputs)| inputs.contains(&index)).then_some(slot));
                uses.in_full_precision.extend((!is_bias && !is_lowered && as_weight != Some(true)).then_some(slot));
                uses.on_host.extend((step.op.reads.contains(&index) || decides && !step.op.measures()).then_some(slot));
            }
            for (_, attribute) in &step.attributes {
                if let Attribute::Graph(graph) = attribute {
                    uses.in_full_precision.extend(&graph.outputs);
                }
            }
        }
        uses
    }
}
