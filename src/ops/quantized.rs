//! Quantized weights, which products and lookups read as they are.

use crate::autograd::{no_grad, unrecorded};
use crate::blocks::BlockType;
use crate::dtype::DType;
use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::graph::{Contract, Dequantize, Form, Op, Size};
use crate::layout::{check_shape, numel};
use crate::tensor::args::keepdim;
use crate::tensor::{Tensor, op};

/// Up to this many rows, a product's time is that of reading the matrix, and half precision would gain nothing.
const MOST_ROWS_IN_FULL_PRECISION: usize = 4;

/// A matrix of weights in a few bits each. It can't be trained, and gradients pass through its products to their inputs.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let weight = Quantized::new(&Tensor::randn([10, 64], &device)?, BlockType::Q4_0)?;
/// assert_eq!(weight.bytes(), 10 * 2 * 18);
/// assert_eq!(weight.linear(&Tensor::randn([3, 64], &device)?)?.shape(), [3, 10]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantized {
    block: BlockType,
    shape: [usize; 2],
    /// The bytes of each row's codes, and then of the rest of its blocks, if they have any. Floats stay `F32`.
    pub(crate) parts: Vec<Tensor>,
}

/// The blocks in a row.
fn blocks(shape: [usize; 2], block: BlockType) -> Result<usize> {
    check_shape(&shape)?;
    ensure!(
        numel(&shape) > 0 && shape[1].is_multiple_of(block.weights()),
        "the rows of shape {shape:?} are not whole blocks of {block}, which has {} weights",
        block.weights()
    );
    Ok(shape[1] / block.weights())
}

impl Quantized {
    /// Rounds a matrix of floats to the nearest levels of `Q8_0` or `Q4_0`, as llama.cpp does.
    #[track_caller]
    pub fn new(weight: &Tensor, block: BlockType) -> Result<Quantized> {
        op("Quantized::new", || {
            weight.check_float()?;
            let shape @ [rows, _] = weight.dims()?;
            let weights =
                weight.detach().to_dtype(DType::F32)?.reshape([rows, blocks(shape, block)?, block.weights()])?;
            let (least, most) = (weights.amin(keepdim(2))?, weights.amax(keepdim(2))?);
            let extreme = least.neg()?.gt(&most)?.choose(&least, &most)?;
            let levels = |scale: &Tensor| &weights * scale.eq(0.0)?.choose(0.0, scale.reciprocal());
            let (scale, codes) = match block {
                BlockType::Q8_0 => {
                    let scale = (extreme.abs()? / 127.0)?;
                    let codes = levels(&scale)?.round()?.to_dtype(DType::I32)?;
                    (scale, codes)
                }
                // The extreme weight takes the level that has no opposite.
                BlockType::Q4_0 => {
                    let scale = (extreme / -8.0)?;
                    let nibbles = (levels(&scale)? + 8.5)?.to_dtype(DType::I32)?.clamp(0, 15)?;
                    (scale, (nibbles.narrow(2, 0, 16)? + nibbles.narrow(2, 16, 16)? * 16)?)
                }
                _ => {
                    return Err(invalid!(
                        "weights can be quantized to Q8_0 or Q4_0, and {block} only comes from a file"
                    ));
                }
            };
            let scale = scale.to_dtype(DType::F16)?.reshape([rows, shape[1] / block.weights()])?;
            let parts = vec![codes.to_dtype(DType::U8)?.flatten(1, 2)?, scale.bitcast(DType::U8)?];
            Ok(Quantized { block, shape, parts })
        })
    }

    /// A matrix of `[rows, columns]` from its blocks, row after row, as a GGUF file has them.
    #[track_caller]
    pub fn from_bytes(bytes: &[u8], shape: [usize; 2], block: BlockType, device: &Device) -> Result<Quantized> {
        op("Quantized::from_bytes", || {
            let (layout, count) = (block.layout(), blocks(shape, block)?);
            let needed = shape[0] * count * block.bytes();
            ensure!(
                bytes.len() == needed,
                "shape {shape:?} takes {needed} bytes of {block}, and {} were given",
                bytes.len()
            );
            let part = |start: usize, size: usize, dtype: DType| {
                let mut blocks = bytes.chunks_exact(block.bytes()).map(|block| &block[start..][..size]);
                // A piece may end within a block.
                let mut left: &[u8] = &[];
                Tensor::from_pieces(device, &[shape[0], count * size / dtype.size()], dtype, |mut piece| {
                    while !piece.is_empty() {
                        left = if left.is_empty() { blocks.next().unwrap_or(&[0]) } else { left };
                        let (filled, rest) = piece.split_at_mut(left.len().min(piece.len()));
                        filled.copy_from_slice(&left[..filled.len()]);
                        (left, piece) = (&left[filled.len()..], rest);
                    }
                    Ok(())
                })
            };
            let [codes_at, rest_at] = if layout.rest_is_last { [0, layout.code_bytes] } else { [layout.rest_bytes, 0] };
            let rest_dtype =
                if matches!(block, BlockType::Affine4 | BlockType::Affine8) { DType::F32 } else { DType::U8 };
            let mut parts = vec![part(codes_at, layout.code_bytes, DType::U8)?];
            parts.extend((layout.rest_bytes > 0).then(|| part(rest_at, layout.rest_bytes, rest_dtype)).transpose()?);
            Ok(Quantized { block, shape, parts })
        })
    }

    /// A matrix whose weights are `(level - zero point) * scale`, around levels that are on the device already.
    ///
    /// `levels` is `U8`, with a row for each of the matrix's. With 4 `bits`, the first of two neighbours is in a byte's low half.
    /// `scales` is `[rows, groups]`, where a group is a multiple of 32 neighbours, and `zero_points` broadcasts to that.
    #[track_caller]
    pub fn from_levels(levels: &Tensor, bits: usize, scales: &Tensor, zero_points: &Tensor) -> Result<Quantized> {
        op("Quantized::from_levels", || {
            ensure!(bits == 4 || bits == 8, "levels have 4 or 8 bits, not {bits}");
            ensure!(levels.dtype() == DType::U8, "the levels must be u8, not {}", levels.dtype());
            levels.check_same_device(scales)?;
            let (block, [rows, bytes]) =
                (if bits == 4 { BlockType::Affine4 } else { BlockType::Affine8 }, levels.dims()?);
            let (shape, [scaled_rows, groups]) = ([rows, bytes * (8 / bits)], scales.dims()?);
            let count = blocks(shape, block)?;
            ensure!(
                scaled_rows == rows && count.is_multiple_of(groups),
                "scales of shape {:?} don't fit groups of a multiple of 32 in shape {shape:?}",
                scales.shape()
            );
            let rest = no_grad(|| {
                let scales = scales.to_dtype(DType::F32)?;
                let offsets = (scales.neg()? * zero_points.expand([rows, groups]))?;
                let for_blocks =
                    |each: Tensor| each.reshape([rows, groups, 1, 1])?.expand([rows, groups, count / groups, 1]);
                Tensor::iota(levels.device(), 2)?.eq(0)?.choose(for_blocks(scales), for_blocks(offsets))?.flatten(1, 3)
            })?;
            Ok(Quantized { block, shape, parts: vec![levels.cast(DType::U8)?, rest] })
        })
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// How it is stored.
    pub fn block_type(&self) -> BlockType {
        self.block
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        numel(&self.shape) / self.block.weights() * self.block.bytes()
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        self.parts[0].device()
    }

    /// `input @ self.T`, in the input's dtype. Under `autocast`, an input of many rows is rounded to half precision on its way
    /// to the matrix units, and the result is not.
    #[track_caller]
    pub fn linear(&self, input: &Tensor) -> Result<Tensor> {
        op("Quantized::linear", || {
            input.check_float()?;
            let fits = input.shape().last() == Some(&self.shape[1]);
            ensure!(fits, "an input of shape {:?} doesn't fit a weight of shape {:?}", input.shape(), self.shape);
            self.multiply(input, true)
        })
    }

    fn multiply(&self, input: &Tensor, transposed: bool) -> Result<Tensor> {
        let [columns, depth] = if transposed { self.shape } else { [self.shape[1], self.shape[0]] };
        let (rows, shape) = (input.numel() / depth, [&input.shape()[..input.ndim() - 1], &[columns]].concat());
        check_shape(&shape)?;
        let result = unrecorded(|| {
            let x = if rows > MOST_ROWS_IN_FULL_PRECISION { input.lowered()? } else { input.clone() };
            let product =
                Op::Contract(Contract { form: Form::Quantized { block: self.block, transposed }, parts: Size::ONE });
            let parts: Vec<&Tensor> = self.parts.iter().collect();
            x.reshape([rows, depth])?.apply(product, &parts, &[rows, columns], input.dtype())?.into_shape(&shape)
        })?;
        if input.is_tracked() {
            // The rule keeps today's values, which a later load doesn't change.
            let kept = self.with_parts(|part| part.cast(part.dtype()))?;
            result.gradient_for(input, [], move |grad, []| kept.multiply(grad, !transposed));
        }
        Ok(result)
    }

    /// The row for each of `ids`, as `f32`. An id out of range is reported by the next read.
    #[track_caller]
    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        op("Quantized::embedding", || self.rows(&ids.checked_below(self.shape[0])?))
    }

    /// All of it as `f32`.
    #[track_caller]
    pub fn dequantize(&self) -> Result<Tensor> {
        op("Quantized::dequantize", || self.rows(&Tensor::iota(self.device(), self.shape[0])?))
    }

    fn rows(&self, ids: &Tensor) -> Result<Tensor> {
        let (shape, parts) = ([ids.shape(), &[self.shape[1]]].concat(), Vec::from_iter(&self.parts));
        check_shape(&shape)?;
        let rows = [ids.numel(), self.shape[1]];
        ids.reshape([ids.numel()])?
            .apply(Op::Dequantize(Dequantize(self.block)), &parts, &rows, DType::F32)?
            .into_shape(&shape)
    }

    pub(crate) fn with_parts(&self, change: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Quantized> {
        Ok(Quantized { parts: self.parts.iter().map(change).collect::<Result<_>>()?, ..*self })
    }
}
