//! Checks each [`Feature`] of a device against a plain kernel, before a plan first relies on it.
//!
//! Drivers get subgroups and cooperative matrices wrong more often than anything else, and under the Vulkan memory model,
//! which the latter need, naga's barriers promise nothing. How `f16` is rounded is left to the driver. A feature that fails
//! its trial is not used. The trial blocks, since results would otherwise depend on when it ends. Its verdict is kept with
//! the autotuner's.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::scratch::{Scratch, ScratchBuffer};
use super::verdicts::Verdict;
use crate::backend::Limits;
use crate::compiler;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::executor::Device;
use crate::executor::time::wait_for;
use crate::graph::{
    Axis, Contract, Fold, Form, Function, Id, Inst, Op, Primitive, Program, Reduce, Size, Source, View, sizes,
};
use crate::kernels::probe::{Spread, Tally};
use crate::kernels::{Feature, Kernel, Options, Variant};

/// One for each of [`Feature::ALL`].
#[derive(Default)]
pub(super) struct Trials([Trial; Feature::ALL.len()]);

#[derive(Default)]
struct Trial {
    is_over: AtomicBool,
    has_failed: AtomicBool,
}

impl Device {
    /// The device's limits, without the features that have failed their trials.
    pub(in crate::executor) fn trusted_limits(&self) -> Limits {
        let mut limits = self.0.limits;
        for feature in Feature::ALL.into_iter().filter(|&feature| self.has_failed(feature)) {
            feature.remove_from(&mut limits);
        }
        limits
    }

    pub(in crate::executor) fn has_failed(&self, feature: Feature) -> bool {
        self.trial(feature).is_some_and(|trial| trial.has_failed.load(Relaxed))
    }

    fn trial(&self, feature: Feature) -> Option<&Trial> {
        Some(&self.0.tuner.trials.0[Feature::ALL.iter().position(|&listed| listed == feature)?])
    }

    /// Holds the trials that are still to come, for a caller after whom nothing may wait.
    pub(in crate::executor) fn finish_trials(&self) -> Result<()> {
        Feature::ALL.into_iter().try_for_each(|feature| self.passes_trial(feature).map(drop))
    }

    /// Two threads that need a feature at once may both hold its trial, so that neither waits for a lock.
    pub(in crate::executor) fn passes_trial(&self, feature: Feature) -> Result<bool> {
        if let Some(trial) = self.trial(feature).filter(|trial| !trial.is_over.load(Acquire)) {
            // Matrices are not to be blamed for a wrong conversion.
            if let Feature::Matrices(dtype) = feature {
                self.passes_trial(Feature::Halves(dtype))?;
            }
            if let Some(case) = Case::new(feature, &self.trusted_limits()) {
                trial.has_failed.fetch_or(!self.judge(case)?, Relaxed);
            }
            trial.is_over.store(true, Release);
        }
        Ok(!self.has_failed(feature))
    }

    /// In its verdict, candidate 1 is the kernel with the feature, and candidate 0 the plain one.
    fn judge(&self, case: Case) -> Result<bool> {
        let verdicts = &self.0.planner.verdicts;
        let key = verdicts.trial_key(&case.featured);
        if let Some(verdict) = verdicts.get(key) {
            return Ok(verdict.candidate == 1);
        }
        let agrees = self.agrees(case)?;
        verdicts.save(key, Verdict { candidate: agrees.into(), source: 0 });
        Ok(agrees)
    }

    fn agrees(&self, Case { plain, featured, buffers, spreads, tolerance }: Case) -> Result<bool> {
        let featured = match self.build_aside(featured) {
            Err(Error::Backend { .. }) => return Ok(false),
            other => other?,
        };
        let (plain, scratch) = (self.build_aside(plain)?, Scratch::new(self, &buffers)?);
        for &spread in spreads {
            let counts = self.aside(|| {
                for (side, instance) in [&plain, &featured].into_iter().enumerate() {
                    scratch.fill(self, side, spread)?;
                    scratch.run(instance, side, &[])?;
                }
                scratch.compare(self, spread, tolerance)
            })?;
            if Tally::of(&bytemuck::pod_collect_to_vec(&wait_for(counts)?)).wrong > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// One small program, as two kernels on the same buffers.
struct Case {
    plain: Kernel,
    featured: Kernel,
    buffers: Vec<ScratchBuffer>,
    spreads: &'static [Spread],
    tolerance: f32,
}

impl Case {
    /// `None` if the device has no kernel with the feature.
    fn new(feature: Feature, limits: &Limits) -> Option<Case> {
        // A tolerance allows for sums in another order, and for the last place of an `f16`, a `bf16` or TF32.
        let (variants, tolerance) = match feature {
            Feature::Subgroups => ([Variant::ReduceTree, Variant::ReduceSubgroup], 4e-3),
            Feature::Halves(_) => ([Variant::ElementwiseVec4; 2], 0.0),
            Feature::Matrices(DType::F16) => ([Variant::MatmulPlain, Variant::MatmulCooperative], 4e-3),
            Feature::Matrices(_) => ([Variant::MatmulPlain, Variant::MatmulCooperative], 3e-2),
        };
        let spreads = if tolerance == 0.0 { &[Spread::Wide][..] } else { &[Spread::NearOne, Spread::Gentle] };
        let kernel = |variant: Variant, limits: Limits| {
            let options = Options { limits, specialize: false, candidate: 0 };
            compiler::lower(&program(feature, variant), &limits).kernel(0, &options)
        };
        let featured = Some(kernel(variants[1], *limits)).filter(|kernel| kernel.relies_on.contains(&feature))?;
        let mut without = *limits;
        feature.remove_from(&mut without);
        let buffer = |(id, inst): (Id, &Inst)| ScratchBuffer {
            id,
            dtype: inst.dtype,
            bytes: inst.bytes().fixed(),
            written: inst.op != Op::Input,
        };
        let buffers: Vec<_> = program(feature, variants[0]).insts.iter().enumerate().map(buffer).collect();
        // The kernels that fill and compare buffers bind each one whole.
        let fits = buffers.iter().all(|buffer| limits.windows(buffer.bytes as u64) == 1);
        fits.then(|| Case { plain: kernel(variants[0], without), featured, buffers, spreads, tolerance })
    }
}

/// What a trial computes. Every value in it is stored, and all by one kernel.
fn program(feature: Feature, variant: Variant) -> Program {
    let mut insts: Vec<Inst> = Vec::new();
    let mut push = |op, shape: &[usize], dtype, operands: &[Id]| {
        let sources = operands.iter().map(|&id| Source::Read(id, View::dense(&insts[id].shape))).collect();
        insts.push(Inst { op, shape: sizes(shape), dtype, sources, live: true, forced: variant.force(0) });
        insts.len() - 1
    };
    match feature {
        // Each row is shared by several subgroups.
        Feature::Subgroups => {
            let rows = push(Op::Input, &[40, 4000], DType::F32, &[]);
            let sum = Reduce { fold: Fold::Sum, axis: Axis::of(&sizes(&[40, 4000]), 1..2) };
            push(Op::Reduce(sum), &[40], DType::F32, &[rows]);
        }
        // A half is stored, rounded in a register, and loaded.
        Feature::Halves(dtype) => {
            let (shape, cast) = (&[1 << 15], || Op::Map(Function::Cast));
            let [wide, narrow] = [DType::F32, dtype].map(|dtype| push(Op::Input, shape, dtype, &[]));
            let rounded = push(cast(), shape, dtype, &[wide]);
            let widened = push(cast(), shape, DType::F32, &[rounded]);
            push(Op::Map(Function::Apply(Primitive::Mul)), shape, DType::F32, &[narrow, widened]);
        }
        // Several ragged tiles, each of which takes several slabs.
        Feature::Matrices(dtype) => {
            let operands = [[76, 168], [168, 84]].map(|shape| push(Op::Input, &shape, dtype, &[]));
            push(Op::Contract(Contract { form: Form::Matmul, parts: Size::ONE }), &[76, 84], dtype, &operands);
        }
    }
    Program { insts }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{DTypes, MatrixUnits};
    use crate::kernels::Routine;
    use crate::{DeviceBuilder, Tensor, with_variants};

    /// The name of the kernel that does a product of `f16`, whose result must be right.
    fn cooperative_product(device: &Device) -> Result<String> {
        let whole_numbers = |shape| Tensor::randint(-3..4, shape, device)?.to_dtype(DType::F16);
        let (a, b) = (whole_numbers([150, 70])?, whole_numbers([70, 140])?);
        let product = |variant| with_variants(&[variant], || a.matmul(&b));
        let (got, profile) = device.profile(|| product(Variant::MatmulCooperative))?;
        let floats = |x: Tensor| x.to_dtype(DType::F32)?.to_vec::<f32>();
        assert!(floats(got)? == floats(product(Variant::MatmulPlain)?)?);
        Ok(profile.kernels()[0].name.clone())
    }

    #[test]
    fn matrices_that_fail_their_trial_are_not_used_and_the_verdict_is_kept() -> Result<()> {
        let folder = std::env::temp_dir().join(format!("rushlight-trial-{}", std::process::id()));
        // The adapter either has no matrices, or has wider subgroups than the kernel is written for.
        let misinformed = |builder: DeviceBuilder| {
            const MATRICES: MatrixUnits =
                MatrixUnits { dtypes: DTypes::NONE.with(DType::F16, true), ..MatrixUnits::NONE };
            builder.adjust(|limits| Limits { matrices: MATRICES, subgroup_widths: [2, 2], ..limits })
        };
        for is_known in [false, true] {
            let device = misinformed(Device::builder().index(0).autotune(true).cache_dir(Some(&folder))).build()?;
            assert_eq!(device.fallbacks(), [""; 0]);
            assert_eq!(cooperative_product(&device)?, "contract_workgroup");
            assert!(device.fallbacks()[0].starts_with("cooperative matrices are not used"));
            assert!(!is_known || device.tuning_stats().pipelines_compiled == 0);
            assert_eq!(device.0.planner.verdicts.get(failed_key(&device)).map(|verdict| verdict.candidate), Some(0));
        }
        std::fs::remove_dir_all(folder).map_err(Error::other)
    }

    fn failed_key(device: &Device) -> u128 {
        device
            .0
            .planner
            .verdicts
            .trial_key(&Case::new(Feature::Matrices(DType::F16), &device.0.limits).unwrap().featured)
    }

    #[test]
    fn subgroups_pass_their_trial_unless_a_shuffle_is_wrong() -> Result<()> {
        let device = Device::builder().index(0).build()?;
        let Some(case) = Case::new(Feature::Subgroups, &device.0.limits) else {
            assert!(!device.0.limits.subgroups);
            return Ok(());
        };
        let mut broken = Case::new(Feature::Subgroups, &device.0.limits).unwrap();
        let Routine::Shader(code) = &mut broken.featured.stages[0].routine else { unreachable!() };
        code.source = code.source.replace("subgroupShuffleXor(", "subgroupShuffle(").into();
        assert!(device.agrees(case)? && !device.agrees(broken)?);
        Ok(())
    }

    #[test]
    fn a_tolerance_admits_other_rounding_and_no_more() -> Result<()> {
        let device = Device::builder().index(0).build()?;
        for (factor, agrees) in [("1.001", true), ("1.1", false)] {
            let Some(mut case) = Case::new(Feature::Subgroups, &device.0.limits) else { break };
            let Routine::Shader(code) = &mut case.featured.stages[0].routine else { unreachable!() };
            code.source = code.source.replace("return total_0;", &format!("return total_0 * {factor};")).into();
            assert_eq!(device.agrees(case)?, agrees, "{factor}");
        }
        Ok(())
    }

    #[test]
    fn conversions_pass_their_trial_unless_they_truncate_flush_or_are_skipped() -> Result<()> {
        let device = Device::builder().index(0).build()?;
        let case = || Case::new(Feature::Halves(DType::F16), &device.0.limits);
        let Some(sound) = case() else {
            assert!(!device.0.limits.halves.contains(DType::F16));
            return Ok(());
        };
        assert!(device.agrees(sound)?);
        for (right, wrong) in [
            ("vec4<f16>(x)", "vec4<f16>(bitcast<vec4<f32>>(bitcast<vec4<u32>>(x) & vec4(0xffffe000u)))"),
            ("vec4<f16>(x)", "vec4<f16>(select(x, 0.0 * x, abs(x) < vec4(0x1p-14f)))"),
            ("f32(f16(x) * f16(settled(1.0)))", "x"),
        ] {
            let mut broken = case().unwrap();
            let Routine::Shader(code) = &mut broken.featured.stages[0].routine else { unreachable!() };
            code.source = code.source.replace(right, wrong).into();
            assert!(!device.agrees(broken)?, "{wrong}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "it needs cooperative matrices: scripts/test-validated runs it"]
    fn cooperative_kernels_are_right_at_either_width_that_a_driver_may_pick() -> Result<()> {
        let narrow =
            |limits: Limits| Limits { subgroup_widths: [1, 2].map(|n| limits.subgroup_widths[0] * n), ..limits };
        let wide = |limits: Limits| Limits { subgroup_widths: [2, 1].map(|n| limits.subgroup_widths[0] / n), ..limits };
        for adjust in [narrow, wide] {
            let device = Device::builder().index(0).adjust(adjust).build()?;
            assert_eq!(cooperative_product(&device)?, "contract_cooperative");
        }
        Ok(())
    }
}
