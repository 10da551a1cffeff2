//! Assembles one kernel: its template, the hooks that fusion fills in, its bindings and its run-time arguments.

use std::borrow::Cow;
use std::fmt::Write;

use smallvec::smallvec;

use super::binding::{Binding, Touch};
use super::template::{self, Names};
use super::{Argument, Code, Context, Feature, Group, Kernel, Offset, Output, Variant};
use crate::backend::{Limits, Trust};
use crate::dtype::DType;
use crate::graph::{Id, Inst, Op, Size, View};

/// Kernels over fewer elements than this gain nothing from constant sizes, and are shared more widely without.
const WORTH_SPECIALIZING: usize = 1 << 14;

pub(crate) struct Shader<'a> {
    pub context: Context<'a>,
    pub limits: &'a Limits,
    /// Only an elementwise kernel has several groups. Hooks are written for one at a time.
    pub groups: &'a [Group],
    pub group: &'a Group,
    /// The generated hooks.
    pub code: String,
    /// Whether it may be written for just these sizes.
    pub is_for_these_sizes: bool,
    /// Whether sizes are constants in its source.
    specialize: bool,
    is_in_bounds: bool,
    candidates: usize,
    /// How many times it is dispatched.
    pub passes: usize,
    relies_on: Vec<Feature>,
    /// The dtype that WGSL's `f16` stands for, once one has been claimed.
    half: Option<DType>,
    names: Names,
    bindings: Vec<Binding>,
    /// Each with its WGSL type.
    arguments: Vec<(Argument, &'static str)>,
}

/// How a kernel is launched.
pub(super) struct Extent {
    pub name: &'static str,
    pub workgroups: Size,
    /// Roughly, the operations that it does.
    pub work: Size,
}

impl<'a> Shader<'a> {
    pub fn new(groups: &'a [Group], context: Context<'a>) -> Self {
        let group = &groups[0];
        let operands = group.anchor.iter().flat_map(|anchor| &anchor.operands);
        let counts = operands.map(|operand| operand.view.numel()).chain([group.len]);
        let is_for_these_sizes = context.options.specialize && counts.clone().all(|count| count.constant().is_some());
        let is_large = || counts.fold(Size::ZERO, Size::max) >= WORTH_SPECIALIZING;
        Shader {
            context,
            limits: &context.options.limits,
            groups,
            group,
            code: String::new(),
            is_for_these_sizes,
            specialize: is_for_these_sizes && groups.len() == 1 && is_large(),
            is_in_bounds: false,
            candidates: 1,
            passes: 1,
            relies_on: Vec::new(),
            half: None,
            names: Names::default(),
            bindings: vec![],
            // It is what `opaque` hides values behind.
            arguments: vec![(Argument::constant(0), "u32")],
        }
    }

    /// Promises that every index comes from sizes or is clamped, so that the driver need check none. The variants for
    /// software adapters gain nothing by that, since such a driver checks for itself.
    pub fn stays_in_bounds(&mut self) -> &mut Self {
        let is_forced_to_software = Variant::among(Variant::FOR_SOFTWARE, self.groups[0].forced).is_some();
        self.is_in_bounds = !self.limits.software && !is_forced_to_software;
        self
    }

    /// Offers the autotuner some `others` beside what the rule has `chosen`, and returns the one to build. All must sum
    /// in the same order, so that tuning changes no bit of a result.
    pub fn candidate<T: PartialEq>(&mut self, chosen: T, others: impl IntoIterator<Item = T>) -> T {
        let mut others: Vec<T> = others.into_iter().filter(|other| *other != chosen).collect();
        self.candidates = 1 + others.len();
        match self.context.options.candidate.checked_sub(1) {
            Some(index) if index < others.len() => others.swap_remove(index),
            _ => chosen,
        }
    }

    /// Lets the kernel use a feature.
    pub fn rely_on(&mut self, feature: Feature) -> &mut Self {
        if !self.relies_on.contains(&feature) {
            self.relies_on.push(feature);
        }
        self
    }

    /// Makes WGSL's `f16` stand for `dtype`, unless it stands for another already.
    pub fn claim_half(&mut self, dtype: DType) -> bool {
        *self.half.get_or_insert(dtype) == dtype
    }

    /// Whether the kernel holds `dtype` as `f16`, and leaves its conversions to the device.
    pub fn converts(&mut self, dtype: DType) -> bool {
        let converts = self.limits.halves.contains(dtype) && self.claim_half(dtype);
        if converts {
            self.rely_on(Feature::Halves(dtype));
        }
        converts
    }

    /// Whether storing one element of some output may take an atomic, because it shares a word with others.
    pub fn stores_atomically(&self) -> bool {
        self.group.outputs.iter().map(|output| self.context.inst(output.value).dtype).any(|dtype| match dtype.size() {
            2 => !self.limits.halves.contains(dtype) && !self.limits.shorts,
            size => size == 1,
        })
    }

    /// WGSL for a word of the WGSL type `ty` that the kernel is given at run time.
    pub fn argument(&mut self, argument: Argument, ty: &'static str) -> String {
        self.arguments.push((argument, ty));
        format!("args.w{}", self.arguments.len() - 1)
    }

    /// WGSL for a `u32` size or stride. A negative stride wraps, as the arithmetic on it does.
    pub fn number(&mut self, number: Size) -> String {
        match number.constant() {
            Some(number) if self.specialize => format!("{}u", number as u32),
            _ => self.argument(Argument::Number(number), "u32"),
        }
    }

    pub fn offset(&mut self, offset: &Offset) -> String {
        if offset.is_zero() { "0u".into() } else { self.argument(Argument::Offset(offset.clone()), "u32") }
    }

    /// Gives `$name` a text.
    pub fn define(&mut self, name: impl Into<Cow<'static, str>>, text: impl ToString) -> &mut Self {
        self.names.texts.insert(name.into(), text.to_string());
        self
    }

    /// Sets a flag that one of its templates declares.
    pub fn flag(&mut self, name: impl Into<Cow<'static, str>>, holds: bool) -> &mut Self {
        self.names.flags.insert(name.into(), holds);
        self
    }

    /// Gives `$name` a `u32` that is always part of the source.
    pub fn constant(&mut self, name: impl Into<Cow<'static, str>>, value: usize) -> &mut Self {
        self.define(name, format_args!("{value}u"))
    }

    /// Gives `$name` a `u32` that is part of the source only if the kernel is specialised.
    pub fn size(&mut self, name: impl Into<Cow<'static, str>>, size: impl Into<Size>) -> &mut Self {
        let text = self.number(size.into());
        self.define(name, text)
    }

    /// Like `size`, for a number that is so often 1 that this case deserves its own source.
    pub fn size_or_one(&mut self, name: impl Into<Cow<'static, str>>, size: impl Into<Size>) -> &mut Self {
        let size = size.into();
        if size == 1 { self.constant(name, 1) } else { self.size(name, size) }
    }

    /// Gives `$name` a `u32` that is never part of the source.
    pub fn word(&mut self, name: impl Into<Cow<'static, str>>, size: impl Into<Size>) -> &mut Self {
        let text = self.argument(Argument::Number(size.into()), "u32");
        self.define(name, text)
    }

    /// Gives `$name` the `f32` with these bits, which is read at run time.
    pub fn float(&mut self, name: impl Into<Cow<'static, str>>, bits: Size) -> &mut Self {
        let text = self.argument(Argument::Number(bits), "f32");
        self.define(name, text)
    }

    /// The name of the function through which a hook touches `value`.
    pub fn accessor(&mut self, value: Id, touch: Touch) -> String {
        let index = self.binding(value);
        format!("{}_{}", self.bindings[index].touch(touch), index + 1)
    }

    /// Like `accessor`, for the words of a value, whatever its dtype. Nothing else in the kernel may touch that value.
    pub fn word_accessor(&mut self, value: Id, touch: Touch) -> String {
        let words = Inst::leaf(Op::Empty, smallvec![self.context.inst(value).bytes().div_ceil(4)], DType::I32);
        self.bindings.push(Binding::new(self.context.buffer(value), &words, false, self.limits));
        self.accessor(value, touch)
    }

    /// Like `accessor`, for a read that gives a half as `f16` where it can, and anything else as usual.
    pub fn raw_reader(&mut self, value: Id, touch: Touch) -> String {
        let (index, reader) = (self.binding(value), self.accessor(value, touch));
        let Binding { converts, windows, .. } = self.bindings[index];
        if converts && windows == 1 { reader.replace("read", "raw") } else { reader }
    }

    /// The place of the binding that holds `value`, which is added if it is new.
    fn binding(&mut self, value: Id) -> usize {
        let (buffer, inst) = (self.context.buffer(value), self.context.inst(value));
        self.bindings.iter().position(|binding| binding.buffer == buffer).unwrap_or_else(|| {
            let converts = self.converts(inst.dtype);
            self.bindings.push(Binding::new(buffer, inst, converts, self.limits));
            self.bindings.len() - 1
        })
    }

    /// Finishes a kernel whose templates define `each(i)`, to be run for `count` indices at about `cost` operations each.
    pub(super) fn for_each(mut self, name: &'static str, templates: &[&str], count: Size, cost: Size) -> Kernel {
        const WORKGROUP: usize = 128;
        self.size("invocations", count).constant("workgroup", WORKGROUP);
        let launch = Extent { name, workgroups: count.div_ceil(WORKGROUP), work: count * cost };
        self.finish(&[templates, &[include_str!("../../shaders/for_each.wgsl")]].concat(), launch)
    }

    pub(super) fn finish(mut self, templates: &[&str], launch: Extent) -> Kernel {
        // Workgroups are numbered along two axes, and a kernel ignores the few that this adds.
        let rows = launch.workgroups.div_ceil(self.limits.grid_axis);
        let grid = [launch.workgroups.div_ceil(rows), rows, Size::ONE];
        let columns = if rows == 1 { "0u".into() } else { self.number(grid[0]) };
        self.define("grid_columns", columns);

        let work =
            launch.work + self.groups.iter().map(|group| group.len * (16 + group.body.steps().len())).sum::<Size>();
        let is_long = work > Size::of_bytes(self.limits.long_work);
        let first = if is_long { self.argument(Argument::FirstWorkgroup, "u32") } else { "0u".into() };
        self.define("first_workgroup", first);

        let writable = self.bindings.iter().map(|binding| binding.writes).collect();
        let code = Code {
            trust: if self.is_in_bounds { Trust::InBounds } else { Trust::Ours },
            windows: self.bindings.iter().map(|binding| binding.windows).collect(),
            passes: self.passes,
            is_long,
            ..Code::new(&self.source(templates), writable, grid, work)
        };
        let bytes_read = self.groups.iter().map(bytes_read).sum();
        let bytes_written = self.groups.iter().map(|group| self.bytes_written(group)).sum();
        let buffers = self.bindings.iter().map(|binding| binding.buffer).collect();
        let arguments = self.arguments.into_iter().map(|(argument, _)| argument).collect();
        Kernel {
            candidates: self.candidates,
            relies_on: self.relies_on,
            bytes_read,
            bytes_written,
            ..Kernel::of_shader(launch.name, code, buffers, arguments)
        }
    }

    fn source(&self, templates: &[&str]) -> String {
        let flags = [
            ("halves", self.half.is_some()),
            ("bfloat", self.half == Some(DType::BF16)),
            ("shorts", self.bindings.iter().any(|binding| binding.has_shorts(self.limits))),
            ("matrices", self.relies_on.iter().any(|feature| matches!(feature, Feature::Matrices(_)))),
        ];
        let mut source = String::new();
        if flags.iter().any(|(_, holds)| *holds) {
            let flags = flags.into_iter().map(|(name, holds)| (name.into(), holds)).collect();
            template::expand(
                include_str!("../../shaders/extensions.wgsl"),
                &Names { flags, ..Names::default() },
                &mut source,
            );
        }
        source.push_str("struct Args {\n");
        for (index, (_, ty)) in self.arguments.iter().enumerate() {
            let _ = writeln!(source, "    w{index}: {ty},");
        }
        source.push_str("}\n");
        template::expand(include_str!("../../shaders/common.wgsl"), &self.names, &mut source);
        let mut slot = 1;
        for (index, binding) in self.bindings.iter().enumerate() {
            binding.declare(index + 1, slot, self.limits, &mut source);
            slot += binding.windows;
        }
        source.push_str(&self.code);
        template::expand_all(templates, &self.names, &mut source);
        template::link(&mut source);
        if self.is_in_bounds {
            // Pipelines are cached by their sources, and whoever reads or compiles one elsewhere needs to know too.
            source.push_str("\n// Compiled without bounds checks.\n");
        }
        source
    }

    fn bytes_written(&self, group: &Group) -> Size {
        let stored = |output: &Output| {
            let inst = self.context.inst(output.value);
            if output.swept || inst.result_of().is_some() { inst.bytes() } else { group.len * inst.dtype.size() }
        };
        group.outputs.iter().map(stored).sum()
    }
}

fn bytes_read(group: &Group) -> Size {
    let operands = group.anchor.iter().flat_map(|anchor| &anchor.operands);
    let prologues: Size = operands.map(|operand| operand.expr.bytes_read(distinct(&operand.view))).sum();
    prologues + group.body.bytes_read(group.len)
}

/// The WGSL type in which kernels hold a dtype.
pub(super) fn wgsl_type(dtype: DType) -> &'static str {
    match dtype.wide() {
        DType::F32 => "f32",
        DType::I64 => "vec2<u32>",
        _ => "i32",
    }
}

fn distinct(view: &View) -> Size {
    view.dims().filter(|dim| dim.1 != 0).map(|dim| dim.0).product()
}
