//! Fast Fourier transforms by Stockham's method, which needs no reordering: `shaders/fourier/join.wgsl` is one pass.

use smallvec::smallvec;

use super::hooks::Width;
use super::shader::Shader;
use super::{Anchor, Heavy, Kernel, Rewriter};
use crate::graph::{Fourier, FourierPass, Id, Inst, Op, Size};

/// A pass keeps this many complex numbers in registers, for each of up to two neighbours.
const MAX_RADIX: usize = 16;

/// The radices of a length, in as few passes as may be, with the even ones first.
fn radices(mut len: usize) -> Vec<usize> {
    let mut radices = Vec::new();
    while let Some(radix) = (2..=MAX_RADIX).rev().find(|&radix| len.is_multiple_of(radix)) {
        radices.push(radix);
        len /= radix;
    }
    radices.sort_by_key(|radix| radix % 2);
    radices
}

impl Heavy for Fourier {
    fn bindings(&self, result: usize, largest: usize) -> usize {
        2 * result.max(largest)
    }

    fn split(&self, inst: Inst, program: &mut Rewriter<'_>) -> Id {
        let Some(shape) = inst.sources[0].view().map(|view| view.shape.clone()) else { return program.push(inst) };
        let (mut source, mut done, mut last) = (inst.sources[0].clone(), Size::ONE, 0);
        let untangle = (self.pass == FourierPass::Real).then_some((FourierPass::Untangle, &inst.shape));
        let joins = radices(shape[1].fixed()).into_iter().map(|radix| {
            done = done * radix;
            (FourierPass::Join { radix, done: done / radix }, &shape)
        });
        for (pass, shape) in joins.chain(untangle) {
            let op = Op::Fourier(Fourier { pass, ..*self });
            last = program.push(Inst { op, shape: shape.clone(), sources: smallvec![source], live: false, ..inst });
            source = program.whole(last);
        }
        program.insts[last].live = inst.live;
        last
    }

    fn needs_stored(&self, _: usize) -> bool {
        false
    }

    fn build(&self, mut shader: Shader<'_>, anchor: &Anchor) -> Kernel {
        const COMPLEX: &str = include_str!("../../shaders/fourier/complex.wgsl");
        let (rows, len) = (anchor.shape[0], anchor.operands[0].view.shape[1]);
        shader.stays_in_bounds().size("len", len).define("sense", if self.inverse { "1.0" } else { "-1.0" });
        let FourierPass::Join { radix, done } = self.pass else {
            shader.scalar_hooks();
            let templates = [COMPLEX, include_str!("../../shaders/fourier/untangle.wgsl")];
            return shader.for_each("fourier_untangle", &templates, rows * (len / 2 + 1), 64.into());
        };
        let is_first = done == 1;
        let pairs = (len / radix).is_multiple_of(2) && if is_first { radix % 2 == 0 } else { done % 2 == 0 };
        let pairs = pairs && shader.can_store_four();
        let (width, each) = if pairs { (Width::Four, 2) } else { (Width::One, 1) };
        let inner = (2..=4).rev().find(|&inner| radix.is_multiple_of(inner)).unwrap_or(1);
        shader.flag("first", is_first).flag("pairs", pairs).load_hook(0, width).store_hook(width);
        shader.size("done", done).constant("each", each).constant("radix", radix).constant("half_radix", radix / 2);
        shader.constant("inner", inner).constant("outer", radix / inner).define("radix_number", format!("{radix}.0"));
        let templates = [COMPLEX, include_str!("../../shaders/fourier/join.wgsl")];
        shader.for_each("fourier", &templates, rows * len / (radix * each), (32 * radix * each).into())
    }
}
