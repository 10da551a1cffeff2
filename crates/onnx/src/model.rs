//! A loaded model, and running it.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::panic::Location;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use rushlight::nn::{Buffer, Copier, Layer, Module, Visitor};
use rushlight::{DType, Device, Error, Result, Site, Tensor, autocast, compile, no_grad};

use crate::array::{Place, Value};
use crate::file::proto::ModelProto;
use crate::graph::roles::Role;
use crate::graph::{Program, Slot};
use crate::load::Loader;
use crate::outline::Outline;
use crate::run::{Run, Waiting, finish};
use crate::signature::{Dim, TensorInfo};

/// An ONNX model on a device. It is a [`Module`] whose weights are parameters, under their names in the file.
pub struct Model {
    pub(crate) definition: Arc<Definition>,
    pub(crate) weights: Vec<Weight>,
    /// An empty tensor with the model's device and precision. `to` and `to_dtype` change it as they do the weights.
    pub(crate) precision: Tensor,
}

/// What the copies of a model share.
pub(crate) struct Definition {
    pub program: Program,
    pub outline: Outline,
    /// The file without its weights, for a save.
    pub proto: ModelProto,
}

pub(crate) struct Weight {
    pub name: String,
    pub role: Role,
    pub slot: Slot,
    pub tensor_id: usize,
    pub tensor: Tensor,
}

/// The outputs of a run, in the file's order.
#[derive(Clone, Debug)]
pub struct Outputs(Vec<(String, Tensor)>);

impl Outputs {
    /// The output of that name.
    #[track_caller]
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        let site = Site::new("Outputs::get", None, Location::caller());
        let names = || Vec::from_iter(self.0.iter().map(|(name, _)| name));
        let found = self.iter().find(|(own, _)| *own == name).map(|(_, tensor)| tensor);
        found.ok_or_else(|| site.within(|| invalid!("there is no output {name:?}: the model gives {:?}", names())))
    }

    /// Each output with its name.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }
}

impl IntoIterator for Outputs {
    type Item = (String, Tensor);
    type IntoIter = std::vec::IntoIter<(String, Tensor)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

fn named(inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Vec<(String, Tensor)> {
    inputs.into_iter().map(|(name, tensor)| (name.as_ref().to_owned(), tensor.borrow().clone())).collect()
}

impl Model {
    /// Loads the file at `path`, with any files of weights that it names in its folder.
    ///
    /// If it needs something that is not supported, the error is an `Error::File` of the kind `Unsupported`, and lists it all.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Model> {
        Model::loader().load(path, device)
    }

    /// Loads a file's contents.
    pub fn from_bytes(bytes: &[u8], device: &Device) -> Result<Model> {
        Model::loader().load_bytes(bytes, device)
    }

    /// Starts a load with other options.
    pub fn loader<'a>() -> Loader<'a> {
        Loader::default()
    }

    /// What it takes.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.outline().inputs
    }

    /// What it gives.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outline().outputs
    }

    /// All that its file says of it.
    pub fn outline(&self) -> &Outline {
        &self.definition.outline
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        self.precision.device()
    }

    /// Runs it on tensors by name, and records no gradients. The work is compiled and queued. It waits for the device only
    /// if a shape or a branch depends on data.
    #[track_caller]
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>) -> Result<Outputs> {
        let (inputs, caller) = (named(inputs), Location::caller());
        no_grad(|| self.scoped(|| finish(self.evaluate(inputs, Waiting::Block, caller))))
    }

    /// [`run`](Model::run), for a browser, which can't block.
    #[track_caller]
    pub fn run_async<N: AsRef<str>, T: Borrow<Tensor>>(
        &self,
        inputs: impl IntoIterator<Item = (N, T)>,
    ) -> impl Future<Output = Result<Outputs>> {
        let evaluation = self.evaluate(named(inputs), Waiting::Await, Location::caller());
        async move {
            let mut evaluation = pin!(evaluation);
            // Modes belong to a thread, so they are set anew for each stretch between two waits.
            std::future::poll_fn(|context| {
                let progress = no_grad(|| self.scoped(|| Ok(evaluation.as_mut().poll(context))));
                progress.unwrap_or_else(|error| Poll::Ready(Err(error)))
            })
            .await
        }
    }

    /// [`run`](Model::run) for training: it records gradients, as a layer does.
    #[track_caller]
    pub fn forward_with(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
    ) -> Result<Outputs> {
        let (inputs, caller) = (named(inputs), Location::caller());
        self.scoped(|| finish(self.evaluate(inputs, Waiting::Block, caller)))
    }

    fn scoped<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.precision.dtype() {
            DType::F32 => compile(body),
            half => compile(|| autocast(half, body)),
        }
    }

    async fn evaluate(
        &self,
        given: Vec<(String, Tensor)>,
        waiting: Waiting,
        caller: &'static Location<'static>,
    ) -> Result<Outputs> {
        let (site, program) = (Site::new("Model::run", None, caller), &self.definition.program);
        let inputs = site.within(|| self.accept(&given))?;
        let mut run = Run { slots: program.constants.clone(), device: self.device(), waiting, caller };
        self.weights.iter().for_each(|weight| run.slots[weight.slot] = weight.tensor.clone().into());
        let results = run.graph(&program.graph, inputs).await.map_err(|error| self.explain(error, &given))?;
        site.within(|| {
            let mut outputs = Vec::new();
            for (info, result) in self.outputs().iter().zip(results) {
                let tensor = result.array()?.tensor(Place(Some(self.device())))?;
                let dtype = tensor.dtype();
                ensure!(dtype.is_float() == info.dtype.is_float(), "the file declares {info}, and computes {dtype}");
                // A copy costs nothing until it is written, and then keeps the write from a weight or an input.
                outputs.push((info.name.clone(), tensor.to_dtype(info.dtype)?.copy()?));
            }
            Ok(Outputs(outputs))
        })
    }

    /// The given tensors in the graph's order.
    fn accept(&self, given: &[(String, Tensor)]) -> Result<Vec<Value>> {
        let all = || Vec::from_iter(self.inputs().iter().map(TensorInfo::to_string)).join("; ");
        for (index, (name, tensor)) in given.iter().enumerate() {
            ensure!(
                self.inputs().iter().any(|info| info.name == *name),
                "there is no input {name:?}. The model takes {}",
                all()
            );
            ensure!(given[..index].iter().all(|(earlier, _)| earlier != name), "the input {name:?} is given twice");
            ensure!(tensor.device() == self.device(), "the input {name:?} is on another device than the model");
        }
        let value = |info: &TensorInfo| {
            let found = given.iter().find(|(name, _)| *name == info.name);
            let (_, tensor) =
                found.ok_or_else(|| invalid!("the input {:?} is missing. The model takes {}", info.name, all()))?;
            Ok(info.accept(tensor)?.into())
        };
        self.inputs().iter().map(value).collect()
    }

    /// Adds the likely cause to a step's error, if inputs disagree on a named dimension. That alone is not refused, because
    /// exporters give one name to sizes that may differ.
    fn explain(&self, mut error: Error, given: &[(String, Tensor)]) -> Error {
        let Error::InvalidArgument { reason, .. } = &mut error else { return error };
        let mut sizes = HashMap::new();
        for (input, tensor) in given {
            let dims = self
                .inputs()
                .iter()
                .filter(|info| info.name == *input)
                .filter_map(|info| info.shape.as_ref())
                .flatten();
            for (dim, size) in dims.zip(tensor.shape()) {
                let Dim::Named(name) = dim else { continue };
                let (first_input, first_size) = *sizes.entry(name).or_insert((input, size));
                if first_size != size {
                    *reason +=
                        &format!(". The dimension {name} is {first_size} in {first_input:?}, and {size} in {input:?}");
                    return error;
                }
            }
        }
        error
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for Weight { name, role, tensor, .. } in &self.weights {
            match role {
                Role::Parameter => visitor.field(name, tensor),
                Role::Buffer => visitor.field(name, &Buffer(tensor.clone())),
                Role::Constant | Role::Host => {}
            }
        }
    }

    fn rebuild(&self, copier: &mut Copier) -> Result<Model> {
        let mut weights = Vec::new();
        for weight in &self.weights {
            weights.push(Weight { name: weight.name.clone(), tensor: copier.field(&weight.tensor)?, ..*weight });
        }
        Ok(Model { definition: self.definition.clone(), weights, precision: copier.field(&self.precision)? })
    }
}

/// For a model with one input. It gives the first output.
impl Layer for Model {
    #[track_caller]
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let site = Site::new("Model::forward", None, Location::caller());
        let first = self.forward_with(self.inputs().first().map(|info| (&info.name, input)))?.into_iter().next();
        first.map(|(_, tensor)| tensor).ok_or_else(|| site.within(|| invalid!("the model has no output")))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
