use super::{assert_same_losses, fixture};
use crate::common::device;
use rushlight::prelude::*;

const RESOLUTIONS: [f64; 3] = [4.0, 16.0, 64.0];
const PRIMES: [i64; 3] = [1, 2_654_435_761, 805_459_861];
const CORNERS: [[i64; 3]; 8] = [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1], [1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]];
/// A prime, so that every bit of the hash counts, where a power of two would take only the lowest.
const SLOTS: usize = 251;

struct HashField {
    tables: Vec<Embedding>,
    mlp: Sequential,
}
module!(HashField { tables, mlp });

impl HashField {
    fn new(device: &Device) -> Result<HashField> {
        Ok(HashField {
            tables: RESOLUTIONS.iter().map(|_| Embedding::new(SLOTS, 2, device)).collect::<Result<_>>()?,
            mlp: Sequential::new().push(Linear::new(6, 16, device)?).push(Relu).push(Linear::new(16, 1, device)?),
        })
    }
}

fn hash(vertices: &Tensor) -> Result<Tensor> {
    let term = |axis: usize| vertices.select(-1, axis as isize)? * PRIMES[axis];
    term(0)?.bitwise_xor(&term(1)?)?.bitwise_xor(&term(2)?)?.remainder(SLOTS as i64)
}

impl Layer for HashField {
    fn forward(&self, points: &Tensor) -> Result<Tensor> {
        let corners = Tensor::new(CORNERS, points.device())?;
        let features = self.tables.iter().zip(RESOLUTIONS).map(|(table, resolution)| {
            let scaled = (points.unsqueeze(1)? * resolution)?;
            let cell = scaled.floor()?;
            let slots = hash(&(cell.to_dtype(DType::I64)? + &corners)?)?;
            let offset = (&scaled - &cell)?;
            let weights = corners.eq(1)?.choose(&offset, &(1.0 - &offset)?)?.prod(keepdim(-1))?;
            (table.forward(&slots)? * weights)?.sum(1)
        });
        self.mlp.forward(&Tensor::cat(features, 1)?)
    }
}

#[test]
fn a_hash_grid_learns_a_distance_field_as_in_pytorch() -> Result<()> {
    let (device, recorded) = (device(), fixture("field")?);
    let (points, distances) = (recorded.get("points", &device)?, recorded.get("distances", &device)?);
    for compiled in [false, true] {
        let model = build_and_load(&recorded.part("model"), || HashField::new(&device))?;
        let optimizer = Adam::builder().betas(0.9, 0.99).eps(1e-15).build(model.parameters(), 0.01)?;
        let loss = || model.forward(&points)?.mse_loss(&distances);
        assert_same_losses(&recorded, &device, compiled, optimizer, loss)?;
    }
    Ok(())
}
