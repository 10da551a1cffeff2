//! For the platforms that can't be run here: the cases' kernels, in every variant, go through naga's writers for
//! Metal, DirectX and Vulkan. They are gathered from wgpu's `noop` back end, which runs nothing.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rushlight::prelude::*;
use rushlight::{Profile, Variant, wgpu30, with_variants};
use rushlight_conformance::{Kernels, load, run_once};

/// A discrete GPU with default limits and subgroups.
fn gpu() -> Device {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.backends = wgpu::Backends::NOOP;
    descriptor.backend_options.noop = wgpu::NoopBackendOptions {
        device_type: Some(wgpu::DeviceType::DiscreteGpu),
        ..wgpu::NoopBackendOptions::enabled()
    };
    let adapter = pollster::block_on(wgpu::Instance::new(descriptor).request_adapter(&Default::default())).unwrap();
    let required_features = wgpu::Features::SUBGROUP | wgpu::Features::TIMESTAMP_QUERY;
    let descriptor = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
    wgpu30::builder(&adapter, &device, &queue).autotune(false).build().unwrap()
}

fn translate(source: &str) -> Result<(), Box<dyn std::error::Error>> {
    let module = naga::front::wgsl::parse_str(source)?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;
    spv::write_vec(&module, &info, &spv::Options { lang_version: (1, 3), ..Default::default() }, None)?;
    let metal = msl::Options { lang_version: (2, 3), ..Default::default() };
    let (_, written) = msl::write_string(&module, &info, &metal, &Default::default())?;
    written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    // DirectX has no cooperative matrices.
    if !source.contains("enable wgpu_cooperative_matrix") {
        let (mut text, pipeline) = (String::new(), Default::default());
        let options = hlsl::Options { shader_model: hlsl::ShaderModel::V6_0, ..Default::default() };
        let written = hlsl::Writer::new(&mut text, &options, &pipeline).write(&module, &info, None)?;
        written.entry_point_names.into_iter().try_for_each(|name| name.map(drop))?;
    }
    Ok(())
}

#[derive(Default)]
struct Translated {
    sources: HashSet<String>,
    names: BTreeSet<String>,
}

impl Translated {
    fn add(&mut self, profile: &Profile) {
        for (name, source) in profile.kernels().iter().filter_map(|kernel| Some((&kernel.name, kernel.wgsl()?))) {
            if self.sources.insert(source.into()) {
                translate(source).unwrap_or_else(|error| panic!("{name}: {error}\n{source}"));
                self.names.insert(name.clone());
            }
        }
    }
}

#[test]
fn every_kind_of_kernel_in_every_variant_translates_to_msl_hlsl_and_spir_v() -> Result<()> {
    translate_cases(5)
}

#[test]
#[ignore = "it takes about five minutes"]
fn the_kernels_of_every_case_translate() -> Result<()> {
    translate_cases(1)
}

/// Takes one case in `every`, and the first of each op.
fn translate_cases(every: usize) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance/cases");
    let (device, mut translated, mut ops) = (gpu(), Translated::default(), HashSet::new());
    for file in std::fs::read_dir(folder)? {
        for (number, case) in load(&file?.path())?.iter().enumerate() {
            let known = ops.len();
            ops.extend(case.ops().map(String::from));
            if number % every > 0 && ops.len() == known {
                continue;
            }
            let mut gather = |kernels| {
                let run = || {
                    run_once(case, &device, kernels);
                    // Verdicts that no kernel has written mean nothing.
                    drop(device.synchronize());
                    Ok(())
                };
                device.profile(run).map(|(_, profile)| profile).inspect(|profile| translated.add(profile))
            };
            let (plain, _) = (gather(Kernels::Plain)?, gather(Kernels::Gpu)?);
            // The other families differ from those two only in other kinds of kernel.
            let has = |kinds: &[&str]| {
                plain.kernels().iter().any(|kernel| kinds.iter().any(|kind| kernel.name.starts_with(kind)))
            };
            if has(&["contract", "reduce"]) {
                gather(Kernels::Thin)?;
            }
            if has(&["contract"]) {
                gather(Kernels::Software)?;
                gather(Kernels::Chosen)?;
            }
        }
    }
    // Only an adapter that has cooperative matrices gets kernels for them.
    let real = Device::new()?;
    let x = Tensor::ones([64, 64], (&real, DType::F16))?;
    translated.add(&real.profile(|| with_variants(&[Variant::MatmulCooperative], || x.matmul(&x)))?.1);

    println!("{} kernels: {:?}", translated.sources.len(), translated.names);
    assert!(translated.names.len() >= 26 && translated.sources.len() * every > 5000);
    // A writer refuses an override that has no value.
    assert!(translate("override size: u32; @compute @workgroup_size(size) fn main() {}").is_err());
    Ok(())
}
