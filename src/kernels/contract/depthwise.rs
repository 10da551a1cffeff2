//! Convolutions in which each group has one input channel. They have nothing to tile, and work straight from the
//! window.
//!
//! An invocation takes a *run* of neighbours along a row. Their windows overlap, so it loads each element under them
//! once.

use crate::backend::Limits;
use crate::graph::{ConvPass, Form, Size, Window};
use crate::kernels::Kernel;
use crate::kernels::hooks::Width;
use crate::kernels::shader::{Extent, Shader};

/// The widest window and the longest stride that are unrolled.
const MAX_WIDTH: usize = 31;
const MAX_STRIDE: usize = 4;
/// The most rows of windows, or runs, that one invocation sums.
const MAX_LOOP: usize = 1024;

pub(super) struct Depthwise {
    pass: ConvPass,
    window: Window,
    /// The output channels of each input channel.
    multiplier: Size,
    /// The input's gradient for that pass, and else the output or its gradient.
    walked: [Size; 4],
    software: bool,
}

impl Depthwise {
    /// `None` for any other contraction.
    pub fn of(form: &Form, a: &[Size], result: &[Size], limits: &Limits) -> Option<Depthwise> {
        let Form::Conv { pass, window, groups } = *form else { return None };
        let (weight, walked) = if pass == ConvPass::WeightGradient { (result, a) } else { (a, result) };
        let multiplier = weight[0] / groups;
        let rows = window.kernel[0] * if pass == ConvPass::InputGradient { multiplier } else { Size::ONE };
        let unrolls = window.kernel[1] <= MAX_WIDTH && window.stride[1] <= MAX_STRIDE;
        let (walked, software) = (walked.try_into().ok()?, limits.software);
        (weight[1] == 1 && unrolls && rows <= MAX_LOOP).then_some(Depthwise {
            pass,
            window,
            multiplier,
            walked,
            software,
        })
    }

    /// In the input's gradient a run is whole strides, so that every run meets the window in the same way.
    fn run(&self) -> usize {
        if self.pass == ConvPass::InputGradient && self.window.stride[1] == 3 { 3 } else { 4 }
    }

    fn runs_per_row(&self) -> Size {
        self.walked[3].div_ceil(self.run())
    }

    fn runs_per_channel(&self) -> Size {
        self.walked[0] * self.walked[2] * self.runs_per_row()
    }

    /// The invocations that share each row of the weight's gradient.
    fn team(&self) -> usize {
        if self.software { 8 } else { 128 }
    }

    pub fn parts(&self) -> Size {
        if self.pass != ConvPass::WeightGradient {
            return Size::ONE;
        }
        let (each, teams) = (self.runs_per_channel().div_ceil(self.team()), self.walked[1] * self.window.kernel[0]);
        let filling = (Size::from(if self.software { 16 } else { 2048 }) / teams).min(each / 16);
        each.div_ceil(MAX_LOOP).max(if filling >= 4 { filling } else { Size::ONE })
    }

    /// The column of `b`, from that of the run's start, which a member of the run meets at a column of the window.
    fn meeting(&self, member: usize, tap: usize) -> Option<isize> {
        let [stride, padding, dilation] =
            [self.window.stride, self.window.padding, self.window.dilation].map(|sizes| sizes[1] as isize);
        let (member, reach) = (member as isize, tap as isize * dilation - padding);
        match self.pass {
            ConvPass::InputGradient => ((member - reach) % stride == 0).then_some((member - reach) / stride),
            ConvPass::Forward | ConvPass::WeightGradient => Some(member * stride + reach),
        }
    }

    /// Finishes a kernel whose form has named the window and the strides.
    pub fn build(&self, mut shader: Shader<'_>, parts: Size, work: Size) -> Kernel {
        let (run, mut columns) = (self.run(), Vec::new());
        for (member, tap) in (0..run).flat_map(|member| (0..self.window.kernel[1]).map(move |tap| (member, tap))) {
            let Some(column) = self.meeting(member, tap) else { continue };
            let index = columns.iter().position(|&known| known == column).unwrap_or_else(|| {
                shader.constant(format!("column_{}", columns.len()), column as u32 as usize);
                columns.push(column);
                columns.len() - 1
            });
            shader.flag(format!("meets_{member}_{tap}"), true).define(format!("met_{member}_{tap}"), index);
        }
        shader.constant("columns", columns.len()).constant("run", run).size("runs_per_row", self.runs_per_row());
        shader.load_hook(0, Width::One).load_hook(1, Width::One);

        let runs = self.runs_per_channel();
        let (source, workgroup, workgroups) = if self.pass == ConvPass::WeightGradient {
            shader.size("runs", runs).size("part_runs", runs.div_ceil(parts)).store_hook(Width::One);
            let source = include_str!("../../../shaders/depthwise/weight_gradient.wgsl");
            (source, self.team(), parts * self.walked[1] * self.window.kernel[0])
        } else {
            let store_quads = run == 4 && self.walked[3].is_multiple_of(4) && shader.can_store_four();
            shader.flag("store_quads", store_quads).store_hook(if store_quads { Width::Four } else { Width::One });
            shader.size("runs", runs * self.walked[1]).flag("forward", self.pass == ConvPass::Forward);
            shader.size_or_one("multiplier", self.multiplier);
            let workgroup = shader.candidate(128, [64, 256]);
            (
                include_str!("../../../shaders/depthwise/slide.wgsl"),
                workgroup,
                (runs * self.walked[1]).div_ceil(workgroup),
            )
        };
        shader.constant("workgroup", workgroup);
        let sources = [include_str!("../../../shaders/depthwise/row.wgsl"), source];
        shader.finish(&sources, Extent { name: "conv_depthwise", workgroups, work })
    }
}
