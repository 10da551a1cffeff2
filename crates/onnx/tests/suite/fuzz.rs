//! Damages the recorded models at random. Loading and running them may fail, and must not panic.
//! `ONNX_FUZZ_ROUNDS` sets how often each is damaged.

use std::panic::{AssertUnwindSafe, catch_unwind};

use prost::Message;
use rushlight::prelude::*;
use rushlight_onnx::Model;

use crate::build::decode;
use crate::proto::{AttributeProto, ModelProto};
use crate::{case_names, inputs, model_path};

const EDGES: [i64; 12] = [0, 1, -1, 2, 3, -2, 9, 1 << 31, (1 << 31) - 1, -(1 << 31), i64::MAX, i64::MIN];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ mixed >> 31) % bound as u64) as usize
    }

    fn pick<'a, T>(&mut self, items: &'a mut [T]) -> Option<&'a mut T> {
        let place = self.below(items.len().max(1));
        items.get_mut(place)
    }

    fn edge(&mut self) -> i64 {
        EDGES[self.below(EDGES.len())]
    }
}

fn damage_bytes(mut bytes: Vec<u8>, random: &mut Random) -> Vec<u8> {
    let place = random.below(bytes.len());
    match random.below(3) {
        0 => bytes[place] = random.below(256) as u8,
        1 => bytes[place] ^= 1 << random.below(8),
        _ => _ = bytes.remove(place),
    }
    bytes
}

fn damage_attribute(attribute: &mut AttributeProto, random: &mut Random) {
    attribute.i = attribute.i.map(|_| random.edge());
    attribute.f = attribute.f.map(|_| [0.0, -1.0, f32::NAN, f32::INFINITY][random.below(4)]);
    match random.below(4) {
        0 => _ = attribute.ints.pop(),
        1 => attribute.ints.push(random.edge()),
        _ => random.pick(&mut attribute.ints).into_iter().for_each(|int| *int = random.edge()),
    }
}

fn damage_tensor(model: &mut ModelProto, random: &mut Random) -> Option<()> {
    let mut tensors = model.tensors();
    let fields = &mut random.pick(&mut tensors)?.fields;
    let bytes = fields.raw_data.as_mut()?;
    match random.below(5) {
        0 => fields.dims = vec![fields.dims.iter().product()],
        1 => fields.dims.reverse(),
        2 => {
            *random.pick(&mut fields.dims)? = 0;
            bytes.clear();
        }
        _ if fields.data_type == 7 => *random.pick(bytes.as_chunks_mut().0)? = random.edge().to_le_bytes(),
        _ => *random.pick(bytes.as_chunks_mut().0)? = [0.0, -1.0, 1e30, f32::NAN][random.below(4)].to_le_bytes(),
    }
    Some(())
}

fn damage(model: &mut ModelProto, random: &mut Random) -> Option<()> {
    if random.below(3) == 0 {
        return damage_tensor(model, random);
    }
    let mut nodes: Vec<_> = model.graph.as_mut()?.node.iter_mut().filter(|node| node.op_type != "Constant").collect();
    let node = random.pick(&mut nodes)?;
    match random.below(8) {
        0 => _ = node.input.pop(),
        1 => node.input.reverse(),
        2 => *random.pick(&mut node.input)? = random.pick(&mut node.input)?.clone(),
        3 => _ = node.attribute.pop(),
        _ => damage_attribute(random.pick(&mut node.attribute)?, random),
    }
    Some(())
}

#[test]
fn damaged_models_give_errors_and_never_panic() -> Result<()> {
    let (device, mut panics, mut outcomes) = (Device::builder().autotune(false).build()?, Vec::new(), [0; 3]);
    device.set_memory_limit(32 << 20);
    let rounds = std::env::var("ONNX_FUZZ_ROUNDS").map_or(4, |rounds| rounds.parse().unwrap());
    for (number, case) in (0..).zip(case_names()) {
        let bytes = std::fs::read(model_path(&case))?;
        let inputs = inputs(&case, &Model::from_bytes(&bytes, &device)?);
        for round in 0..rounds {
            let (mut random, mut model) = (Random(number << 32 | round), decode(&bytes));
            (0..=round % 3).for_each(|_| _ = damage(&mut model, &mut random));
            let damaged = if round % 4 == 0 { damage_bytes(bytes.clone(), &mut random) } else { model.encode_to_vec() };
            // Errors come from the calls, so the work is recorded and then dropped. A damaged loop may rightly never end.
            let attempt = || match Model::from_bytes(&damaged, &device) {
                Ok(_) if case == "Loop" => 1,
                Ok(model) => compile(|| model.run(inputs.clone()).map(drop)).map_or(1, |()| 2),
                Err(_) => 0,
            };
            match catch_unwind(AssertUnwindSafe(attempt)) {
                Ok(outcome) => outcomes[outcome] += 1,
                Err(_) => panics.push(format!("{case}, round {round}")),
            }
        }
    }
    assert!(panics.is_empty(), "{panics:#?}");
    assert!(outcomes.iter().all(|&count| count > 100), "of those refused, failed and run, there were {outcomes:?}");
    Ok(())
}
