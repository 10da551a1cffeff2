//! Runs each platform's work on wgpu's `noop` back end, which validates every call and runs no kernel.
//!
//! It leaves a folder for each platform, with its kernels, and a list of the cases whose course depends on values.

use std::collections::HashSet;
use std::fmt::Display;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use gpu_check::{cases, families, steps};
use rushlight::Platform;
use rushlight::prelude::*;
use rushlight_conformance::{Case, Kernels, is_from_device, run_once};

use crate::tally::{Tally, share_out};
use crate::{Arguments, deep_courses, is_sampled};

pub const UNFINISHED: &str = "unfinished.txt";

struct Run<'a> {
    platform: Platform,
    device: Device,
    folder: PathBuf,
    quick: bool,
    tally: &'a Tally,
    gathered: HashSet<u64>,
}

pub fn run(arguments: &Arguments, tally: &Tally) -> Result<()> {
    let cases = cases::all();
    let start = |platform| {
        let (folder, quick) = (arguments.folder(platform), arguments.quick);
        Ok::<_, Error>(Run { platform, device: open(platform)?, folder, quick, tally, gathered: HashSet::new() })
    };
    share_out(Platform::ALL, |platforms| {
        for &platform in platforms {
            let mut run = start(platform)?;
            drop(fs::remove_dir_all(&run.folder));
            fs::create_dir_all(&run.folder).map_err(Error::other)?;
            run.cases(&cases)?;
            run.families()?;
            run.factorizations()?;
            run.long_sorts()?;
            run.language_models()?;
            run.deep_models()?;
        }
        Ok(())
    })?;
    // One at a time, since this back end really allocates its buffers.
    Platform::ALL.iter().try_for_each(|&platform| start(platform)?.workloads())
}

fn open(platform: Platform) -> Result<Device> {
    let device = Device::builder().platform(platform).autotune(false).cache_dir(None).build()?;
    if device.info().backend != "noop" {
        return Err(Error::other("set WGPU_BACKEND=noop and WGPU_NOOP_BACKEND=1"));
    }
    Ok(device)
}

impl Run<'_> {
    /// Runs `work` to its end, and keeps the kernels that it launched, even if it then failed.
    fn gather(&mut self, work: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
        let device = &self.device;
        let (outcome, profile) = device.profile(|| {
            let outcome = work(device);
            Ok(device.synchronize().and(outcome))
        })?;
        for kernel in profile.kernels() {
            let Some(source) = kernel.wgsl() else { continue };
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(source);
            if self.gathered.insert(hash) {
                fs::write(self.folder.join(format!("{}-{hash:016x}.wgsl", kernel.name)), source)
                    .map_err(Error::other)?;
            }
        }
        outcome
    }

    fn check(&mut self, what: impl Display, work: impl FnOnce(&Device) -> Result<()>) -> Result<()> {
        let outcome = self.gather(work);
        // A submit that is refused loses the device.
        if outcome.is_err() {
            self.device = open(self.platform)?;
        }
        self.tally.record(format_args!("{}: {what}", self.platform), outcome);
        Ok(())
    }

    fn cases(&mut self, cases: &[Case]) -> Result<()> {
        let (mut unfinished, every) = (Vec::new(), if self.quick { 90 } else { 1 });
        for (number, case) in cases.iter().enumerate() {
            if !is_sampled(number, every, self.platform) {
                continue;
            }
            // The cases are small, so the kernels that this platform chooses for large tensors are forced too.
            let large = if self.platform == Platform::Warp { Kernels::Software } else { Kernels::Gpu };
            let runs = [Kernels::Chosen, large, Kernels::Thin, Kernels::Cooperative].map(|kernels| (kernels, true));
            self.check(&case.name, |device| {
                for (kernels, compiled) in [(Kernels::Chosen, false)].into_iter().chain(runs) {
                    match run_once(case, device, kernels, compiled) {
                        Err(error) if is_from_device(&error) => return Err(error),
                        Err(_) => unfinished.push(&*case.name),
                        Ok(()) => {}
                    }
                }
                Ok(())
            })?;
        }
        unfinished.dedup();
        println!("{}: {} cases need their values to go on", self.platform, unfinished.len());
        fs::write(self.folder.join(UNFINISHED), unfinished.join("\n")).map_err(Error::other)
    }

    fn families(&mut self) -> Result<()> {
        for family in families::ALL {
            for variant in family.variants(&self.device) {
                let run = |device: &Device| family.run(Some(variant), device).map(drop);
                self.check(format_args!("{}, {variant}", family.name), run)?;
            }
        }
        Ok(())
    }

    /// A matrix's size decides how many invocations share it, and so which loops hold barriers.
    fn factorizations(&mut self) -> Result<()> {
        let sizes: &[usize] = if self.quick { &[24] } else { &[3, 5, 8, 13, 24, 33, 64, 100, 300] };
        for &size in sizes {
            self.check(format_args!("factorizations of size {size}"), |device| {
                let (square, tall) = (Tensor::randn([size, size], device)?, Tensor::randn([2 * size, size], device)?);
                for x in [&square, &tall, &tall.t()?] {
                    drop((x.qr()?, x.svd()?, x.svdvals()?));
                }
                drop((square.eigh()?, square.eigvalsh()?, square.cholesky()?, square.inv()?, square.det()?));
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The cases' rows are too short to be sorted or selected from by radix.
    fn long_sorts(&mut self) -> Result<()> {
        self.check("long sorts", |device| {
            let x = Tensor::randn([2, 50_257], device)?;
            x.argsort(1).and(x.topk(40, 1)).map(drop)
        })
    }

    /// Each block type in a lookup and in products, and one query over a cache. The cases have none of these.
    fn language_models(&mut self) -> Result<()> {
        let (every, platform) = (if self.quick { BlockType::ALL.len() } else { 1 }, self.platform);
        for (_, &block) in BlockType::ALL.iter().enumerate().filter(|(number, _)| is_sampled(*number, every, platform))
        {
            self.check(format_args!("a matrix in {block}"), |device| {
                let bytes = vec![0; 384 * 512 / block.weights() * block.bytes()];
                let weight = Quantized::from_bytes(&bytes, [384, 512], block, device)?;
                let x = weight.embedding(&Tensor::zeros([64], (device, DType::I32))?)?.requires_grad_(true)?;
                weight.linear(&x.select(0, 0)?)?;
                autocast(DType::F16, || weight.linear(&x))?.sum(..)?.backward()
            })?;
        }
        self.check("one query over a cache", |device| {
            let [q, k] = [[1, 8, 1, 64], [1, 2, 3000, 64]].map(|shape| Tensor::zeros(shape, (device, DType::F16)));
            let (q, k) = (q?, k?);
            q.scaled_dot_product_attention_with(&k, &k, AttentionOptions::new().grouped(true)).map(drop)
        })
    }

    fn deep_models(&mut self) -> Result<()> {
        for course in deep_courses(self.quick) {
            for compiled in [false, true] {
                let train = |device: &Device| course.losses(device, compiled).map(drop);
                self.check(format_args!("{course}, compiled: {compiled}"), train)?;
            }
        }
        Ok(())
    }

    fn workloads(&mut self) -> Result<()> {
        let names: &[&str] = if self.quick { &["mlp_step"] } else { &steps::NAMES };
        let has_small_buffers = self.device.max_tensor_bytes() <= 1 << 30;
        for &name in names {
            for compiled in [false, true] {
                self.check(format_args!("{name}, compiled: {compiled}"), |device| {
                    match steps::workload(name, compiled, device).and_then(|mut step| step()) {
                        // GPT-2's logits take 1.6 GB.
                        Err(error) if has_small_buffers && name.starts_with("gpt2") && steps::is_too_large(&error) => {
                            Ok(())
                        }
                        outcome => outcome,
                    }
                })?;
                self.device.empty_cache();
            }
        }
        Ok(())
    }
}
