//! What AMD's driver tells wgpu, and what Rushlight makes of it.

use rushlight::prelude::*;
use rushlight::{Platform, Profile};

use crate::amd::Amd;
use crate::tally::Tally;

pub fn run(tally: &Tally) -> Result<()> {
    println!("adapter: {:?}", Amd::adapter()?.get_info().driver_info);
    tally.record("AMD's profile", the_profile_chooses_the_drivers_own_kernels());
    tally.record("the budget", idle_buffers_make_way_at_the_budget());
    Ok(())
}

fn ensure(holds: bool, problem: String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::other(problem)) }
}

/// Posing takes the lesser of each limit, so a row that claims too little, or the wrong matrices, shows here.
fn the_profile_chooses_the_drivers_own_kernels() -> Result<()> {
    let kernels = |device: Device| {
        let (_, profile): (_, Profile) =
            device.profile(|| gpu_check::steps::workload("resnet50_step_f16", true, &device)?())?;
        let mut sources: Vec<String> = profile.kernels().iter().filter_map(|k| k.wgsl()).map(String::from).collect();
        sources.sort();
        Ok::<_, Error>((sources, device.max_tensor_bytes()))
    };
    let (own, posed) = (kernels(Device::new()?)?, kernels(Device::builder().platform(Platform::Amd).build()?)?);
    ensure(own.0.iter().any(|source| source.contains("coop_mat16x16")), "no kernel uses matrices".into())?;
    ensure(own == posed, "the profile chooses other kernels than the driver, or has other buffers".into())
}

/// The adapter refuses no allocation, as on a system that pages. Its budget is 24 GiB.
fn idle_buffers_make_way_at_the_budget() -> Result<()> {
    let device = Device::new()?;
    // Tensors of 15 GiB in all, and then as much again in other sizes, which can't reuse the buffers.
    for mebibytes in [1024, 768, 512] {
        let tensors = (0..15 * 1024 / mebibytes).map(|_| Tensor::rand([mebibytes << 18], &device));
        let _live: Vec<Tensor> = tensors.collect::<Result<_>>()?;
        let stats = device.stats();
        let held = stats.live_bytes + stats.cached_bytes;
        ensure(held <= 24 << 30, format!("the pool holds {held} bytes"))?;
    }
    Ok(())
}
