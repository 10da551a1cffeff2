//! Checks a device's subgroups and cooperative matrices against a plain kernel, before a plan first relies on them.
//!
//! Drivers get these wrong more often than anything else, and under the Vulkan memory model, which cooperative matrices
//! need, naga's barriers promise nothing. A feature that fails its trial is not used. The trial blocks, since results
//! would otherwise depend on when it ends. Its verdict is kept with the autotuner's.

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
use crate::graph::{Axis, Contract, Fold, Form, Inst, Op, Program, Reduce, Size, Source, View, sizes};
use crate::kernels::probe::Tally;
use crate::kernels::{Feature, Kernel, Options, Variant};

/// Sums in another order, and the last place of an `f16`.
const TOLERANCE: f32 = 4e-3;

/// One for each [`Feature`].
#[derive(Default)]
pub(super) struct Trials([Trial; 2]);

#[derive(Default)]
struct Trial {
    is_over: AtomicBool,
    has_failed: AtomicBool,
}

impl Device {
    /// The device's limits, without the features that have failed their trials.
    pub(in crate::executor) fn trusted_limits(&self) -> Limits {
        let mut limits = self.0.limits;
        limits.subgroups &= !self.has_failed(Feature::Subgroups);
        limits.matrix_side.take_if(|_| self.has_failed(Feature::Matrices));
        limits
    }

    pub(in crate::executor) fn has_failed(&self, feature: Feature) -> bool {
        self.0.tuner.trials.0[feature as usize].has_failed.load(Relaxed)
    }

    /// Holds the trials that are still to come, for a caller after whom nothing may wait.
    pub(in crate::executor) fn finish_trials(&self) -> Result<()> {
        [Feature::Subgroups, Feature::Matrices].into_iter().try_for_each(|feature| self.passes_trial(feature).map(drop))
    }

    /// Two threads that need a feature at once may both hold its trial, so that neither waits for a lock.
    pub(in crate::executor) fn passes_trial(&self, feature: Feature) -> Result<bool> {
        let trial = &self.0.tuner.trials.0[feature as usize];
        if !trial.is_over.load(Acquire) {
            if let Some(case) = Case::new(feature, &self.0.limits) {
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

    fn agrees(&self, Case { plain, featured, buffers }: Case) -> Result<bool> {
        let featured = match self.build_aside(featured) {
            Err(Error::Backend { .. }) => return Ok(false),
            other => other?,
        };
        let (plain, scratch) = (self.build_aside(plain)?, Scratch::new(self, &buffers)?);
        for gentle in [false, true] {
            let counts = self.aside(|| {
                for (side, instance) in [&plain, &featured].into_iter().enumerate() {
                    scratch.fill(self, side, gentle)?;
                    scratch.run(instance, side, &[])?;
                }
                scratch.compare(self, gentle, TOLERANCE)
            })?;
            if Tally::of(&bytemuck::pod_collect_to_vec(&wait_for(counts)?)).wrong > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// One small op, as two kernels on the same buffers.
struct Case {
    plain: Kernel,
    featured: Kernel,
    buffers: Vec<ScratchBuffer>,
}

impl Case {
    /// `None` if the device has no kernel with the feature.
    fn new(feature: Feature, limits: &Limits) -> Option<Case> {
        let (inputs, op, result, dtype, variants): (&[&[usize]], _, &[usize], _, _) = match feature {
            // Each row is shared by several subgroups.
            Feature::Subgroups => {
                let sum = Op::Reduce(Reduce { fold: Fold::Sum, axis: Axis::of(&sizes(&[40, 4000]), 1..2) });
                (&[&[40, 4000]], sum, &[40], DType::F32, [Variant::ReduceTree, Variant::ReduceSubgroup])
            }
            // Several ragged tiles, each of which goes through its two slabs several times.
            Feature::Matrices => {
                let product = Op::Contract(Contract { form: Form::Matmul, parts: Size::ONE });
                let variants = [Variant::MatmulPlain, Variant::MatmulCooperative];
                (&[&[76, 168], &[168, 84]], product, &[76, 84], DType::F16, variants)
            }
        };
        let inst =
            |op, shape: &[usize], sources, forced| Inst { op, shape: sizes(shape), dtype, sources, live: true, forced };
        let kernel = |variant: Variant| {
            let mut insts: Vec<Inst> =
                inputs.iter().map(|shape| inst(Op::Input, shape, Default::default(), 0)).collect();
            let sources =
                inputs.iter().enumerate().map(|(id, shape)| Source::Read(id, View::dense(&sizes(shape)))).collect();
            insts.push(inst(op.clone(), result, sources, variant.force(0)));
            compiler::lower(&Program { insts }, limits)
                .kernel(0, &Options { limits: *limits, specialize: false, candidate: 0 })
        };
        let featured = Some(kernel(variants[1])).filter(|kernel| kernel.relies_on == Some(feature))?;
        let buffer = |(id, shape): (usize, &&[usize])| {
            let bytes = shape.iter().product::<usize>() * dtype.size();
            ScratchBuffer { id, dtype, bytes, written: id == inputs.len() }
        };
        let buffers = inputs.iter().chain([&result]).enumerate().map(buffer).collect();
        Some(Case { plain: kernel(variants[0]), featured, buffers })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
            builder.adjust(|limits| Limits { matrix_side: Some(8), subgroup_widths: [2, 2], ..limits })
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
        device.0.planner.verdicts.trial_key(&Case::new(Feature::Matrices, &device.0.limits).unwrap().featured)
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
