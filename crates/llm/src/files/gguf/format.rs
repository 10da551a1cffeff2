//! The GGUF container: keys with values, a table of tensors, and their bytes. Each count is checked against the bytes that are
//! left before anything is allocated.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rushlight::{BlockType, DType, Error, Result};

use crate::files::{fault, unreadable};

/// Bounds on the header, far above what any tokenizer needs.
const MAX_ITEMS: u64 = 1 << 22;
const MAX_HEADER_BYTES: u64 = 1 << 27;

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Int(i64),
    Float(f64),
    Text(String),
    List(Vec<Value>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Plain(DType),
    Blocks(BlockType),
}

pub(crate) struct Entry {
    /// Outermost first, unlike the file's.
    pub shape: Vec<usize>,
    pub kind: Kind,
    offset: u64,
}

pub(crate) struct Gguf {
    pub path: PathBuf,
    pub values: HashMap<String, Value>,
    pub tensors: BTreeMap<String, Entry>,
    file: File,
}

impl Value {
    pub fn int(&self) -> Option<i64> {
        if let Value::Int(value) = self { Some(*value) } else { None }
    }

    pub fn float(&self) -> Option<f64> {
        if let Value::Float(value) = self { Some(*value) } else { self.int().map(|value| value as f64) }
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }
}

impl Kind {
    /// The error is the name of a type that we lack.
    fn of_code(code: u64) -> Result<Kind, String> {
        let others = "10 Q2_K 11 Q3_K 16 IQ2_XXS 17 IQ2_XS 18 IQ3_XXS 19 IQ1_S 21 IQ3_S 22 IQ2_S 23 IQ4_XS 29 IQ1_M 34 TQ1_0 35 TQ2_0 39 MXFP4";
        Ok(Kind::Blocks(match code {
            0 => return Ok(Kind::Plain(DType::F32)),
            1 => return Ok(Kind::Plain(DType::F16)),
            30 => return Ok(Kind::Plain(DType::BF16)),
            2 => BlockType::Q4_0,
            3 => BlockType::Q4_1,
            6 => BlockType::Q5_0,
            7 => BlockType::Q5_1,
            8 => BlockType::Q8_0,
            12 => BlockType::Q4_K,
            13 => BlockType::Q5_K,
            14 => BlockType::Q6_K,
            20 => BlockType::IQ4_NL,
            _ => {
                let name = others.split(' ').skip_while(|word| *word != code.to_string()).nth(1);
                return Err(name.map_or_else(|| format!("number {code}"), String::from));
            }
        }))
    }

    /// The bytes of a row, if it is whole blocks.
    pub fn row_bytes(self, columns: usize) -> Option<usize> {
        match self {
            Kind::Plain(dtype) => columns.checked_mul(dtype.size()),
            Kind::Blocks(block) => (columns / block.weights())
                .checked_mul(block.bytes())
                .filter(|_| columns.is_multiple_of(block.weights())),
        }
    }
}

impl Entry {
    fn bytes(&self) -> Option<u64> {
        let (&columns, rows) = self.shape.split_last()?;
        rows.iter().try_fold(self.kind.row_bytes(columns)? as u64, |bytes, &size| bytes.checked_mul(size as u64))
    }
}

struct Header<'a> {
    reader: BufReader<&'a File>,
    path: &'a Path,
    at: u64,
    len: u64,
    items: u64,
    /// What is being read, for errors.
    within: String,
}

impl Header<'_> {
    fn fault(&self, reason: impl std::fmt::Display) -> Error {
        fault(self.path, format_args!("{reason}, in {} at byte {}", self.within, self.at))
    }

    fn bytes(&mut self, count: u64) -> Result<Vec<u8>> {
        if count > self.len - self.at {
            return Err(self.fault(format_args!(
                "it is truncated, or a length lies: {count} bytes are needed and {} are left",
                self.len - self.at
            )));
        }
        if self.at + count > MAX_HEADER_BYTES {
            return Err(self.fault(format_args!("its header is over {} MiB, or a length lies", MAX_HEADER_BYTES >> 20)));
        }
        let mut bytes = vec![0; count as usize];
        self.reader.read_exact(&mut bytes).map_err(|error| unreadable(self.path, &error))?;
        self.at += count;
        Ok(bytes)
    }

    fn unsigned(&mut self, size: u64) -> Result<u64> {
        Ok(self.bytes(size)?.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
    }

    /// How many of `what` follow.
    fn count(&mut self, what: &str) -> Result<u64> {
        let count = self.unsigned(8)?;
        self.items = self.items.saturating_add(count);
        if count > self.len - self.at || self.items > MAX_ITEMS {
            return Err(self.fault(format_args!("it is truncated, or a count lies: it can't hold {count} {what}")));
        }
        Ok(count)
    }

    fn text(&mut self) -> Result<String> {
        let len = self.unsigned(8)?;
        Ok(String::from_utf8_lossy(&self.bytes(len)?).into_owned())
    }

    fn value(&mut self, code: u64, depth: usize) -> Result<Value> {
        Ok(match code {
            0 | 7 => Value::Int(self.unsigned(1)? as i64),
            1 => Value::Int((self.unsigned(1)? as i8).into()),
            2 => Value::Int(self.unsigned(2)? as i64),
            3 => Value::Int((self.unsigned(2)? as i16).into()),
            4 => Value::Int(self.unsigned(4)? as i64),
            5 => Value::Int((self.unsigned(4)? as i32).into()),
            10 | 11 => Value::Int(self.unsigned(8)? as i64),
            6 => Value::Float(f32::from_bits(self.unsigned(4)? as u32).into()),
            12 => Value::Float(f64::from_bits(self.unsigned(8)?)),
            8 => Value::Text(self.text()?),
            9 if depth < 4 => {
                let (code, count) = (self.unsigned(4)?, self.count("items")?);
                Value::List((0..count).map(|_| self.value(code, depth + 1)).collect::<Result<_>>()?)
            }
            9 => return Err(self.fault("its lists nest more than 4 deep")),
            _ => return Err(self.fault(format_args!("a value has the unknown type {code}"))),
        })
    }

    fn entry(&mut self) -> Result<Entry> {
        let rank = self.unsigned(4)?;
        if !(1..=4).contains(&rank) {
            return Err(self.fault(format_args!("a tensor can't have {rank} dimensions")));
        }
        let mut shape = (0..rank)
            .map(|_| Ok(self.unsigned(8)?.try_into().unwrap_or(usize::MAX)))
            .collect::<Result<Vec<usize>>>()?;
        shape.reverse();
        let kind = Kind::of_code(self.unsigned(4)?).map_err(|name| {
            let known = "Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, Q6_K, IQ4_NL and floats are";
            self.fault(format_args!("the block type {name} is not supported ({known})"))
        })?;
        Ok(Entry { shape, kind, offset: self.unsigned(8)? })
    }
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Gguf> {
        let metadata = path.metadata().map_err(|error| unreadable(path, &error))?;
        // Opening a pipe would block.
        if !metadata.is_file() {
            return Err(fault(path, "it is neither a regular file nor a folder"));
        }
        let (file, len) = (File::open(path).map_err(|error| unreadable(path, &error))?, metadata.len());
        let mut header =
            Header { reader: BufReader::new(&file), path, at: 0, len, items: 0, within: "the header".into() };
        match &header.bytes(len.min(4))?[..] {
            b"GGUF" => {}
            [] => return Err(fault(path, "it is empty")),
            b"vers" => {
                return Err(fault(
                    path,
                    "it is a Git LFS pointer, not the model: run `git lfs pull`, or download the file itself",
                ));
            }
            [b'<', ..] => {
                return Err(fault(path, "it is an HTML page: the download probably got an error or a login page"));
            }
            _ => return Err(fault(path, "it is not a GGUF file. For a model from transformers, give its folder")),
        }
        let version = header.unsigned(4)?;
        if !(2..=3).contains(&version) {
            return Err(fault(
                path,
                format_args!("its GGUF version is {version}, and only 2 and 3 in little-endian are supported"),
            ));
        }
        let (tensor_count, value_count) = (header.count("tensors")?, header.count("keys")?);
        let (mut values, mut tensors) = (HashMap::new(), BTreeMap::new());
        for number in 0..value_count {
            header.within = format!("key {number} of {value_count}");
            let (key, code) = (header.text()?, header.unsigned(4)?);
            header.within = format!("the key {key:?}");
            values.insert(key, header.value(code, 0)?);
        }
        for number in 0..tensor_count {
            header.within = format!("tensor {number} of {tensor_count}");
            let name = header.text()?;
            header.within = format!("the tensor {name:?}");
            if tensors.insert(name, header.entry()?).is_some() {
                return Err(header.fault("two tensors have one name"));
            }
        }

        let alignment = values.get("general.alignment").and_then(Value::int).unwrap_or(32) as u64;
        let start = header
            .at
            .checked_next_multiple_of(alignment)
            .ok_or_else(|| fault(path, format_args!("its alignment can't be {alignment}")))?;
        for (name, entry) in &mut tensors {
            let misfit = || {
                fault(path, format_args!("the tensor {name:?} can't have shape {:?} in {:?}", entry.shape, entry.kind))
            };
            let bytes = entry.bytes().ok_or_else(misfit)?;
            entry.offset = entry.offset.saturating_add(start);
            if entry.offset.saturating_add(bytes) > len {
                let place = format!(
                    "the tensor {name:?} takes {bytes} bytes from byte {}, and the file has {len}",
                    entry.offset
                );
                return Err(fault(path, format_args!("it is truncated, or a size lies: {place}")));
            }
        }
        Ok(Gguf { path: path.to_owned(), values, tensors, file })
    }

    /// `len` bytes of a tensor, from `start`.
    pub fn read(&self, entry: &Entry, start: usize, len: usize) -> Result<Vec<u8>> {
        let (mut bytes, mut file) = (vec![0; len], &self.file);
        let read = file.seek(SeekFrom::Start(entry.offset + start as u64)).and_then(|_| file.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(|error| unreadable(&self.path, &error))
    }

    pub fn list(&self, key: &str) -> &[Value] {
        if let Some(Value::List(items)) = self.values.get(key) { items } else { &[] }
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.values.get(key)?.text()
    }
}
