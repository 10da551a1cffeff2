//! Programs as proptest makes and shrinks them, and the runs of one that must agree.

use std::fmt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rushlight::prelude::{DType, Device};
use rushlight::{Result, Variant};

use crate::args::Random;
use crate::ops::all_ops;
use crate::run::{self, Mode, Round};

const KINDS: [&[Variant]; 6] =
    [Variant::ELEMENTWISE, Variant::REDUCE, Variant::MATMUL, Variant::CONV, Variant::RESAMPLE, Variant::ATTENTION];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    Compile,
    NoGrad,
    PreserveSaved,
    Autocast,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub op: usize,
    pub seed: u32,
    /// Whether its results are read at once.
    pub reads: bool,
    /// The scope that so many of the steps after it run in.
    pub opens: Option<(Scope, usize)>,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub(crate) steps: Vec<Step>,
    /// Chooses the dtypes, the sizes, the device and the forced variants.
    setting: u32,
}

/// One with the adapter's limits, and one with wgpu's defaults. Both fill their buffers with garbage.
pub struct Devices([Device; 2]);

impl Devices {
    pub fn open() -> Result<Devices> {
        let open = |modest| Device::builder().default_limits(modest).poison_buffers(true).autotune(false).build();
        Ok(Devices([open(false)?, open(true)?]))
    }

    pub fn first(&self) -> &Device {
        &self.0[0]
    }
}

pub fn programs(most_steps: usize) -> impl Strategy<Value = Program> {
    let weighted: Vec<usize> = all_ops().iter().enumerate().flat_map(|(place, op)| vec![place; op.weight]).collect();
    let scopes = [Scope::Compile, Scope::NoGrad, Scope::NoGrad, Scope::PreserveSaved, Scope::Autocast];
    let opens = proptest::option::weighted(0.1, (proptest::sample::select(scopes.to_vec()), 1..4usize));
    let step = (
        proptest::sample::select(weighted).no_shrink(),
        any::<u32>().no_shrink(),
        proptest::bool::weighted(0.06),
        opens,
    );
    let step = step.prop_map(|(op, seed, reads, opens)| Step { op, seed, reads, opens });
    (proptest::collection::vec(step, 1..=most_steps), any::<u32>().no_shrink())
        .prop_map(|(steps, setting)| Program { steps, setting })
}

/// A runner whose cases depend on `seed` alone.
pub fn runner(seed: u64, cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(seed);
    TestRunner::new(Config { cases, rng_seed, failure_persistence: None, max_shrink_iters: 200, ..Config::default() })
}

impl Program {
    fn choice(&self, topic: u64) -> Random {
        Random(u64::from(self.setting) << 8 | topic)
    }

    pub(crate) fn dtypes(&self) -> &'static [DType] {
        use DType::*;
        let mixed: [&[DType]; 7] = [
            &[F32, I32],
            &[F16],
            &[BF16, F32],
            &[U8, I32, Bool],
            &[U8],
            &[I64, I8, I32],
            &[F32, F16, BF16, I64, I32, I8, U8, Bool],
        ];
        mixed.get(self.choice(0).below(16)).copied().unwrap_or(&[F32])
    }

    /// The large ones get kernels that are specialised, vectorised and split without being forced.
    pub(crate) fn sizes(&self) -> &'static [usize] {
        match self.choice(1).below(40) {
            0 => &[1, 4, 128, 130, 257],
            1..10 => &[4, 4, 8],
            _ => &[1, 2, 3, 3, 4, 5, 7],
        }
    }

    /// Runs it in three rounds: twice with other data, scalars, offsets and kept handles, and then with other sizes.
    pub fn check(&self, devices: &Devices) -> Result<(), String> {
        let (device, mut choice) = (&devices.0[usize::from(self.choice(2).below(8) == 0)], self.choice(3));
        let forced = KINDS.map(|kind| choice.pick(kind));
        let mode =
            |is_compiled, variants, keeps| Mode { is_compiled, variants, keeps: u64::from(self.setting) + keeps };
        let rounds = [
            (false, vec![mode(true, &[], 0), mode(true, &[Variant::Unfused], 0), mode(true, &forced, 0)]),
            (false, vec![mode(true, &[], 0), mode(true, &[], 1), mode(false, &[], 1)]),
            (true, vec![mode(true, &[], 0)]),
        ];
        for (salt, (is_resized, modes)) in (1..).zip(rounds) {
            let round = Round { salt, is_resized };
            let reference = run::reference(self, device, round);
            for mode in modes {
                run::replay(self, device, round, &reference, mode).check(&reference.seen).map_err(|problem| {
                    format!("{problem}\nin {round:?}, {mode:?}, of\n  {}", reference.seen.log.join("\n  "))
                })?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", all_ops()[self.op].name, self.seed, if self.reads { ", read" } else { "" })?;
        self.opens.map_or(Ok(()), |(scope, length)| write!(f, ", then {length} in {scope:?}"))
    }
}
