//! Assembles one kernel: its template, the hooks that fusion fills in, its bindings and its run-time arguments.

use std::borrow::Cow;
use std::fmt::Write;

use super::binding::{Binding, Touch};
use super::template::{self, Names};
use super::{Argument, Context, Feature, Group, Kernel, Offset, Output};
use crate::dtype::DType;
use crate::graph::{Id, View};

/// Kernels over fewer elements than this gain nothing from constant sizes, and are shared more widely without.
const WORTH_SPECIALIZING: usize = 1 << 14;

pub(super) struct Shader<'a> {
    pub context: &'a Context<'a>,
    /// Only an elementwise kernel has several groups. Hooks are written for one at a time.
    pub groups: &'a [Group],
    pub group: &'a Group,
    /// The generated hooks.
    pub code: String,
    specialize: bool,
    candidates: usize,
    relies_on: Option<Feature>,
    names: Names,
    bindings: Vec<Binding>,
    /// Each with its WGSL type.
    arguments: Vec<(Argument, &'static str)>,
}

/// How a kernel is launched.
pub(super) struct Launch {
    pub name: &'static str,
    pub workgroups: usize,
    /// Roughly, the operations that it does.
    pub work: usize,
}

impl<'a> Shader<'a> {
    pub fn new(groups: &'a [Group], context: &'a Context<'a>) -> Self {
        let group = &groups[0];
        let operands = group.anchor.iter().flat_map(|anchor| &anchor.operands);
        let largest = operands.map(|operand| operand.view.numel()).fold(group.len, usize::max);
        let specialize = context.specialize && groups.len() == 1 && largest >= WORTH_SPECIALIZING;
        Shader {
            context,
            groups,
            group,
            code: String::new(),
            specialize,
            candidates: 1,
            relies_on: None,
            names: Names::default(),
            bindings: vec![],
            // It is what `opaque` hides values behind.
            arguments: vec![(Argument::Fixed(0), "u32")],
        }
    }

    /// Offers the autotuner some `others` beside what the rule has `chosen`, and returns the one to build. All must sum
    /// in the same order, so that tuning changes no bit of a result.
    pub fn candidate<T: PartialEq>(&mut self, chosen: T, others: impl IntoIterator<Item = T>) -> T {
        let mut others: Vec<T> = others.into_iter().filter(|other| *other != chosen).collect();
        self.candidates = 1 + others.len();
        match self.context.candidate.checked_sub(1) {
            Some(index) if index < others.len() => others.swap_remove(index),
            _ => chosen,
        }
    }

    /// Lets the kernel use a feature. With cooperative matrices it reads `f16` with the device's own conversion, which
    /// cancels against the one back to `f16`.
    pub fn rely_on(&mut self, feature: Feature) -> &mut Self {
        self.relies_on = Some(feature);
        self
    }

    /// WGSL for a word of the WGSL type `ty` that the kernel is given at run time.
    pub fn argument(&mut self, argument: Argument, ty: &'static str) -> String {
        self.arguments.push((argument, ty));
        format!("args.w{}", self.arguments.len() - 1)
    }

    /// WGSL for a `u32` size or stride. A negative stride wraps, as the arithmetic on it does.
    pub fn number(&mut self, number: isize) -> String {
        if self.specialize {
            format!("{}u", number as u32)
        } else {
            self.argument(Argument::Fixed(number as u32), "u32")
        }
    }

    pub fn offset(&mut self, offset: &Offset) -> String {
        if offset.terms.is_empty() { "0u".into() } else { self.argument(Argument::Offset(offset.clone()), "u32") }
    }

    /// Gives `$name` a text.
    pub fn define(&mut self, name: impl Into<Cow<'static, str>>, text: impl ToString) -> &mut Self {
        self.names.insert(name.into(), text.to_string());
        self
    }

    /// Gives `$name` a `u32` that is always part of the source.
    pub fn constant(&mut self, name: impl Into<Cow<'static, str>>, value: usize) -> &mut Self {
        self.define(name, format_args!("{value}u"))
    }

    /// Gives `$name` a `u32` that is part of the source only if the plan is specialised.
    pub fn size(&mut self, name: impl Into<Cow<'static, str>>, size: usize) -> &mut Self {
        let text = self.number(size as isize);
        self.define(name, text)
    }

    /// Like `size`, for a number that is so often 1 that this case deserves its own source.
    pub fn size_or_one(&mut self, name: impl Into<Cow<'static, str>>, size: usize) -> &mut Self {
        if size == 1 { self.constant(name, 1) } else { self.size(name, size) }
    }

    /// Gives `$name` an `f32` that is read at run time.
    pub fn float(&mut self, name: impl Into<Cow<'static, str>>, value: f32) -> &mut Self {
        let text = self.argument(Argument::Fixed(value.to_bits()), "f32");
        self.define(name, text)
    }

    /// The name of the function through which a hook touches `value`.
    pub fn accessor(&mut self, value: Id, touch: Touch) -> String {
        let (buffer, inst) = (self.context.buffers[value], &self.context.program.insts[value]);
        let index = self.bindings.iter().position(|binding| binding.buffer == buffer).unwrap_or_else(|| {
            self.bindings.push(Binding::new(buffer, inst.dtype, self.context.limits.windows(inst.bytes() as u64)));
            self.bindings.len() - 1
        });
        format!("{}_{}", self.bindings[index].touch(touch), index + 1)
    }

    pub fn finish(mut self, templates: &[&str], launch: Launch) -> Kernel {
        // Workgroups are numbered along two axes, and a kernel ignores the few that this adds.
        let rows = launch.workgroups.div_ceil(self.context.limits.grid_axis);
        let grid = [launch.workgroups.div_ceil(rows) as u32, rows as u32, 1];
        let columns = if rows == 1 { "0u".into() } else { self.number(grid[0] as isize) };
        self.define("grid_columns", columns);

        let groups = self.groups;
        let total = |measure: &dyn Fn(&Group) -> usize| groups.iter().map(measure).sum::<usize>() as u64;
        let work = launch.work as u64 + total(&|group| group.len * (16 + group.body.steps().len()));
        let is_long = work > self.context.limits.long_work;
        let first = if is_long { self.argument(Argument::FirstWorkgroup, "u32") } else { "0u".into() };
        self.define("first_workgroup", first);

        let matrices = self.relies_on == Some(Feature::Matrices);
        let mut source = String::from(if matrices { include_str!("../../shaders/matrices.wgsl") } else { "" });
        source.push_str("struct Args {\n");
        for (index, (_, ty)) in self.arguments.iter().enumerate() {
            let _ = writeln!(source, "    w{index}: {ty},");
        }
        source.push_str("}\n");
        template::expand(include_str!("../../shaders/common.wgsl"), &self.names, &mut source);
        let mut slot = 1;
        for (index, binding) in self.bindings.iter().enumerate() {
            binding.declare(index + 1, slot, self.context.limits, matrices, &mut source);
            slot += binding.windows;
        }
        source.push_str(&self.code);
        for text in templates {
            template::expand(text, &self.names, &mut source);
        }
        template::link(&mut source);

        let bytes_read = total(&|group| {
            let operands = group.anchor.iter().flat_map(|anchor| &anchor.operands);
            let prologues: usize = operands.map(|operand| operand.expr.bytes_read(distinct(&operand.view))).sum();
            prologues + group.body.bytes_read(group.len)
        });
        let bytes_written = total(&|group| {
            let stored = |output: &Output| {
                let inst = &self.context.program.insts[output.value];
                if output.swept { inst.bytes() } else { group.len * inst.dtype.size() }
            };
            group.outputs.iter().map(stored).sum()
        });
        Kernel {
            name: launch.name,
            source,
            buffers: self.bindings.iter().map(|binding| binding.buffer).collect(),
            writable: self.bindings.iter().map(|binding| binding.writes).collect(),
            windows: self.bindings.iter().map(|binding| binding.windows).collect(),
            arguments: self.arguments.into_iter().map(|(argument, _)| argument).collect(),
            grid,
            passes: 1,
            candidates: self.candidates,
            work,
            is_long,
            relies_on: self.relies_on,
            bytes_read,
            bytes_written,
            ..Kernel::default()
        }
    }
}

/// The WGSL type in which kernels hold a dtype.
pub(super) fn wgsl_type(dtype: DType) -> &'static str {
    if dtype.is_float() { "f32" } else { "i32" }
}

fn distinct(view: &View) -> usize {
    view.dims().filter(|dim| dim.1 != 0).map(|dim| dim.0).product()
}
