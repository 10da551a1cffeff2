//! How much of the host's memory a load and a save take.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rushlight::prelude::*;

use crate::common::counted;
use crate::folder;

thread_local! {
    /// The bytes that this thread has allocated and not freed, and the most that this has been.
    static BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (now, most) = BYTES.get();
    BYTES.set((now + change, most.max(now + change)));
}

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What `work` returns, and the most MiB that it holds.
pub fn peak<T>(work: impl FnOnce() -> T) -> (T, isize) {
    BYTES.set((0, 0));
    (work(), BYTES.get().1 >> 20)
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
