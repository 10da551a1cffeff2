//! Kernels that users write in WGSL.

mod interface;

use std::fmt;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use self::interface::{Declared, Interface};
use crate::autograd::{BackwardContext, ForwardContext, Function};
use crate::dtype::{DType, Scalar};
use crate::error::{Result, ensure, invalid};
use crate::executor::Device;
use crate::graph::{CheckSet, Custom, Op, Operand, ResultSpec, Size, Wgsl};
use crate::layout::{Layout, Shape, check_shape};
use crate::tensor::{Tensor, TensorOptions, op};

type Rule = dyn Fn(&BackwardContext<'_>, &[Tensor]) -> Result<Vec<Option<Tensor>>> + Send + Sync;

/// A compute shader of your own, which runs on any device, inside `compile` or not. `Clone` copies the handle.
///
/// Its entry point is `main`, and all of its bindings are in group 0:
///
/// | binding | what |
/// | --- | --- |
/// | 0, optional | a uniform that holds the scalars: an `f32`, `i32` or `u32`, or vectors and structs of them |
/// | 1, 2, .. | a storage buffer for each tensor, in the order of the call: `read` for an input, `read_write` for a result |
///
/// A buffer holds its tensor in row-major order, and `arrayLength` gives its length. `f32`, `i32` and `f16` are arrays
/// of those types or of their vectors, and any dtype can be taken as packed `u32` words.
///
/// ```
/// # use rushlight::{prelude::*, Kernel};
/// # let device = Device::new()?;
/// let scale = Kernel::new("scale", "
///     @group(0) @binding(0) var<uniform> factor: f32;
///     @group(0) @binding(1) var<storage, read> x: array<f32>;
///     @group(0) @binding(2) var<storage, read_write> y: array<f32>;
///
///     @compute @workgroup_size(64)
///     fn main(@builtin(global_invocation_id) id: vec3<u32>) {
///         if id.x < arrayLength(&y) { y[id.x] = factor * x[id.x]; }
///     }
/// ")?;
/// let x = Tensor::new([1.0, 2.0], &device)?.requires_grad_(true)?;
/// let call = scale.call().scalar(3).input(&x).output(x.shape(), &x);
/// let [y] = call.backward([], |_, grads| Ok(vec![Some((&grads[0] * 3.0)?)])).run([x.numel().div_ceil(64)])?;
/// y.sum(..)?.backward()?;
/// assert_eq!(y.to_vec::<f32>()?, [3.0, 6.0]);
/// assert_eq!(x.grad().unwrap().to_vec::<f32>()?, [3.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    wgsl: Arc<Wgsl>,
    interface: Arc<Interface>,
}

/// The arguments of one run of a [`Kernel`]. Each tensor takes the next binding.
#[must_use]
pub struct KernelCall {
    kernel: Kernel,
    arguments: Vec<Argument>,
    scalars: Vec<Scalar>,
    backward: Option<(Vec<usize>, Box<Rule>)>,
}

#[derive(Clone, Debug)]
enum Argument {
    Input(Tensor),
    InPlace(Tensor),
    Output { shape: Shape, dtype: DType, device: Device, zeroed: bool },
}

/// A call that has passed its checks. It holds no tensor, since the tape keeps it.
struct Checked {
    call: Custom,
    words: Vec<u32>,
    backward: Option<(Vec<usize>, Box<Rule>)>,
    /// For each buffer, whether it is new, and so has no gradient to receive.
    is_new: Vec<bool>,
}

impl Kernel {
    /// Checks `wgsl`, and returns naga's message with its line if that has a mistake. Errors and profiles call it `name`.
    #[track_caller]
    pub fn new(name: &'static str, wgsl: &str) -> Result<Kernel> {
        op(name, || {
            let (wgsl, interface) = interface::parse(name, wgsl)?;
            Ok(Kernel { wgsl: Arc::new(wgsl), interface: Arc::new(interface) })
        })
    }

    /// Starts a call.
    pub fn call(&self) -> KernelCall {
        KernelCall { kernel: self.clone(), arguments: Vec::new(), scalars: Vec::new(), backward: None }
    }
}

impl KernelCall {
    /// Adds a tensor that it reads. A view is copied first, unless it is all of its storage in order.
    pub fn input(self, tensor: &Tensor) -> Self {
        self.with(Argument::Input(tensor.clone()))
    }

    /// Adds a new result, which starts as zeros.
    pub fn output<'a>(self, shape: impl AsRef<[usize]>, options: impl Into<TensorOptions<'a>>) -> Self {
        self.with(Argument::new(shape.as_ref(), options.into(), true))
    }

    /// Adds a new result of which the kernel writes every element. That saves the dispatch that would zero it.
    pub fn output_uninit<'a>(self, shape: impl AsRef<[usize]>, options: impl Into<TensorOptions<'a>>) -> Self {
        self.with(Argument::new(shape.as_ref(), options.into(), false))
    }

    /// Adds a result that is written in place, as by any op whose name ends in `_`. It may be a view.
    pub fn in_place(self, tensor: &Tensor) -> Self {
        self.with(Argument::InPlace(tensor.clone()))
    }

    /// Gives the uniform's next number, which is converted to its declared type. A new value compiles nothing.
    pub fn scalar(mut self, value: impl Into<Scalar>) -> Self {
        self.scalars.push(value.into());
        self
    }

    /// Gives it a gradient. Without one, a backward pass that reaches the call is an error.
    ///
    /// `rule` gets the gradient of each result, and gives that of each input and each tensor written in place, in order.
    /// It finds in its context the tensors at the bindings in `saves`: an input as it was, a result as the call left it.
    pub fn backward(
        mut self,
        saves: impl AsRef<[usize]>,
        rule: impl Fn(&BackwardContext<'_>, &[Tensor]) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Self {
        self.backward = Some((saves.as_ref().to_vec(), Box::new(rule)));
        self
    }

    /// Runs it on so many workgroups along one, two or three axes, and returns its `N` results in order.
    #[track_caller]
    pub fn run<const N: usize>(self, workgroups: impl AsRef<[usize]>) -> Result<[Tensor; N]> {
        op(self.kernel.wgsl.name, || {
            let tensors = self.arguments.iter().map(Argument::tensor).collect::<Result<Vec<_>>>()?;
            self.check(&tensors, N)?;
            let call = Custom { wgsl: self.kernel.wgsl.clone(), grid: grid(workgroups.as_ref(), &tensors[0])? };
            let is_new = self.arguments.iter().map(|argument| matches!(argument, Argument::Output { .. })).collect();
            let launch = Checked { call, words: self.words()?, backward: self.backward, is_new };
            tensors[0].device().compile_custom(&self.kernel.wgsl)?;
            let results = launch.apply(&tensors)?;
            let written = self.arguments.iter().filter(|argument| !matches!(argument, Argument::Input(_)));
            let finish = |(argument, result): (&Argument, Tensor)| match argument {
                Argument::InPlace(target) => target.update(|_| Ok(result)),
                _ => Ok(result),
            };
            let results: Vec<Tensor> = written.zip(results).map(finish).collect::<Result<_>>()?;
            results.try_into().map_err(|_| invalid!("it doesn't have {N} results"))
        })
    }

    fn with(mut self, argument: Argument) -> Self {
        self.arguments.push(argument);
        self
    }

    fn check(&self, tensors: &[Tensor], results: usize) -> Result<()> {
        let (declared, writable) = (&self.kernel.interface.buffers, &self.kernel.wgsl.writable);
        ensure!(
            tensors.len() == declared.len(),
            "it has {} buffers, and was given {} tensors",
            declared.len(),
            tensors.len()
        );
        let is_tracked = tensors.iter().any(Tensor::is_tracked);
        for (index, (argument, tensor)) in self.arguments.iter().zip(tensors).enumerate() {
            tensors[0].check_same_device(tensor)?;
            declared[index].check(index + 1, tensor)?;
            let (mode, role) = if writable[index] { ("read_write", "a result") } else { ("read", "an input") };
            ensure!(
                writable[index] != matches!(argument, Argument::Input(_)),
                "{} at binding {} is declared {mode}, so it must be given as {role}",
                declared[index].name,
                index + 1
            );
            if let Argument::InPlace(target) = argument {
                target.check_write(is_tracked && target.dtype().is_float())?;
                target.check_writable()?;
            }
        }
        let count = writable.iter().filter(|writes| **writes).count();
        ensure!(count == results, "it has {count} results, and {results} were asked for");
        let mut saves = self.backward.iter().flat_map(|(saves, _)| saves);
        let stray = saves.find(|binding| !(1..=tensors.len()).contains(binding));
        stray.map_or(Ok(()), |stray| {
            Err(invalid!("binding {stray} can't be saved: its buffers are 1 to {}", tensors.len()))
        })
    }

    fn words(&self) -> Result<Vec<u32>> {
        let (declared, given) = (&self.kernel.interface.scalars, self.scalars.len());
        ensure!(declared.len() == given, "its uniform holds {} numbers, and it was given {given}", declared.len());
        let mut words = vec![0; self.kernel.wgsl.words];
        for (&(place, kind), &value) in declared.iter().zip(&self.scalars) {
            words[place] = interface::word(value, kind)?;
        }
        Ok(words)
    }
}

fn grid(workgroups: &[usize], tensor: &Tensor) -> Result<[Size; 3]> {
    // CUDA has more along the first axis only.
    let most = [tensor.device().limits().grid_axis, 65_535, 65_535];
    let fits = (1..=3).contains(&workgroups.len()) && workgroups.iter().zip(most).all(|(&count, most)| count <= most);
    ensure!(fits, "it can't run on {workgroups:?} workgroups: give one to three counts, of at most {most:?}");
    Ok(std::array::from_fn(|axis| workgroups.get(axis).map_or(Size::ONE, |&count| count.into())))
}

impl Argument {
    fn new(shape: &[usize], options: TensorOptions<'_>, zeroed: bool) -> Argument {
        let (dtype, device) = (options.dtype.unwrap_or(DType::F32), options.device.clone());
        Argument::Output { shape: shape.into(), dtype, device, zeroed }
    }

    /// What its buffer holds when the kernel starts.
    fn tensor(&self) -> Result<Tensor> {
        match self {
            Argument::Input(tensor) => Ok(tensor.clone()),
            Argument::InPlace(tensor) => tensor.copy(),
            Argument::Output { shape, dtype, device, zeroed: true } => Tensor::zeros(shape, (device, *dtype)),
            Argument::Output { shape, dtype, device, zeroed: false } => {
                check_shape(shape)?;
                Ok(Tensor::from_value(device, device.record(Op::Empty, shape, *dtype, SmallVec::new())?, shape))
            }
        }
    }
}

impl Declared {
    fn check(&self, binding: usize, tensor: &Tensor) -> Result<()> {
        let (name, dtype, shape) = (&self.name, tensor.dtype(), tensor.shape());
        let declared = self.dtype.unwrap_or(dtype);
        ensure!(declared == dtype, "{name} at binding {binding} holds {declared}, and its tensor is {dtype}");
        let (least, most) = (self.least_bytes as u64, tensor.device().limits().binding_bytes);
        let bytes = (tensor.numel() as u64 * dtype.size() as u64).next_multiple_of(4);
        ensure!(
            (least..=most).contains(&bytes),
            "{name} at binding {binding} takes {least} to {most} bytes, and its tensor of shape {shape:?} has {bytes}"
        );
        Ok(())
    }
}

impl Function for Checked {
    fn forward(&self, context: &mut ForwardContext, tensors: &[&Tensor]) -> Result<Vec<Tensor>> {
        let device = tensors[0].device();
        let whole = |value: crate::graph::Value| {
            let layout = Layout::dense(&[value.len()]);
            Operand::Read(value, layout)
        };
        let mut operands: SmallVec<_> = SmallVec::new();
        for tensor in tensors {
            let is_whole = tensor.layout().is_whole(tensor.storage().len());
            operands.push(whole(if is_whole { tensor.value() } else { tensor.cast(tensor.dtype())?.value() }));
        }
        operands.extend(self.words.iter().map(|&word| Operand::Scalar(word, DType::I32)));
        let mut after: Vec<Tensor> = tensors.iter().map(|&tensor| tensor.clone()).collect();
        if !self.call.grid.contains(&Size::ZERO) {
            let part = |number: usize| ResultSpec {
                number,
                shape: smallvec![tensors[number].numel()],
                dtype: tensors[number].dtype(),
            };
            let parts: Vec<ResultSpec> = self.call.wgsl.written().map(part).collect();
            let call = device.record_call(Op::Custom(self.call.clone()), operands, &parts)?;
            for part in &parts {
                let value = call.result(part, CheckSet::default());
                after[part.number] = Tensor::from_value(device, value, tensors[part.number].shape());
            }
        }
        self.backward.iter().flat_map(|(saves, _)| saves).for_each(|binding| context.save(&after[binding - 1]));
        Ok(self.call.wgsl.written().map(|number| after[number].clone()).collect())
    }

    fn backward(&self, context: &BackwardContext<'_>, grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let name = self.call.wgsl.name;
        let missing = || invalid!("the kernel {name} has no gradient: give its call a backward, or detach its inputs");
        let (_, rule) = self.backward.as_ref().ok_or_else(missing)?;
        let given = || (0..self.is_new.len()).filter(|&index| !self.is_new[index]);
        let wanted: Vec<bool> = given().map(|index| context.needs_grad(index)).collect();
        let gradients = rule(&BackwardContext::new(context.saved(), &wanted), grads)?;
        ensure!(
            gradients.len() == wanted.len(),
            "the backward of {name} gave {} gradients for {} tensors",
            gradients.len(),
            wanted.len()
        );
        let mut all = vec![None; self.is_new.len()];
        given().zip(gradients).for_each(|(index, gradient)| all[index] = gradient);
        Ok(all)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({})", self.wgsl.name)
    }
}

impl fmt::Debug for KernelCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KernelCall").field(&self.kernel).field(&self.arguments).field(&self.scalars).finish()
    }
}
