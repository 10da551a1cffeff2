//! A tensor of 600 MiB, which is five bindings on most adapters.

use super::*;

const ROWS: usize = 153_600;
const COLUMNS: usize = 1024;

fn element(row: usize, column: usize) -> f32 {
    (row % 251 + column % 3) as f32
}

#[test]
fn ops_on_600_mib_are_right_or_refused_at_the_call() -> Result<()> {
    let device = device();
    let rows = Tensor::arange(0..ROWS, &device)?.remainder(251)?.to_dtype(DType::F32)?.unsqueeze(1)?;
    let x = (&rows + Tensor::arange(0..COLUMNS, &device)?.remainder(3)?.to_dtype(DType::F32))?;
    let per_row = |value: fn(usize) -> f32| Vec::from_iter((0..ROWS).map(value));
    let row_sums = per_row(|row| 1024.0 * (row % 251) as f32 + 1023.0);

    assert!(floats(&x.sum(1)?) == row_sums);
    assert_eq!(floats(&x.amax(0)?), Vec::from_iter((0..COLUMNS).map(|column| element(250, column))));
    assert!(floats(&x.matmul(&Tensor::ones([COLUMNS], &device)?)?) == row_sums);
    let picked = [ROWS - 1, 0, 32_767, 32_768, 131_072];
    let want = picked.iter().flat_map(|&row| (0..COLUMNS).map(move |column| element(row, column)));
    assert!(floats(&x.index_select(0, &Tensor::new(picked, &device)?)?).into_iter().eq(want));

    // The copy is made when one of the two is written.
    let copy = x.copy()?;
    copy.slice(s![.., 5])?.mul_(-1)?;
    assert!(floats(&(&x - &copy)?.sum(1)?) == per_row(|row| 2.0 * element(row, 5)));
    let all = copy.to_vec::<f32>()?;
    drop(copy);
    let is_right = |row: usize| [0, 1023].iter().all(|&column| all[row * COLUMNS + column] == element(row, column));
    assert!(all.len() == ROWS * COLUMNS && (0..ROWS).all(is_right));
    assert!(
        floats(&Tensor::from_slice(&all, [ROWS, COLUMNS], &device)?.select(1, 5)?) == per_row(|row| -element(row, 5))
    );

    let modest = Device::builder().default_limits(true).build()?;
    let message = refusal(Tensor::zeros([ROWS, COLUMNS], &modest));
    assert!(message.contains("takes 629145600 bytes") && message.contains("at most 268435456"), "{message}");
    Ok(())
}

#[test]
fn the_largest_tensor_is_read_together_with_a_check() -> Result<()> {
    let device = Device::builder().default_limits(true).build()?;
    let (one, len) = (Tensor::new([7.0, 8.0], &device)?.index_select(0, &Tensor::new([1], &device)?)?, 1 << 26);
    assert_eq!(device.max_tensor_bytes(), 4 * len as u64);
    let all = one.expand([len])?.copy()?.to_vec::<f32>()?;
    assert_eq!((all.len(), all[0], all[len - 1]), (len, 8.0, 8.0));
    Ok(())
}
