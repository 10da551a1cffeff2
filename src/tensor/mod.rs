//! The tensor handle: storage, views, writes, and moving data in and out.

pub(crate) mod args;
mod bytes;
mod conditional;
mod create;
mod display;
mod index;
mod map;
mod op;
mod random;
mod read;
mod reduced;
mod replay;
mod shadow;
mod storage;
mod transaction;
mod view;
mod write;

use std::panic::Location;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::conditional::{unless, writes_are_conditional};
pub use self::create::{Data, TensorOptions};
pub use self::index::{Ellipsis, Index, NewAxis};
pub(crate) use self::map::{Arg, map, promote};
pub(crate) use self::op::op;
pub(crate) use self::random::Draw;
pub(crate) use self::reduced::Reduced;
pub(crate) use self::replay::{Written, record_writes, replay_writes};
pub(crate) use self::shadow::{Shadowed, lock_to_change};
pub(crate) use self::storage::{Storage, Watch};
pub(crate) use self::transaction::{Fate, Transaction, all_or_nothing};
use crate::autograd::Lineage;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::executor::Device;
// The layers above need these too, for what they keep on the host and for what they read.
pub(crate) use crate::executor::{MadeIn, Reports, is_warming_up, warm_up_number};
pub(crate) use crate::graph::Primitive;
use crate::graph::{Op, Operand, Value};
use crate::layout::{Layout, resolve_dim};
use crate::site::in_op;

/// An array of up to eight dimensions on a [`Device`].
///
/// A tensor is a view of a storage. `Clone` copies the handle, as it does an `Arc`; [`copy`](Tensor::copy) copies the
/// data. Methods whose names end in `_` write in place, and every view of the storage sees the write.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let x = Tensor::new([[1.0, 2.0], [3.0, 4.0]], &device)?;
/// x.slice(s![.., 0])?.mul_(10.0)?;
/// assert_eq!(x.to_vec::<f32>()?, [10.0, 2.0, 30.0, 4.0]);
/// assert_eq!(x.version(), 1);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(Arc<Inner>);

struct Inner {
    storage: Arc<Storage>,
    layout: Layout,
    lineage: Mutex<Lineage>,
    made_in: MadeIn,
}

impl Tensor {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.0.layout.shape
    }

    /// The size of one dimension, which may count from the end.
    #[track_caller]
    pub fn size(&self, dim: isize) -> Result<usize> {
        in_op("size", Location::caller(), || Ok(self.shape()[self.resolve(dim)?]))
    }

    /// The shape as an array, to take it apart: `let [batch, width] = x.dims()?`.
    #[track_caller]
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        in_op("dims", Location::caller(), || {
            ensure!(
                self.ndim() == N,
                "a tensor of {N} dimensions is needed, and this one has shape {:?}",
                self.shape()
            );
            Ok(std::array::from_fn(|dim| self.shape()[dim]))
        })
    }

    /// The number of dimensions.
    pub fn ndim(&self) -> usize {
        self.0.layout.rank()
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.0.layout.numel()
    }

    /// How many elements of the storage lie between neighbours along each dimension.
    pub fn strides(&self) -> &[isize] {
        &self.0.layout.strides
    }

    /// Whether the elements are adjacent in the storage, in row-major order.
    pub fn is_contiguous(&self) -> bool {
        self.0.layout.is_contiguous()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.storage.dtype()
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        self.0.storage.device()
    }

    /// How many times its storage has been written, through any view.
    pub fn version(&self) -> u64 {
        self.0.storage.version()
    }

    /// Whether the two are views of one storage, so that a write to either may change the other.
    pub fn shares_storage(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.0.storage, &other.0.storage)
    }

    #[inline(always)]
    pub(crate) fn from_parts(storage: Arc<Storage>, layout: Layout, lineage: Lineage) -> Tensor {
        Tensor(Arc::new(Inner { storage, layout, lineage: Mutex::new(lineage), made_in: MadeIn::now() }))
    }

    /// A new base that holds all of `value`.
    pub(crate) fn from_value(device: &Device, value: Value, shape: &[usize]) -> Tensor {
        let is_oversized = value.len() as u64 * value.dtype().size() as u64 > device.max_tensor_bytes();
        let tensor = Tensor::from_parts(Storage::new(device, value), Layout::dense(shape), Lineage::WHOLE);
        if is_oversized {
            tensor.must_not_last();
        }
        tensor
    }

    /// The one tensor of a value that has a home.
    pub(crate) fn at_home(device: &Device, value: Value, shape: &[usize]) -> Tensor {
        Tensor::from_parts(Storage::holding(device, value), Layout::dense(shape), Lineage::WHOLE)
    }

    /// The unrecorded result of a primitive whose operands are this tensor and `others`.
    pub(crate) fn apply(&self, primitive: Op, others: &[&Tensor], shape: &[usize], dtype: DType) -> Result<Tensor> {
        others.iter().try_for_each(|other| self.check_same_device(other))?;
        let operands = [self].iter().chain(others).map(|tensor| tensor.operand()).collect();
        Ok(Tensor::from_value(self.device(), self.device().record(primitive, shape, dtype, operands)?, shape))
    }

    pub(crate) fn operand(&self) -> Operand {
        Operand::Read(self.value(), self.0.layout.clone())
    }

    /// The storage's present value.
    pub(crate) fn value(&self) -> Value {
        self.0.storage.value()
    }

    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.0.storage
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.0.layout
    }

    pub(crate) fn lineage(&self) -> MutexGuard<'_, Lineage> {
        self.0.lineage.lock()
    }

    /// The same for all clones of one handle, and different for any other tensor that is alive.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn resolve(&self, dim: isize) -> Result<usize> {
        resolve_dim(dim, self.shape())
    }

    pub(crate) fn check_same_device(&self, other: &Tensor) -> Result<()> {
        ensure!(
            self.device() == other.device(),
            "the tensors are on two devices, opened on {} and on {}: move one with to()",
            self.device().info().name,
            other.device().info().name
        );
        Ok(())
    }

    pub(crate) fn made_in(&self) -> MadeIn {
        self.0.made_in
    }

    pub(crate) fn check_float(&self) -> Result<()> {
        ensure!(self.dtype().is_float(), "a floating-point tensor is needed, and this one is {}", self.dtype());
        Ok(())
    }

    pub(crate) fn check_same_dtype(&self, other: &Tensor) -> Result<()> {
        ensure!(self.dtype() == other.dtype(), "the dtypes differ: {} and {}", self.dtype(), other.dtype());
        self.check_same_device(other)
    }
}
