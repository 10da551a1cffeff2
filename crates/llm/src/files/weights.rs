//! Brings tensors to the device, by Hugging Face's names, whichever kind of file has them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rushlight::io::StateDict;
use rushlight::{BlockType, DType, Device, Quantized, Result, Tensor};

use super::fault;
use super::gguf::{Gguf, Kind, ROTARY_FACTORS, own_name};
use crate::network::{Matrix, Piece};

pub(crate) struct Weights {
    source: Source,
    path: PathBuf,
    /// The file's names of the tensors that nothing has asked for.
    unused: BTreeSet<String>,
}

enum Source {
    Dict(StateDict),
    /// llama.cpp's Llama has the two halves of each head of queries and keys interleaved. This is the width of such a head.
    Gguf(Gguf, Option<usize>),
}

/// How matrices are to be held.
#[derive(Clone, Copy)]
pub(crate) struct Form<'a> {
    pub device: &'a Device,
    pub dtype: DType,
    /// What plain ones are quantized to.
    pub block: Option<BlockType>,
}

impl Weights {
    pub(super) fn of_dict(dict: StateDict, path: &Path) -> Weights {
        let unused = dict
            .names()
            .filter(|name| !name.ends_with("inv_freq") && *name != "lm_head.weight")
            .map(String::from)
            .collect();
        Weights { source: Source::Dict(dict), path: path.to_owned(), unused }
    }

    pub(super) fn of_gguf(file: Gguf, interleaved_width: Option<usize>) -> Weights {
        let (path, unused) =
            (file.path.clone(), file.tensors.keys().filter(|name| *name != ROTARY_FACTORS).cloned().collect());
        Weights { source: Source::Gguf(file, interleaved_width), path, unused }
    }

    fn own_name(&self, name: &str) -> String {
        if matches!(self.source, Source::Gguf(..)) { own_name(name) } else { name.to_owned() }
    }

    fn shape(&self, name: &str) -> Option<&[usize]> {
        match &self.source {
            Source::Dict(dict) => dict.shape(name),
            Source::Gguf(file, _) => file.tensors.get(&own_name(name)).map(|entry| &entry.shape[..]),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.shape(name).is_some()
    }

    /// Checks that a tensor is there with that shape, and tells how it is stored.
    fn claim(&mut self, name: &str, shape: &[usize], device: &Device) -> Result<Kind> {
        let own = self.own_name(name);
        match self.shape(name) {
            Some(found) if found == shape => self.unused.remove(&own),
            Some(found) => {
                return Err(fault(
                    &self.path,
                    format_args!("the tensor {own:?} has shape {found:?}, and the model's sizes make it {shape:?}"),
                ));
            }
            None => return Err(fault(&self.path, format_args!("it has no tensor {own:?}"))),
        };
        let kind = match &self.source {
            Source::Dict(dict) => Kind::Plain(dict.get_rows(name, 0..0, device)?.dtype()),
            Source::Gguf(file, _) => file.tensors[&own].kind,
        };
        match kind {
            Kind::Plain(dtype) if !dtype.is_float() => {
                Err(fault(&self.path, format_args!("the tensor {own:?} is {dtype}, not floats")))
            }
            kind => Ok(kind),
        }
    }

    /// The dtype of a matrix, unless it is quantized.
    pub fn dtype(&mut self, name: &str, shape: [usize; 2], device: &Device) -> Result<Option<DType>> {
        Ok(if let Kind::Plain(dtype) = self.claim(name, &shape, device)? { Some(dtype) } else { None })
    }

    /// A tensor that we would leave out must belong to something that we don't compute.
    pub fn check_all_used(&self) -> Result<()> {
        match self.unused.first() {
            Some(name) => Err(fault(
                &self.path,
                format_args!("it has the tensor {name:?}, which is no part of the model that its sizes describe"),
            )),
            None => Ok(()),
        }
    }

    pub fn vector(&mut self, name: &str, len: usize, device: &Device) -> Result<Tensor> {
        let kind = self.claim(name, &[len], device)?;
        match (&self.source, kind) {
            (Source::Dict(dict), _) => dict.get(name, (device, DType::F32)),
            (Source::Gguf(..), Kind::Plain(dtype)) => {
                Tensor::from_bytes(&self.gguf_rows(name, 0..len, dtype.size())?, [len], (device, dtype))?
                    .to_dtype(DType::F32)
            }
            (Source::Gguf(..), Kind::Blocks(_)) => {
                Err(fault(&self.path, format_args!("the vector {:?} is quantized", own_name(name))))
            }
        }
    }

    /// The bytes of some rows, with heads as Hugging Face has them. An adapter then fits whichever file is its base.
    fn gguf_rows(&self, name: &str, rows: Range<usize>, row_bytes: usize) -> Result<Vec<u8>> {
        let Source::Gguf(file, interleaved_width) = &self.source else { return Ok(Vec::new()) };
        let entry = &file.tensors[&own_name(name)];
        let Some(width) = interleaved_width.filter(|_| name.contains("q_proj") || name.contains("k_proj")) else {
            return file.read(entry, rows.start * row_bytes, rows.len() * row_bytes);
        };
        let (all, mut bytes) =
            (file.read(entry, 0, entry.shape[0] * row_bytes)?, Vec::with_capacity(rows.len() * row_bytes));
        for row in rows {
            let stored = row / width * width + row % (width / 2) * 2 + row % width / (width / 2);
            bytes.extend(&all[stored * row_bytes..][..row_bytes]);
        }
        Ok(bytes)
    }

    /// The tensors of `parts`, each with its rows, one below the other. Neighbours of one type become one piece, which takes one
    /// dispatch, and a piece is cut where it would outgrow a buffer.
    pub fn matrix(&mut self, parts: &[(String, usize)], columns: usize, form: Form<'_>) -> Result<Matrix> {
        let mut kinds = Vec::new();
        for (name, rows) in parts {
            kinds.push((name.as_str(), *rows, self.claim(name, &[*rows, columns], form.device)?));
        }
        let mut pieces = Vec::new();
        for alike in kinds.chunk_by(|a, b| a.2 == b.2) {
            let (kind, total) = (alike[0].2, alike.iter().map(|(_, rows, _)| rows).sum::<usize>());
            let widest = if let Kind::Plain(dtype) = kind {
                Kind::Plain(if form.dtype.size() > dtype.size() { form.dtype } else { dtype })
            } else {
                kind
            };
            let room = usize::try_from(form.device.max_tensor_bytes()).unwrap_or(usize::MAX).min(i32::MAX as usize);
            let most = (room / widest.row_bytes(columns).unwrap_or(columns)).min(i32::MAX as usize / columns).max(1);
            for start in (0..total).step_by(most) {
                let (mut first, mut ranges) = (0, Vec::new());
                for &(name, rows, _) in alike {
                    let range = start.saturating_sub(first).min(rows)..(start + most).saturating_sub(first).min(rows);
                    ranges.extend((!range.is_empty()).then_some((name, range)));
                    first += rows;
                }
                pieces.push(self.piece(&ranges, [most.min(total - start), columns], kind, form)?);
            }
        }
        Ok(Matrix { pieces })
    }

    fn piece(&self, ranges: &[(&str, Range<usize>)], shape: [usize; 2], kind: Kind, form: Form<'_>) -> Result<Piece> {
        let bytes = || {
            let mut bytes = Vec::new();
            for (name, rows) in ranges {
                let part = self.gguf_rows(name, rows.clone(), kind.row_bytes(shape[1]).unwrap_or(0))?;
                if bytes.is_empty() { bytes = part } else { bytes.extend(part) }
            }
            Ok::<_, rushlight::Error>(bytes)
        };
        let block = form.block.filter(|block| shape[1].is_multiple_of(block.weights()));
        let plain = match (&self.source, kind) {
            (_, Kind::Blocks(block)) => {
                return Quantized::from_bytes(&bytes()?, shape, block, form.device).map(Piece::Quantized);
            }
            (Source::Gguf(..), Kind::Plain(dtype)) => Tensor::from_bytes(&bytes()?, shape, (form.device, dtype))?,
            (Source::Dict(dict), Kind::Plain(dtype)) => {
                let options = (form.device, if block.is_some() { dtype } else { form.dtype });
                let mut parts = ranges
                    .iter()
                    .map(|(name, rows)| dict.get_rows(name, rows.clone(), options))
                    .collect::<Result<Vec<_>>>()?;
                if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, 0)? }
            }
        };
        match block {
            Some(block) => Quantized::new(&plain, block).map(Piece::Quantized),
            None => plain.to_dtype(form.dtype).map(Piece::Plain),
        }
    }
}
