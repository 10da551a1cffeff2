use std::fs;
use std::io::Write;
use std::path::PathBuf;

use clap::Parser;

use crate::{Arguments, dataset, run};

const IMAGES: &str = "train-images-idx3-ubyte";
const LABELS: &str = "train-labels-idx1-ubyte";

/// A folder that is removed when the test ends.
struct Folder(PathBuf);

impl Folder {
    fn new(name: &str) -> Folder {
        let path = std::env::temp_dir().join(format!("rushlight-{name}-{}", std::process::id()));
        fs::create_dir_all(&path).unwrap();
        Folder(path)
    }

    /// Holds three training images and two test images.
    fn with_data(name: &str) -> Folder {
        let folder = Folder::new(name);
        folder.write(IMAGES, &idx(&[3, 28, 28], 3 * 784, 9));
        folder.write(LABELS, &idx(&[3], 3, 9));
        folder.write("t10k-images-idx3-ubyte.gz", &gzip(&idx(&[2, 28, 28], 2 * 784, 5)));
        folder.write("t10k-labels.idx1-ubyte", &gzip(&idx(&[2], 2, 5)));
        folder
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.join(name), bytes).unwrap();
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

fn idx(shape: &[u32], bytes: usize, value: u8) -> Vec<u8> {
    let header = [0x800 + shape.len() as u32].into_iter().chain(shape.iter().copied());
    header.flat_map(u32::to_be_bytes).chain(std::iter::repeat_n(value, bytes)).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_default_run_reaches_its_accuracy_and_draws_both_pictures() {
    let out = Folder::new("out");
    let arguments = Arguments::parse_from(["fashion_mnist", "--out", out.0.to_str().unwrap()]);
    let accuracy = run(&arguments, arguments.saves()).unwrap().flatten().unwrap();
    assert!(accuracy >= 0.82, "accuracy {accuracy}");
    for picture in ["loss.png", "predictions.png"] {
        assert!(fs::read(out.0.join(picture)).unwrap().starts_with(b"\x89PNG"));
    }
}

#[test]
fn a_run_that_is_stopped_and_resumed_ends_with_the_same_checkpoint() {
    let (folder, count) = (Folder::with_data("resume"), 128);
    let mut images = idx(&[count, 28, 28], 0, 0);
    images.extend((0..count * 784).map(|pixel| (pixel % 251) as u8));
    folder.write(IMAGES, &images);
    folder.write(LABELS, &idx(&[count], count as usize, 3));
    let path = folder.0.to_str().unwrap();
    let run = |flags: &[&str], stop| {
        let arguments = Arguments::parse_from(["fashion_mnist", "--data", path, "--out", path].iter().chain(flags));
        run(&arguments, arguments.saves().stopping_at(stop)).unwrap().is_some()
    };
    assert!(run(&[], 0) && !run(&[], 1) && run(&["--resume"], 0));
    let read = |name| fs::read(folder.0.join(name)).unwrap();
    assert!(read("fashion_mnist.safetensors") == read("fashion_mnist.safetensors.previous"));
}

#[test]
fn files_are_read_gzipped_or_not_whatever_their_names_say() {
    let (training, test) = dataset::load(Some(&Folder::with_data("good").0)).unwrap();
    assert_eq!((training.len(), training.label(2), training.pixels(2)[783]), (3, 9, 9));
    assert_eq!((test.len(), test.label(1), test.pixels(1)[0]), (2, 5, 5));
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let whole = gzip(&idx(&[3, 28, 28], 3 * 784, 0));
    let mut corrupt = whole.clone();
    corrupt[whole.len() - 6] ^= 1;
    let cases = [
        (IMAGES, idx(&[3, 28, 28], 2000, 0), "truncated"),
        (IMAGES, idx(&[u32::MAX, 28, 28], 784, 0), "truncated"),
        (IMAGES, whole[..whole.len() - 12].to_vec(), "truncated"),
        (IMAGES, corrupt, "checksum"),
        (IMAGES, Vec::new(), "truncated"),
        (IMAGES, b"<html>404</html>".to_vec(), "not an IDX file of images"),
        (IMAGES, idx(&[3], 3, 0), "not an IDX file of images"),
        (IMAGES, idx(&[3, 32, 32], 3 * 1024, 0), "[32, 32] pixels"),
        (IMAGES, idx(&[0, 28, 28], 0, 0), "no items"),
        (LABELS, idx(&[3], 4, 0), "goes on after"),
        (LABELS, idx(&[4], 4, 0), "holds 4 labels"),
        (LABELS, idx(&[3], 3, 10), "label 0 is 10"),
    ];
    for (name, bytes, fault) in cases {
        let folder = Folder::with_data("bad");
        folder.write(name, &bytes);
        let error = dataset::load(Some(&folder.0)).err().unwrap();
        assert!(error.contains(name) && error.contains(fault), "{error}");
    }
    let folder = Folder::with_data("missing");
    fs::remove_file(folder.0.join(LABELS)).unwrap();
    assert!(dataset::load(Some(&folder.0)).err().unwrap().contains("train-labels-idx1-ubyte is missing"));
}
