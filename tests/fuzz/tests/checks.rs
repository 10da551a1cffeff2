//! A short run of each fuzzer, from fixed seeds.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rushlight::prelude::*;
use rushlight_fuzz::{Args, Devices, Handles, Op, Poison, all_ops, programs, runner};

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

#[test]
fn random_programs_mean_the_same_in_every_mode() {
    let devices = Devices::open().unwrap();
    runner(0, 100).run(&programs(8), |program| program.check(&devices).map_err(TestCaseError::fail)).unwrap();
}

#[test]
fn every_public_op_can_be_called() {
    fn sources(folder: &Path) -> String {
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| if path.is_dir() { sources(&path) } else { std::fs::read_to_string(path).unwrap() }).collect()
    }
    let source = sources(&root().join("src/ops")) + &sources(&root().join("src/tensor"));
    let signatures =
        source.split("#[track_caller]\n    pub fn ").skip(1).map(|rest| rest.split(" {\n").next().unwrap());
    let ops = signatures.filter(|signature| signature.rsplit("->").next().unwrap().contains("Tensor"));
    let twins = source.split("in_place! {").skip(1).flat_map(|list| list.split('}').next().unwrap().split(';'));
    let names = ops.map(|signature| signature.split(['(', '<']).next().unwrap());
    let names: Vec<&str> =
        names.chain(twins.filter_map(|twin| twin.split_once(" = ")?.0.split_whitespace().last())).collect();
    // An op with options shares its code with the plain one. The rest are methods of `SparseCoo`, `Quantized` and `KernelCall`.
    let plain = |name: &str| name.trim_end_matches("_with").replace("_with_", "_");
    let is_known = |name: &str| {
        all_ops().iter().any(|op| plain(op.name) == plain(name))
            || ["to_dense", "indices", "dequantize", "run"].contains(&name)
    };
    let missing: Vec<_> = names.iter().filter(|name| !is_known(name)).collect();
    assert!(names.len() > 280 && missing.is_empty(), "of {} ops, these are missing: {missing:?}", names.len());
}

/// Calls `op` with one wrong argument, if it has so many that can be wrong, and tells whether it was refused.
fn call_wrongly(op: &Op, [device, other]: &[Device; 2], seed: u64, after: usize) -> Result<bool, String> {
    let (mut handles, mut given) = (Handles::default(), None);
    // Results are dropped before they are computed, since a huge one may be right.
    let mut call = || {
        let mut args =
            Args::hostile(device, &mut handles, seed, Poison { after, other_device: other.clone(), given: None });
        let outcome = catch_unwind(AssertUnwindSafe(|| (op.call)(&mut args).map(drop)));
        given = args.poison.and_then(|poison| poison.given);
        Ok((outcome, std::mem::take(&mut handles).versions()))
    };
    let (outcome, versions) = compile(&mut call).unwrap();
    drop(device.synchronize());
    let Some((wrong, must_fail)) = given else { return outcome.map(|_| false).or(Err("panicked".into())) };
    match outcome {
        Err(_) => Err(format!("panicked for {wrong}")),
        Ok(Ok(())) if must_fail => Err(format!("accepted {wrong}")),
        Ok(Ok(())) => Ok(false),
        Ok(Err(error)) if versions.iter().any(|&version| version > 0) => {
            Err(format!("wrote before it failed: {error}"))
        }
        Ok(Err(Error::InvalidArgument { site, reason, .. })) => {
            let has_values = reason.contains(|c: char| c.is_ascii_digit())
                || ["NaN", "inf", "[]", "bool"].iter().any(|s| reason.contains(s));
            let is_named = site.op().contains(op.name.trim_end_matches("_with"));
            (has_values && is_named).then_some(true).ok_or(format!("said for {wrong}: {}: {reason}", site.op()))
        }
        Ok(Err(error)) => Err(format!("failed otherwise for {wrong}: {error}")),
    }
}

#[test]
fn a_wrong_argument_is_an_error_that_names_the_op_and_changes_nothing() {
    let devices = [Device::new().unwrap(), Device::new().unwrap()];
    let (refusals, mut failures) = (std::cell::Cell::new(0), BTreeMap::new());
    // These call other ops to make their own arguments.
    for op in all_ops().iter().filter(|op| !["grad", "checkpoint"].contains(&op.name)) {
        let property = |(seed, after)| {
            let is_refused = call_wrongly(op, &devices, seed, after).map_err(TestCaseError::fail)?;
            refusals.set(refusals.get() + usize::from(is_refused));
            Ok(())
        };
        if let Err(failure) = runner(0, 100).run(&(any::<u64>().no_shrink(), 0..8usize), property) {
            failures.insert(op.name, failure.to_string());
        }
    }
    assert!(failures.is_empty() && refusals.get() > 3000, "{} refusals, and {failures:#?}", refusals.get());
}

#[test]
fn any_einsum_equation_gives_a_result_or_an_error_that_quotes_it() {
    let (device, accepted) = (Device::new().unwrap(), std::cell::Cell::new(0));
    let pieces = ["i", "j", "k", "i", "j", "Z", ",", ",", "->", "->", "...", ".", "-", ">", " ", "é", "7", "\0"];
    let cases = (vec(select(pieces.to_vec()), 0..9), vec(vec(0..3usize, 0..4), 0..3));
    let property = |(pieces, shapes): (Vec<&str>, Vec<Vec<usize>>)| {
        let call = || {
            let operands = shapes.iter().map(|shape| Tensor::ones(shape, &device)).collect::<Result<Vec<_>>>()?;
            Tensor::einsum(&pieces.concat(), &operands).map(drop)
        };
        match compile(call) {
            Ok(()) => accepted.set(accepted.get() + 1),
            Err(error) => prop_assert!(error.to_string().starts_with("einsum: "), "{}", error),
        }
        Ok(())
    };
    runner(0, 30_000).run(&cases, property).unwrap();
    assert!(accepted.get() > 200, "{accepted:?}");
}

/// Each edit cuts a few bytes out at some place, and puts one of `pieces` there.
fn edited(original: Vec<u8>, pieces: &[&'static [u8]]) -> impl Strategy<Value = Vec<u8>> + use<> {
    let piece = prop_oneof![select(pieces.to_vec()).prop_map(Vec::from), vec(any::<u8>(), 0..3)];
    vec((any::<Index>(), 0..4usize, piece), 1..5).prop_map(move |edits| {
        edits.into_iter().fold(original.clone(), |mut bytes, (place, cut, piece)| {
            let start = place.index(bytes.len() + 1);
            bytes.splice(start..bytes.len().min(start + cut), piece);
            bytes
        })
    })
}

#[test]
fn an_edited_pickle_is_read_or_refused() {
    let mut archive =
        zip::ZipArchive::new(std::fs::File::open(root().join("tests/training/files/fixtures/nested.pt")).unwrap())
            .unwrap();
    let mut original = Vec::new();
    std::io::copy(&mut archive.by_name("nested/data.pkl").unwrap(), &mut original).unwrap();
    let instructions: [&[u8]; _] = [
        b"(",
        b")",
        b"t",
        b"R",
        b"b",
        b"Q",
        b"}",
        b"]",
        b"a",
        b"e",
        b"s",
        b"u",
        b"0",
        b"2",
        b".",
        b"N",
        b"\x85",
        b"\x94",
        b"h\x01",
        b"q\x02",
        b"K\x00",
        b"J\xff\xff\xff\x7f",
        b"J\xff\xff\xff\xff",
        b"\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f",
    ];
    let accepted = std::cell::Cell::new(0);
    let property = |pickle: Vec<u8>| {
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let storages = (0..8).map(|key| (format!("x/data/{key}"), vec![0; 96]));
        for (name, bytes) in storages.chain([("x/data.pkl".into(), pickle)]) {
            writer.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
            writer.write_all(&bytes).unwrap();
        }
        match StateDict::from_bytes(writer.finish().unwrap().into_inner()).and_then(|dict| dict.to_bytes()) {
            Ok(_) => accepted.set(accepted.get() + 1),
            Err(error) => prop_assert!(matches!(error, Error::File { .. }), "{}", error),
        }
        Ok(())
    };
    runner(0, 8000).run(&edited(original, &instructions), property).unwrap();
    assert!(accepted.get() > 20, "{accepted:?}");
}

#[test]
fn a_checkpoint_with_edited_metadata_is_loaded_or_refused_whole() -> Result<()> {
    let device = Device::new()?;
    let parts = || {
        let model = Linear::new(2, 2, &device)?;
        let optimizer = AdamW::new(model.parameters(), 0.1)?;
        let loader = rushlight::data::DataLoader::new(vec![[1.0f32, 2.0]; 5], 2, &device)?.shuffle(1);
        Ok::<_, Error>((model, optimizer, loader, GradScaler::new(&device)?, Generator::new(3)))
    };
    let step = |model: &Linear, optimizer: &mut AdamW| {
        model.forward(&Tensor::ones([1, 2], &device)?)?.sum(..)?.backward().and_then(|()| optimizer.step())
    };
    let (model, mut optimizer, mut loader, mut scaler, generator) = parts()?;
    step(&model, &mut optimizer)?;
    let checkpoint = Checkpoint::new().model(&model).optimizer(&mut optimizer).loader(&mut loader);
    let saved = checkpoint.scaler(&mut scaler).generator(&generator).state_dict()?;

    let texts = ["", "0", "-1", "3", "1e999", "NaN", "true", "18446744073709551615", "9223372036854775808", "é", " 1"];
    let (keys, outcomes) = (Vec::from_iter(saved.metadata().keys().cloned()), std::cell::Cell::new([0; 2]));
    let property = |edits: Vec<(String, Option<&str>)>| {
        let mut dict = saved.clone();
        for (key, text) in edits {
            dict.metadata_mut().remove(&key);
            dict.metadata_mut().extend(text.map(|text| (key, text.into())));
        }
        let (model, mut optimizer, mut loader, mut scaler, generator) = parts()?;
        let versions = || Vec::from_iter(model.parameters().iter().map(Tensor::version));
        let before = (versions(), generator.state(), optimizer.lr());
        let checkpoint = Checkpoint::new().model(&model).optimizer(&mut optimizer).loader(&mut loader);
        let outcome = checkpoint.scaler(&mut scaler).generator(&generator).load_state_dict(&dict);
        if let Err(error) = &outcome {
            prop_assert!(matches!(error, Error::File { .. } | Error::StateMismatch(_)), "{}", error);
            prop_assert_eq!((versions(), generator.state(), optimizer.lr()), before);
        }
        // Whatever was accepted must be safe to go on from.
        drop((step(&model, &mut optimizer), loader.epoch().count(), scaler.update()));
        let [loaded, refused] = outcomes.get();
        outcomes.set([loaded + usize::from(outcome.is_ok()), refused + usize::from(outcome.is_err())]);
        Ok(())
    };
    runner(0, 600)
        .run(&vec((select(keys), proptest::option::weighted(0.9, select(texts.to_vec()))), 1..3), property)
        .unwrap();
    assert!(outcomes.get().iter().all(|&count| count > 30), "{outcomes:?}");
    Ok(())
}
