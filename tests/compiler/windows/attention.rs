use rushlight::prelude::*;
use rushlight::{AttentionOptions, Variant};

use super::{Array, Case, for_each_case};

#[test]
fn attention_at_any_geometry() -> Result<()> {
    for_each_case(5, |random, device| {
        let ([queries, keys], [width, value_width]) = (random.pair(1..=70), random.pair(1..=12));
        let ([shared_heads, sharers], causal, is_masked) = (random.pair(1..=2), random.flag(), random.flag());
        let (heads, mask) = (shared_heads * sharers, random.array(&[queries, keys]));
        let sees = |query: usize, key: usize| (!causal || key <= query) && (!is_masked || mask.at([query, key]) > 0.0);
        let mut options = AttentionOptions::new().causal(causal).grouped(sharers > 1);
        if is_masked {
            options = options.mask(&mask.tensor(device)?.gt(0.0)?);
        }
        let mix = |x: &[Array], [_, head, query, column]: [usize; 4]| {
            let score = |key| {
                (0..width).map(|i| x[0].at([0, head, query, i]) * x[1].at([0, head / sharers, key, i])).sum::<f64>()
            };
            let (mut mixed, mut total) = (0.0, 0.0);
            for key in (0..keys).filter(|&key| sees(query, key)) {
                let weight = (score(key) / (width as f64).sqrt()).exp();
                (mixed, total) = (mixed + weight * x[2].at([0, head / sharers, key, column]), total + weight);
            }
            if total > 0.0 { mixed / total } else { 0.0 }
        };
        let shapes = [[1, heads, queries, width], [1, shared_heads, keys, width], [1, shared_heads, keys, value_width]];
        let case = Case {
            name: format!("attention, causal: {causal}, masked: {is_masked}"),
            inputs: shapes.iter().map(|shape| random.array(shape)).collect(),
            op: &|x| x[0].scaled_dot_product_attention_with(&x[1], &x[2], options.clone()),
            reference: &|x| Some(Array::from_fn([1, heads, queries, value_width], |place| mix(x, place))),
        };
        case.check(Variant::ATTENTION, random, device)
    })
}
