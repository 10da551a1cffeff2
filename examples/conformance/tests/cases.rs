//! Runs the recorded cases, as the library would and with kernel variants forced.
//!
//! `CONFORMANCE_EVERY=N` takes one case in N.

use std::path::Path;

use clap::ValueEnum;
use rushlight::{Device, Variant};
use rushlight_conformance::{Case, Kernels, failures, load};

fn cases(suite: &str) -> Vec<Case> {
    load(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../tests/conformance/cases/{suite}.jsonl"))).unwrap()
}

fn check(suites: &[&str], kernels: Kernels, default_limits: bool) {
    let device = Device::builder().default_limits(default_limits).build().unwrap();
    let every = std::env::var("CONFORMANCE_EVERY").map_or(1, |every| every.parse().unwrap());
    let cases: Vec<Case> = suites.iter().flat_map(|suite| cases(suite)).step_by(every).collect();
    let failed: Vec<String> = failures(&cases, &device, kernels).collect();
    assert!(
        !cases.is_empty() && failed.is_empty(),
        "{} of {} failed:\n{}",
        failed.len(),
        cases.len(),
        failed.join("\n")
    );
}

macro_rules! suites {
    ($($suite:ident)*) => {$(
        #[test]
        fn $suite() {
            check(&[stringify!($suite)], Kernels::Chosen, false);
        }
    )*};
}

suites!(aliasing core decompositions extras functions in_place integers layers limits linalg models signals statistics volumes);

#[test]
fn gpu_kernels_within_default_limits() {
    check(&["core", "in_place", "limits", "models"], Kernels::Gpu, true);
}

#[test]
fn every_variant_is_in_a_family() {
    let kinds =
        [Variant::ELEMENTWISE, Variant::REDUCE, Variant::MATMUL, Variant::CONV, Variant::RESAMPLE, Variant::ATTENTION];
    for variant in kinds.concat() {
        assert!(Kernels::value_variants().iter().any(|family| family.variants().contains(&variant)), "{variant}");
    }
}

#[test]
fn a_wrong_value_an_unknown_op_and_an_unknown_option_each_fail() {
    let ones = r#"{"op":"ones","args":[[1]],"out":"$0"}"#;
    let expect = |value| {
        format!(
            r#"{{"op":"expect","args":["$0"],"want":{{"shape":[1],"dtype":"f32","rtol":0,"atol":0,"data":[{value}]}}}}"#
        )
    };
    let steps = [
        (expect(2), "element 0 is 1, not 2"),
        (r#"{"op":"frobnicate","args":["$0"]}"#.into(), "unknown op"),
        (r#"{"op":"frobnicate","args":["$0"],"error":"invalid_argument"}"#.into(), "unknown op"),
        (r#"{"op":"add","args":["$0",1],"kw":{"beta":2}}"#.into(), "unknown option \"beta\""),
        (r#"{"op":"exp","args":["$0"],"error":"invalid_argument"}"#.into(), "should have failed"),
    ];
    let lines: Vec<String> = steps
        .iter()
        .map(|(step, _)| step)
        .chain([&expect(1)])
        .map(|step| format!(r#"{{"name":"x","steps":[{ones},{step}]}}"#))
        .collect();
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("failing.jsonl");
    std::fs::write(&path, format!("\u{feff}{}", lines.join("\r\n"))).unwrap();
    let failed: Vec<String> = failures(&load(&path).unwrap(), &Device::new().unwrap(), Kernels::Chosen).collect();
    assert_eq!(failed.len(), steps.len());
    for (failure, (_, reason)) in failed.iter().zip(steps) {
        assert!(failure.contains(reason), "{failure}");
    }
}
