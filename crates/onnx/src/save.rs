//! Writes a model's file again, with the weights that it has now. They are read from the device one at a time.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rushlight::io::replace_file;
use rushlight::{Result, Tensor};

use crate::element::Element;
use crate::file::fault;
use crate::file::proto::{EntryProto, GRAPH_TAG, GraphProto, INITIALIZER_TAG, ModelProto, RAW_DATA_TAG, TensorProto};
use crate::model::Model;
use crate::run::{Waiting, finish};

/// The most that readers of Protocol Buffers take.
const MAX_FILE_BYTES: u64 = i32::MAX as u64;
/// Each tensor of an external file starts at a multiple of this, so that a reader can map it.
const ALIGNMENT: u64 = 1 << 16;

/// A file, but for the weights of its main graph.
struct Layout {
    model: ModelProto,
    graph: GraphProto,
    weights: Vec<Saved>,
}

struct Saved {
    proto: TensorProto,
    /// As it was when the save began.
    tensor: Tensor,
}

impl Model {
    /// Saves it as an ONNX file: the graph that was loaded, with the present weights in their first dtypes. Those that a load in
    /// half precision has rounded stay rounded. An old file is replaced whole or not at all. Past the format's 2 GiB, it saves as
    /// [`save_with_external_data`](Model::save_with_external_data) does.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let layout = finish(self.layout(Waiting::Block))?;
        if layout.bytes() > MAX_FILE_BYTES {
            return layout.save_apart(path.as_ref());
        }
        replace_file(path, |file| finish(layout.write(file, Waiting::Block)))
    }

    /// Saves the graph at `path`, and its weights beside it, under the same name with `.data` added.
    pub fn save_with_external_data(&self, path: impl AsRef<Path>) -> Result<()> {
        finish(self.layout(Waiting::Block))?.save_apart(path.as_ref())
    }

    /// The contents of the file that [`save`](Model::save) writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        finish(self.bytes(Waiting::Block))
    }

    /// [`to_bytes`](Model::to_bytes), for a browser, which can't block.
    pub async fn to_bytes_async(&self) -> Result<Vec<u8>> {
        self.bytes(Waiting::Await).await
    }

    async fn bytes(&self, waiting: Waiting) -> Result<Vec<u8>> {
        let (layout, mut bytes) = (self.layout(waiting).await?, Vec::new());
        if layout.bytes() > MAX_FILE_BYTES {
            return Err(fault(None, "the model is too large for one ONNX file: save it to a path"));
        }
        layout.write(&mut bytes, waiting).await?;
        Ok(bytes)
    }

    async fn layout(&self, waiting: Waiting) -> Result<Layout> {
        let mut tensors = HashMap::new();
        for weight in &self.weights {
            tensors.insert(weight.tensor_id, weight.tensor.detach().copy()?);
        }
        let (mut model, mut weights) = (self.definition.proto.clone(), Vec::new());
        if let Some(graph) = &mut model.graph {
            for proto in graph.initializer.extract_if(.., |proto| tensors.contains_key(&proto.id)).collect::<Vec<_>>() {
                weights.extend(tensors.remove(&proto.id).map(|tensor| Saved { proto, tensor }));
            }
        }
        for proto in model.tensors() {
            if let Some(tensor) = tensors.remove(&proto.id) {
                proto.fields.raw_data = Some(Saved { proto: proto.clone(), tensor }.read(waiting).await?);
            }
        }
        Ok(Layout { graph: model.graph.take().unwrap_or_default(), model, weights })
    }
}

/// What comes before the `len` bytes of a field.
fn field_header(tag: u32, len: u64) -> Vec<u8> {
    let mut header = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut header);
    encode_varint(len, &mut header);
    header
}

impl Saved {
    fn element(&self) -> Element {
        Element::of_code(self.proto.fields.data_type.into()).unwrap_or(Element::F32)
    }

    fn data_bytes(&self) -> u64 {
        (self.tensor.numel() as u64 * self.element().bits() as u64).div_ceil(8)
    }

    /// An initializer, up to where its data starts.
    fn header(&self) -> Vec<u8> {
        let fields = [self.proto.encode_to_vec(), field_header(RAW_DATA_TAG, self.data_bytes())].concat();
        [field_header(INITIALIZER_TAG, fields.len() as u64 + self.data_bytes()), fields].concat()
    }

    async fn read(&self, waiting: Waiting) -> Result<Vec<u8>> {
        let tensor = self.tensor.to_dtype(self.element().dtype())?;
        let bytes = waiting.bytes(tensor.read_bytes()).await?;
        Ok(Element::of_dtype(tensor.dtype()).recode(bytes, tensor.numel(), self.element()))
    }
}

impl Layout {
    fn graph_bytes(&self) -> u64 {
        let weights = self.weights.iter().map(|weight| weight.header().len() as u64 + weight.data_bytes());
        self.graph.encoded_len() as u64 + weights.sum::<u64>()
    }

    fn bytes(&self) -> u64 {
        (self.model.encoded_len() + field_header(GRAPH_TAG, self.graph_bytes()).len()) as u64 + self.graph_bytes()
    }

    async fn write(&self, file: &mut (impl Write + ?Sized), waiting: Waiting) -> Result<()> {
        file.write_all(&self.model.encode_to_vec())?;
        file.write_all(&field_header(GRAPH_TAG, self.graph_bytes()))?;
        file.write_all(&self.graph.encode_to_vec())?;
        for weight in &self.weights {
            file.write_all(&weight.header())?;
            file.write_all(&weight.read(waiting).await?)?;
        }
        Ok(())
    }

    fn save_apart(mut self, path: &Path) -> Result<()> {
        let name = path.file_name().and_then(|name| name.to_str());
        let location = format!("{}.data", name.ok_or_else(|| fault(Some(path), "it has no name in UTF-8"))?);
        let (weights, mut end) = (std::mem::take(&mut self.weights), 0u64);
        // The graph's draft is opened first, so that a path that can't be written leaves old weights as they are.
        replace_file(path, |graph_file| {
            replace_file(path.with_file_name(&location), |file| {
                for mut weight in weights {
                    let bytes = finish(weight.read(Waiting::Block))?;
                    let offset = end.next_multiple_of(if bytes.len() as u64 >= 16 * ALIGNMENT { ALIGNMENT } else { 8 });
                    file.write_all(&vec![0; (offset - end) as usize])?;
                    file.write_all(&bytes)?;
                    end = offset + bytes.len() as u64;
                    let entries = [
                        ("location", location.clone()),
                        ("offset", offset.to_string()),
                        ("length", bytes.len().to_string()),
                    ];
                    let entry =
                        |(key, value): (&str, String)| EntryProto { key: Some(key.into()), value: Some(value.into()) };
                    (weight.proto.fields.data_location, weight.proto.fields.external_data) =
                        (1, entries.map(entry).into());
                    self.graph.initializer.push(weight.proto);
                }
                Ok(())
            })?;
            finish(self.write(graph_file, Waiting::Block))
        })
    }
}
