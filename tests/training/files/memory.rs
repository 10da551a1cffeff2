//! How much of the host's memory a load and a save take.

use rushlight::prelude::*;

use super::folder;
use crate::common::counted;
use crate::common::heap::{Counting, Heap};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What `work` returns, and the most MiB that it holds.
pub fn peak<T>(work: impl FnOnce() -> T) -> (T, isize) {
    let before = Heap::reset_peak();
    (work(), (Heap::now().peak - before.live) >> 20)
}

#[test]
fn a_table_larger_than_a_binding_is_saved_and_loaded_in_pieces_and_used() -> Result<()> {
    let (device, path) = (Device::builder().default_limits(true).build()?, folder("large").join("table"));
    let (rows, width) = (35_000, 1000);
    let table = |offset| {
        Tensor::arange(offset..offset + rows, (&device, DType::F32))?.unsqueeze(1)?.expand([rows, width])?.copy()
    };
    let mut model = Embedding::new(1, 1, &device)?;
    model.weight = table(0)?;
    let (saved, saving) = peak(|| model.state_dict()?.save(&path));
    saved?;

    model.weight = table(1)?;
    let ((loaded, loading), stats) = counted(&device, || Ok(peak(|| model.load_state_dict(&StateDict::open(&path)?))));
    loaded.and_then(|()| Ok(std::fs::remove_file(path)?))?;
    assert!(saving <= 17 && loading <= 5 && stats.dispatches == 0, "{saving} and {loading} MiB of 133, {stats:?}");

    // Row 33,554 lies in both windows.
    let ids = [0, 33_553, 33_554, 33_555, 34_999];
    let means =
        model.forward(&Tensor::new(ids, &device)?)?.sub(Tensor::new(ids, &device)?.unsqueeze(1))?.abs()?.sum(1)?;
    assert_eq!(means.to_vec::<f32>()?, [0.0; 5]);
    Ok(())
}
