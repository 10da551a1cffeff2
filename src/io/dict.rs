//! Named tensors, on a device or still in their file.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Cursor;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::draft::Draft;
use super::kind::Kind;
use super::source::{Source, fault};
use super::stored::Stored;
use super::{open, safetensors};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure};
use crate::executor::Device;
use crate::site::in_op;
use crate::tensor::{Reports, Tensor, TensorOptions, op};

/// A tensor is read from its device in pieces of this size.
const PIECE_BYTES: usize = 16 << 20;

/// Named tensors, with text metadata: a model's weights, or the contents of a file.
///
/// It holds values, not views: later writes to a model don't change it. One that was opened reads a tensor from its file
/// only when that is asked for. `Clone` is cheap.
///
/// ```
/// # use rushlight::prelude::*;
/// # let device = Device::new()?;
/// let mut dict = StateDict::new();
/// dict.insert("module.gain", &Tensor::new([1.0, 2.0], &device)?)?;
/// dict.metadata_mut().insert("author".into(), "me".into());
/// let bytes = dict.to_bytes()?;
///
/// let dict = StateDict::from_bytes(bytes)?.rename(|name| Some(name.replace("module.", "")))?;
/// assert_eq!(dict.get("gain", &device)?.to_vec::<f32>()?, [1.0, 2.0]);
/// assert_eq!(dict.metadata()["author"], "me");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
pub struct StateDict {
    pub(super) entries: BTreeMap<String, Entry>,
    pub(super) metadata: BTreeMap<String, String>,
    /// The file that it was opened from.
    pub(super) path: Option<PathBuf>,
}

#[derive(Clone)]
pub(super) enum Entry {
    /// A base that nothing else has a handle to.
    Tensor(Tensor),
    Stored(Arc<Stored>),
}

impl StateDict {
    /// An empty one.
    pub fn new() -> StateDict {
        StateDict::default()
    }

    /// Reads a file's table of contents. What it holds decides its format, and its name doesn't matter:
    ///
    /// - safetensors;
    /// - what `torch.save` writes. Nested dicts and lists give names joined by dots, and numbers and strings become metadata;
    /// - NumPy's `.npy` and `.npz`, with the feature `numpy`;
    /// - the JSON index of a sharded model, or a folder with a model's weights under their usual name.
    ///
    /// A lone tensor is called `tensor`.
    pub fn open(path: impl AsRef<Path>) -> Result<StateDict> {
        open::path(path.as_ref())
    }

    /// Like [`open`](StateDict::open), for a file's bytes: a `Vec<u8>`, or what `include_bytes!` gives. They aren't copied.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<StateDict> {
        open::source(&Source::in_memory(Box::new(bytes)))
    }

    /// The names of its tensors, in sorted order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The shape of a tensor, if it has one of that name.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.entries.get(name).map(Entry::shape)
    }

    /// A new tensor with the value of `name`. Its dtype is the stored one, or the nearest that there is, unless the options
    /// give another. An integer that doesn't fit is an error.
    #[track_caller]
    pub fn get<'a>(&self, name: &str, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        op("StateDict::get", || {
            let TensorOptions { device, dtype, .. } = options.into();
            let entry = self.entries.get(name).ok_or_else(|| self.fault(self.describe_absent(name)))?;
            let dtype = dtype.map_or_else(|| entry.dtype(name), Ok)?;
            entry.verify(name, dtype, device)?;
            entry.load(name, dtype, device)
        })
    }

    /// Like [`get`](StateDict::get), for a range of the first dimension. A table that no buffer could hold loads in such parts.
    #[track_caller]
    pub fn get_rows<'a>(
        &self,
        name: &str,
        rows: Range<usize>,
        options: impl Into<TensorOptions<'a>>,
    ) -> Result<Tensor> {
        op("StateDict::get_rows", || {
            let entry = self.entries.get(name).ok_or_else(|| self.fault(self.describe_absent(name)))?;
            let fits = rows.start <= rows.end && entry.shape().first().is_some_and(|&count| rows.end <= count);
            ensure!(fits, "the tensor {name:?}, of shape {:?}, has no rows {rows:?}", entry.shape());
            let part = match entry {
                Entry::Tensor(tensor) => Entry::Tensor(tensor.narrow(0, rows.start, rows.len())?.copy()?),
                Entry::Stored(stored) => Entry::Stored(Arc::new(stored.rows(rows))),
            };
            StateDict { entries: [(name.to_owned(), part)].into(), path: self.path.clone(), ..StateDict::new() }
                .get(name, options)
        })
    }

    /// Sets `name` to the value that `tensor` has now. That costs no memory until the tensor is written.
    #[track_caller]
    pub fn insert(&mut self, name: impl Into<String>, tensor: &Tensor) -> Result<()> {
        let value = op("StateDict::insert", || tensor.cast(tensor.dtype()))?;
        self.entries.insert(name.into(), Entry::Tensor(value));
        Ok(())
    }

    /// Its metadata.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Its metadata, to change.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// The same tensors under the names that `rename` gives, without those for which it gives `None`.
    #[track_caller]
    pub fn rename(&self, mut rename: impl FnMut(&str) -> Option<String>) -> Result<StateDict> {
        let mut renamed =
            StateDict { entries: BTreeMap::new(), metadata: self.metadata.clone(), path: self.path.clone() };
        for (old, entry) in &self.entries {
            let Some(new) = rename(old) else { continue };
            in_op("StateDict::rename", std::panic::Location::caller(), || {
                ensure!(!renamed.entries.contains_key(&new), "{old:?} and another tensor would both be called {new:?}");
                Ok(())
            })?;
            renamed.entries.insert(new, entry.clone());
        }
        Ok(renamed)
    }

    /// The tensors and metadata whose names start with `part` and a dot, without that: `checkpoint.part("model")`.
    #[must_use]
    pub fn part(&self, part: &str) -> StateDict {
        fn within<T: Clone>(map: &BTreeMap<String, T>, part: &str) -> BTreeMap<String, T> {
            let stripped = |name: &str| Some(name.strip_prefix(part)?.strip_prefix('.')?.to_owned());
            map.iter().filter_map(|(name, value)| Some((stripped(name)?, value.clone()))).collect()
        }
        StateDict {
            entries: within(&self.entries, part),
            metadata: within(&self.metadata, part),
            path: self.path.clone(),
        }
    }

    /// Adds the tensors and metadata of `other`, which replace any of the same names.
    pub fn merge(&mut self, other: StateDict) {
        self.entries.extend(other.entries);
        self.metadata.extend(other.metadata);
    }

    /// Writes a safetensors file, and makes its folder if need be.
    ///
    /// The file is synced to the disk before it takes the place of an old one. So after a kill, a full disk or a power
    /// cut, the path holds all of the old file or all of the new. It carries checksums, which loading verifies. A file
    /// that is read-only is an error, and a link is followed.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, layout) = (path.as_ref(), safetensors::lay_out(self)?);
        let mut draft = Draft::create(path)?;
        pollster::block_on(layout.write(&mut draft, true, |error| Draft::failure(path, &error)))?;
        draft.commit()
    }

    /// The bytes of a safetensors file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        pollster::block_on(self.serialize(true))
    }

    /// The async twin of [`to_bytes`](StateDict::to_bytes).
    pub async fn to_bytes_async(&self) -> Result<Vec<u8>> {
        self.serialize(false).await
    }

    async fn serialize(&self, block: bool) -> Result<Vec<u8>> {
        let mut bytes = Cursor::new(Vec::new());
        safetensors::lay_out(self)?.write(&mut bytes, block, Error::from).await?;
        Ok(bytes.into_inner())
    }

    pub(crate) fn fault(&self, reason: impl fmt::Display) -> Error {
        fault(self.path.as_deref(), reason)
    }

    fn describe_absent(&self, name: &str) -> String {
        let (mut some, count) =
            (Vec::from_iter(self.names().filter(|other| other.contains(name)).take(4)), self.entries.len());
        if some.is_empty() {
            some.extend(self.names().take(4));
        }
        format!("there is no tensor {name:?} among its {count}, which include {some:?}")
    }
}

impl Tensor {
    /// The only tensor in a file, such as a `.npy`. See [`StateDict::open`].
    #[track_caller]
    pub fn load<'a>(path: impl AsRef<Path>, options: impl Into<TensorOptions<'a>>) -> Result<Tensor> {
        let dict = StateDict::open(path)?;
        match Vec::from_iter(dict.names())[..] {
            [name] => dict.get(name, options),
            ref names => {
                Err(dict.fault(format_args!("it holds {} tensors, not one: use StateDict::open", names.len())))
            }
        }
    }
}

impl Entry {
    pub fn shape(&self) -> &[usize] {
        match self {
            Entry::Tensor(tensor) => tensor.shape(),
            Entry::Stored(stored) => &stored.shape,
        }
    }

    pub fn dtype(&self, name: &str) -> Result<DType> {
        match self {
            Entry::Tensor(tensor) => Ok(tensor.dtype()),
            Entry::Stored(stored) => stored.dtype(name),
        }
    }

    /// The type in which it is written, which for one from a file is not converted.
    pub fn kind(&self, name: &str) -> Result<Kind> {
        let dtype = self.dtype(name)?;
        Ok(if let Entry::Stored(stored) = self { stored.kind.clone() } else { Kind::Ours(dtype) })
    }

    /// See [`Stored::verify`].
    pub fn verify(&self, name: &str, dtype: DType, device: &Device) -> Result<()> {
        if let Entry::Stored(stored) = self { stored.verify(name, dtype, device) } else { Ok(()) }
    }

    pub fn load(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        match self {
            Entry::Tensor(tensor) => tensor.cast(dtype)?.to(device),
            Entry::Stored(stored) => stored.load(name, dtype, device),
        }
    }

    /// Gives `put` its row-major, little-endian bytes, a piece at a time.
    pub async fn write(&self, name: &str, block: bool, mut put: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let tensor = match self {
            Entry::Tensor(tensor) => tensor,
            Entry::Stored(stored) => return stored.copy_to(name, put),
        };
        let (count, step) = (tensor.numel(), PIECE_BYTES / tensor.dtype().size());
        for start in (0..count).step_by(step) {
            let elements = (tensor.clone(), start..count.min(start + step));
            let piece = Tensor::read_pieces(tensor.device(), &[elements], Reports::OwnFaults);
            put(&if block { piece.wait() } else { piece.await }?)?;
        }
        Ok(())
    }
}

impl fmt::Debug for StateDict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shapes: BTreeMap<_, _> = self.entries.iter().map(|(name, entry)| (name, entry.shape())).collect();
        f.debug_struct("StateDict").field("shapes", &shapes).field("metadata", &self.metadata).finish()
    }
}
