//! Prints tensors the way PyTorch does.

use std::fmt;

use super::{Tensor, op};
use crate::autograd::no_grad;
use crate::dtype::DType;
use crate::error::Result;

/// A tensor with more elements shows only this many at each end of each dimension.
const WHOLE: usize = 1000;
const EDGE: usize = 3;
const LINE: usize = 80;
const PREFIX: &str = "tensor(";

/// Reads the tensor, and prints it. A precision, as in `{:.2}`, sets the digits after the point.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, cells) = match op("Display", || no_grad(|| self.cells(f.precision().unwrap_or(4)))) {
            Ok(read) => read,
            Err(error) => return write!(f, "{PREFIX}<unreadable: {error}>)"),
        };
        f.write_str(PREFIX)?;
        if cells.is_empty() {
            f.write_str("[]")?;
            if self.ndim() > 1 {
                write!(f, ", shape={:?}", self.shape())?;
            }
        } else {
            let width = cells.iter().map(String::len).max().unwrap_or(0);
            write_block(f, &cells, &shown, self.shape(), PREFIX.len(), width)?;
        }
        if !matches!(self.dtype(), DType::F32 | DType::I32 | DType::I64 | DType::Bool) {
            write!(f, ", dtype={}", self.dtype())?;
        }
        f.write_str(if self.requires_grad() { ", requires_grad=true)" } else { ")" })
    }
}

/// Prints the dtype and shape, without waiting for the device.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Tensor({} {:?}{})",
            self.dtype(),
            self.shape(),
            if self.requires_grad() { ", requires_grad" } else { "" }
        )
    }
}

impl Tensor {
    /// The shape of the part that is shown, and the text of each of its elements.
    fn cells(&self, precision: usize) -> Result<(Vec<usize>, Vec<String>)> {
        let mut part = self.clone();
        for (dim, &size) in (0..).zip(self.shape()).filter(|&(_, &size)| self.numel() > WHOLE && size > 2 * EDGE) {
            part = Tensor::cat([part.narrow(dim, 0, EDGE)?, part.narrow(dim, size - EDGE, EDGE)?], dim)?;
        }
        let cells = match self.dtype() {
            DType::Bool => part.peek::<bool>()?.iter().map(bool::to_string).collect(),
            dtype if dtype.is_float() => format_floats(&part.peek()?, precision),
            _ => part.peek::<i64>()?.iter().map(i64::to_string).collect(),
        };
        Ok((part.shape().to_vec(), cells))
    }
}

/// Uses one notation for all: whole numbers, fixed point, or scientific if their sizes differ too much for that.
fn format_floats(values: &[f32], precision: usize) -> Vec<String> {
    let sizes = || values.iter().map(|value| value.abs()).filter(|size| size.is_finite() && *size != 0.0);
    let (least, most) = (sizes().fold(f32::MAX, f32::min), sizes().fold(0.0, f32::max));
    let scientific = most / least > 1000.0 || most > 1e8 || least < 1e-4;
    let whole = sizes().all(|size| size.fract() == 0.0);
    let text = |value: &f32| match value {
        _ if !value.is_finite() => value.to_string().to_lowercase(),
        _ if scientific => {
            let text = format!("{value:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
        _ if whole => format!("{value:.0}."),
        _ => format!("{value:.precision$}"),
    };
    values.iter().map(text).collect()
}

fn write_block(
    f: &mut fmt::Formatter<'_>,
    cells: &[String],
    shown: &[usize],
    shape: &[usize],
    indent: usize,
    width: usize,
) -> fmt::Result {
    let Some((&count, inner)) = shown.split_first() else { return write!(f, "{:>width$}", cells[0]) };
    let mut items: Vec<Option<&[String]>> = cells.chunks(cells.len() / count).map(Some).collect();
    if count < shape[0] {
        items.insert(EDGE, None);
    }
    let per_line = if inner.is_empty() { (LINE.saturating_sub(indent) / (width + 2)).max(1) } else { 1 };
    f.write_str("[")?;
    for (index, item) in items.into_iter().enumerate() {
        match index {
            0 => {}
            _ if index % per_line != 0 => f.write_str(", ")?,
            _ => write!(f, ",{}{:indent$} ", "\n".repeat(inner.len().max(1)), "")?,
        }
        match item {
            Some(cells) => write_block(f, cells, inner, &shape[1..], indent + 1, width)?,
            None => f.write_str(if inner.is_empty() { " ..." } else { "..." })?,
        }
    }
    f.write_str("]")
}
