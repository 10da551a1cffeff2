//! Runs the program as a user would.

use std::path::Path;
use std::process::Command;

/// Its exit code and its report.
fn run(name: &str, seconds: &str, variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-check"));
    command.args(["--seconds", seconds, "--python", "no-such-python", "--out"]).arg(&out);
    let status = command.envs(variables.iter().copied()).output().unwrap().status;
    (status.code(), std::fs::read_to_string(out.join("report.md")).unwrap())
}

#[test]
fn a_short_check_starts_with_the_kernel_families_and_says_what_it_left_undone() {
    let (code, report) = run("short", "12", &[("RUSHLIGHT_DEVICE", "wgpu")]);
    let parts = ["- `wgpu`", "## Each family", "## Training", "## Workloads", "## The speed", "## Conformance"];
    let places = parts.map(|part| report.find(part).unwrap_or_else(|| panic!("no {part} in {report}")));
    assert!(code == Some(0) && places.is_sorted() && !report.contains("FAILED"), "{report}");
    assert!(report.contains("Nothing failed") && report.contains("left some of it undone"), "{report}");
}

#[test]
fn a_device_that_computes_nothing_fails() {
    let noop = [("RUSHLIGHT_DEVICE", "wgpu"), ("WGPU_BACKEND", "noop"), ("WGPU_NOOP_BACKEND", "1")];
    let (code, report) = run("noop", "8", &noop);
    assert!(code == Some(1) && report.contains("FAILED elementwise"), "{report}");
}

#[test]
fn the_report_says_why_there_is_no_device() {
    let (code, report) = run("none", "60", &[("RUSHLIGHT_DEVICE", "wgpu:99")]);
    assert!(code == Some(2) && report.contains("there is no adapter 99"), "{report}");
}

#[test]
fn every_file_of_cases_is_built_in() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance/cases");
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), gpu_check::cases::FILES.len());
}
