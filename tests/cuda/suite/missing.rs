//! What a process is told when something that CUDA needs is missing or too small. Each case is a process of its own.

use std::path::Path;
use std::process::Command;

use rushlight::prelude::*;

use crate::libraries::files;

/// Runs the ignored test `name` with one of the installations that `scripts/test-cuda` lays out, and returns what it
/// printed.
pub fn child(name: &str, installation: Option<&str>, variables: &[(&str, &str)]) -> String {
    let stand_in = std::env::var_os("STAND_IN").expect("run these tests through scripts/test-cuda");
    let folder = Path::new(&stand_in).join(installation.unwrap_or_default());
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", name, "--nocapture"]).env("LD_LIBRARY_PATH", folder);
    let output = command.envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
    text
}

#[test]
#[ignore = "a child of other tests"]
fn report_the_devices() {
    for (call, device) in [("cuda", Device::cuda(0)), ("new", Device::new())] {
        println!("{call}: {}", device.map_or_else(|error| error.to_string(), |device| device.info().backend.clone()));
    }
    if let Ok(device) = Device::new() {
        let root = Tensor::new([9.0], &device).unwrap().sqrt().unwrap().item::<f32>().unwrap();
        println!("{} gives {root}\nfallbacks: {:?}", device.info().driver, device.fallbacks());
    }
}

#[test]
fn the_error_says_what_is_missing_and_new_goes_on_to_wgpu() {
    for (installation, variables, why) in [
        (Some("without-cuda"), &[][..], "NVIDIA's driver was not found"),
        (Some("without-nvrtc"), &[], "NVRTC 12 or 13, NVIDIA's run-time compiler, was not found"),
        (None, &[("CUDA_VISIBLE_DEVICES", "")], "finds no card"),
        (None, &[("STAND_IN_DRIVER_VERSION", "11080")], "the driver is for CUDA 11.8"),
        (None, &[("STAND_IN_DRIVER_VERSION", "12040")], "NVRTC 13.0 does not suit a driver for CUDA 12.4"),
        (None, &[("CXX", "false")], "NVRTC_ERROR_COMPILATION"),
    ] {
        let text = child("missing::report_the_devices", installation, variables);
        let (errors, fallbacks) = text.split_once("fallbacks:").unwrap();
        assert!(errors.contains(why) && errors.contains("new: vulkan") && fallbacks.contains(why), "{text}");
    }
}

#[test]
fn of_two_compilers_the_newest_that_the_driver_runs_is_used() {
    for (driver, want) in [("13000", "CUDA 13.0, NVRTC 13.0 gives 3"), ("12080", "CUDA 12.8, NVRTC 12.4 gives 3")] {
        let text = child("missing::report_the_devices", Some("two-nvrtcs"), &[("STAND_IN_DRIVER_VERSION", driver)]);
        assert!(text.contains(want) && text.contains("cuBLAS is not used"), "{text}");
    }
}

#[test]
fn a_card_that_is_newer_than_the_compiler_runs_ptx() {
    let text = child("missing::report_the_devices", None, &[("STAND_IN_ARCHITECTURE", "130")]);
    assert!(text.contains("cuBLAS gives 3") && text.contains("compiles each kernel from PTX"), "{text}");
}

#[test]
fn windows_has_other_names_for_the_libraries() {
    assert_eq!(files("nvrtc", 12, true), ["nvrtc64_120_0.dll", "nvrtc64_130_0.dll"]);
    assert_eq!(files("cublas", 13, true), ["cublas64_13.dll", "cublas64_12.dll"]);
}

#[test]
fn the_environment_chooses_the_back_end() {
    for (variable, value, outcome) in [
        ("RUSHLIGHT_DEVICE", "cuda:1", "new: cuda"),
        ("RUSHLIGHT_DEVICE", "cuda:7", "new: CUDA card 7 can't be used"),
        ("RUSHLIGHT_DEVICE", "cuda:x", "names no device"),
        ("RUSHLIGHT_DEVICE", "wgpu", "new: vulkan"),
        ("WGPU_BACKEND", "vulkan", "new: vulkan"),
    ] {
        let text = child("missing::report_the_devices", None, &[(variable, value)]);
        assert!(text.contains("cuda: cuda") && text.contains(outcome), "{text}");
    }
}

#[test]
#[ignore = "a child of other tests"]
fn run_out_of_a_megabyte() -> Result<()> {
    let device = Device::cuda(0)?;
    let filled = |len: usize| Tensor::new(vec![2; len], &device)?.slice(s![-1])?.item::<i32>();
    assert!(matches!(filled(300_000), Err(Error::OutOfMemory { .. })));
    // The second fits only once the first, which is idle, has gone back to the card.
    assert_eq!([filled(200_000)?, filled(150_000)?], [2, 2]);
    Ok(())
}

#[test]
fn running_out_of_memory_is_an_error_that_passes() {
    child("missing::run_out_of_a_megabyte", None, &[("STAND_IN_MEMORY", "1000000")]);
}
