//! Device memory, allocated and freed in stream order where the card can do that.

use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};

use super::backend_error;
use super::context::{Context, check};
use crate::error::Result;

pub(super) struct Allocation {
    pub address: u64,
    pub bytes: u64,
    context: Arc<Context>,
}

impl Allocation {
    /// `None` if there is no room.
    pub fn new(context: &Arc<Context>, bytes: u64) -> Result<Option<Allocation>> {
        let _current = context.enter()?;
        let mut address = 0;
        // SAFETY: the driver writes one address.
        let mut allocate = || unsafe {
            if context.has_pools {
                sys::cuMemAllocAsync(&mut address, bytes as usize, context.stream())
            } else {
                sys::cuMemAlloc_v2(&mut address, bytes as usize)
            }
        };
        let mut result = allocate();
        if result == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            // What was freed comes back to the card only once the stream has got there.
            check(context.finish(), "cuStreamSynchronize")?;
            result = allocate();
        }
        if result == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Ok(None);
        }
        check(result, "cuMemAlloc")?;
        Ok(Some(Allocation { address, bytes, context: context.clone() }))
    }

    /// The address of a range of bytes. Nothing else stands between a wrong range and other tensors.
    pub fn range(&self, range: Range<u64>) -> Result<u64> {
        if range.start > range.end || range.end > self.bytes {
            return Err(backend_error(format!("bytes {range:?} are outside a buffer of {}", self.bytes)));
        }
        Ok(self.address + range.start)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: all commands that use the memory are on the stream, and it is freed after them.
        self.context.clean_up(|| unsafe {
            if self.context.has_pools {
                sys::cuMemFreeAsync(self.address, self.context.stream())
            } else {
                self.context.finish();
                sys::cuMemFree_v2(self.address)
            }
        });
    }
}
