//! In-place writes. Every one of them passes through `write`, in both modes.

use smallvec::smallvec;

use super::args::Operand;
use super::args::sealed::Input;
use super::{Tensor, conditional, op, replay, transaction};
use crate::dtype::Scalar;
use crate::error::{Error, Result, ensure};
use crate::graph::{self, Op};
use crate::layout::Layout;
use crate::site::Site;

impl Tensor {
    /// Writes `source` into this tensor, broadcast to its shape and converted to its dtype, and returns this tensor.
    ///
    /// A source that overlaps the target is read first.
    #[track_caller]
    pub fn copy_(&self, source: impl Operand) -> Result<Tensor> {
        op("copy_", || match source.input()? {
            Input::Scalar(value) => self.fill_(value),
            Input::Tensor(source) => {
                self.check_write(source.is_tracked())?;
                let source = source.to(self.device())?;
                let fits = source.layout().broadcast(self.shape()).is_some();
                ensure!(fits, "a source of shape {:?} can't be written to shape {:?}", source.shape(), self.shape());
                self.write(source.to_dtype(self.dtype())?.expand(self.shape())?.copy()?, false)
            }
        })
    }

    /// Sets every element to `value`, and returns this tensor.
    #[track_caller]
    pub fn fill_(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        op("fill_", || {
            self.check_write(false)?;
            // Elements that share memory all get the same value, so an expanded tensor can be filled.
            let repeated = self.layout().expanded_dims();
            let distinct = repeated.iter().try_fold(self.clone(), |target, &dim| target.narrow(dim as isize, 0, 1))?;
            distinct.write(distinct.full_like(value)?, false)?;
            Ok(self.clone())
        })
    }

    /// Sets every element to zero, and returns this tensor.
    #[track_caller]
    pub fn zero_(&self) -> Result<Tensor> {
        op("zero_", || self.fill_(0))
    }

    /// Tells that the application has written to this tensor's [shared buffer](crate::wgpu30::from_buffer).
    ///
    /// It counts as a write at this line: the version goes up, and a backward pass that needs the old value fails.
    #[track_caller]
    pub fn mark_changed(&self) -> Result<()> {
        op("mark_changed", || self.storage().mark_changed())
    }

    /// The in-place form of an op: writes what `compute` makes of this tensor's old value. That value is private, so an
    /// op that saves it never sees it change.
    pub(crate) fn update(&self, compute: impl FnOnce(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        self.check_write(false)?;
        let result = compute(&self.copy()?)?;
        self.check_write(result.is_tracked())?;
        let (shape, dtype) = (self.shape(), self.dtype());
        ensure!(
            result.shape() == shape,
            "the result has shape {:?}, and can't be written to shape {shape:?}",
            result.shape()
        );
        ensure!(
            result.dtype().category() <= dtype.category(),
            "the result is {}, and can't be written to {dtype}",
            result.dtype()
        );
        self.write(result.to_dtype(dtype)?, true)
    }

    /// Refuses a write that is wrong whatever the tape says.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.layout().overlaps() {
            return Err(Error::OverlappingWrite { site: Site::current(), shape: self.shape().to_vec() });
        }
        Ok(())
    }

    /// `source` is a new result with this tensor's shape and dtype. See `record_write` for `derived`.
    fn write(&self, source: Tensor, derived: bool) -> Result<Tensor> {
        self.check_writable()?;
        if !replay::takes_place_of_write(self.storage()) {
            replay::noting_write(self.storage(), || self.store(&conditional::effective(self, &source)?))?;
        }
        self.record_write(&source, derived);
        Ok(self.clone())
    }

    fn store(&self, source: &Tensor) -> Result<()> {
        let (device, region) = (self.device(), self.layout());
        let protection = transaction::protection(self, source)?;
        self.storage().write(|old| {
            let new = match &protection {
                _ if region.numel() == 0 => None,
                Some(protection) => protection.filter(self, old, source.value())?,
                None => Some(source.value()),
            };
            let Some(new) = new else { return Ok(old.clone()) };
            let written = if old.home().is_some() {
                device.write_at_home(old, region, new)?
            } else if region.is_whole(old.len()) {
                new
            } else {
                let read = graph::Operand::Read;
                let operands = smallvec![read(old.clone(), region.clone()), read(new, Layout::dense(&region.shape))];
                device.record(Op::Write, &[old.len()], old.dtype(), operands)?
            };
            protection.iter().for_each(|protection| protection.journal(self, old, &written));
            Ok(written)
        })
    }
}
