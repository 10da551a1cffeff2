//! Sorting, selecting and scanning, at lengths around each of their tiles, against the host.

use rushlight::prelude::*;
use rushlight::{Order, Variant, with_variants};

use crate::common::*;

/// Lengths near each of `edges`, drawn at random.
fn lengths(edges: &[usize], device: &Device) -> Result<Vec<usize>> {
    let offsets = Tensor::randint(0..600, [edges.len()], device)?.to_vec::<i32>()?;
    Ok(edges.iter().zip(offsets).map(|(edge, offset)| edge + offset as usize).collect())
}

/// Two rows: one with many ties, and one that uses every bit.
fn keys(len: usize, device: &Device) -> Result<Tensor> {
    Tensor::stack(&[Tensor::randint(-40..40, [len], device)?, Tensor::randint(i32::MIN..i32::MAX, [len], device)?], 0)
}

/// The first `count` positions of each row, in stable order.
fn leading(keys: &Tensor, count: usize, order: Order) -> Result<Vec<i32>> {
    let of_row = |row: &[i32]| {
        let mut places = Vec::from_iter(0..row.len() as i32);
        places.sort_by_key(|&place| if order == Order::Ascending { row[place as usize] } else { !row[place as usize] });
        places[..count].to_vec()
    };
    Ok(keys.to_vec::<i32>()?.chunks(keys.shape()[1]).flat_map(of_row).collect())
}

#[test]
fn long_rows_are_sorted_by_radix_and_keep_equal_keys_in_order() -> Result<()> {
    let device = device();
    for len in lengths(&[16_385, 20_000, 70_000], &device)?.into_iter().chain([18_432]) {
        let keys = keys(len, &device)?;
        for (variant, name) in [(Variant::ReduceTree, "radix_scatter"), (Variant::ReduceSerial, "radix_serial")] {
            let (got, profile) = device.profile(|| with_variants(&[variant], || keys.argsort(1)))?;
            assert!(profile.kernels().iter().any(|kernel| kernel.name == name));
            assert!(got.to_vec::<i32>()? == leading(&keys, len, Order::Ascending)?, "{len}");
        }
    }
    Ok(())
}

#[test]
fn top_k_selects_what_a_sort_would_put_first() -> Result<()> {
    let device = device();
    let cases = lengths(&[3, 257, 1000, 8000, 16_384, 50_000, 90_000], &device)?
        .into_iter()
        .zip([2, 5, 700, 2000, 900, 40, 2048]);
    for (len, k) in cases.chain([(8192, 3), (8193, 3), (300, 0)]) {
        let keys = keys(len, &device)?;
        for order in [Order::Ascending, Order::Descending] {
            let (_, got) = keys.t()?.topk_with(k, 0, order)?;
            assert!(got.t()?.to_vec::<i32>()? == leading(&keys, k, order)?, "{k} of {len}, {order:?}");
        }
    }
    let logits = Tensor::randn([1, 50_257], &device)?;
    let (_, stats) = counted(&device, || logits.topk(40, -1));
    assert!(stats.dispatches <= 5 && stats.bytes_written < 220_000, "{stats:?}");
    Ok(())
}

#[test]
fn every_variant_of_a_scan_gives_the_running_sums() -> Result<()> {
    let device = device();
    for len in lengths(&[1, 65, 512, 4000, 4097, 140_000], &device)?.into_iter().chain([512, 6144]) {
        let x = Tensor::randint(-9..9, [3, len], &device)?;
        let mut want = x.to_vec::<i32>()?;
        want.chunks_mut(len).for_each(|row| (1..len).for_each(|index| row[index] += row[index - 1]));
        for variant in [Variant::ReduceSerial, Variant::ReduceSubgroup] {
            let got =
                with_variants(&[variant], || compile(|| x.to_dtype(DType::F32)?.cumsum(1)?.to_dtype(DType::I32)))?;
            assert!(got.to_vec::<i32>()? == want, "{variant} at {len}");
        }
    }
    Ok(())
}
