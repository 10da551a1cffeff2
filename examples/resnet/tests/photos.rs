//! Photos as people have them, and the program itself.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage};
use resnet::photo;

const CAT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cat.png");

fn folder(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&path);
    fs::create_dir_all(&path).unwrap();
    path
}

/// Whether it succeeded, its output and its errors.
fn run(arguments: &[&str]) -> (bool, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_resnet")).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_turned_a_grey_and_a_transparent_photo_are_read_as_they_are_shown() {
    let (folder, cat) = (folder("kinds"), image::open(CAT).unwrap());
    let read = |name: &str| photo::read(&folder.join(name)).unwrap().unwrap();

    // One big-endian entry: the orientation is 6, a quarter turn clockwise.
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut encoder = JpegEncoder::new_with_quality(fs::File::create(folder.join("turned.JPG")).unwrap(), 95);
    encoder.set_exif_metadata(exif.into()).unwrap();
    cat.rotate270().write_with_encoder(encoder).unwrap();
    let (turned, upright) = (read("turned.JPG"), cat.to_rgb8());
    assert_eq!(turned.dimensions(), upright.dimensions());
    let error: usize = turned.iter().zip(upright.iter()).map(|(a, b)| usize::from(a.abs_diff(*b))).sum();
    assert!(error < 4 * upright.len(), "{error}");

    DynamicImage::from(cat.to_luma16()).save_with_format(folder.join("grey.jpeg"), ImageFormat::Png).unwrap();
    let grey = read("grey.jpeg");
    assert!(
        grey.pixels().zip(cat.to_luma8().iter()).all(|(got, want)| got.0.iter().all(|got| got.abs_diff(*want) <= 1))
    );

    RgbaImage::from_fn(3, 1, |x, _| Rgba([10, 0, 200, [0, 128, 255][x as usize]]))
        .save(folder.join("alpha.png"))
        .unwrap();
    assert_eq!(*read("alpha.png").as_raw(), [255, 255, 255, 132, 127, 227, 10, 0, 200]);
}

#[test]
fn the_cat_is_a_cat_and_a_bad_file_stops_no_other() {
    let (is_ok, out, errors) = run(&[CAT]);
    assert!(is_ok && out.lines().count() == 5 && out.lines().next().unwrap().contains("cat"), "{out}{errors}");

    let folder = folder("bad");
    let [cut, strip] = ["cut.png", "strip.png"].map(|name| folder.join(name).to_str().unwrap().to_owned());
    fs::write(&cut, &fs::read(CAT).unwrap()[..5000]).unwrap();
    RgbImage::new(20_000, 1).save(&strip).unwrap();
    let (is_ok, out, errors) = run(&[&cut, concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"), &strip]);
    assert!(!is_ok && errors.contains("cut.png: ") && errors.contains("Cargo.toml: it is not a JPEG"), "{errors}");
    assert_eq!(out.lines().count(), 6, "{out}");
}

#[test]
fn a_model_is_fine_tuned_on_a_folder_with_stray_files_and_used_again() {
    let (folder, cat) = (folder("finetune"), image::open(CAT).unwrap());
    let at = |name: &str| folder.join(name).to_str().unwrap().to_owned();
    ["photos/cats/more", "photos/stripes", "photos/empty"]
        .iter()
        .for_each(|name| fs::create_dir_all(at(name)).unwrap());
    for number in 0..5 {
        let crop = cat.crop_imm(30 * number, 10 * number, 300, 250);
        crop.save_with_format(
            at(&format!("photos/cats/{}{number}.JPG", ["", "more/"][number as usize % 2])),
            ImageFormat::Jpeg,
        )
        .unwrap();
        let stripe = |x: u32, y: u32| Rgb([((x + number * y) / 12 % 2 * 200) as u8, 90, (40 * number) as u8]);
        RgbImage::from_fn(260, 300, stripe).save(at(&format!("photos/stripes/{number}.png"))).unwrap();
    }
    for stray in ["photos/README", "photos/cats/.DS_Store", "photos/cats/._0.JPG", "photos/cats/notes.txt"] {
        fs::write(at(stray), "stray").unwrap();
    }

    let (is_ok, out, errors) = run(&["--finetune", &at("photos"), "--epochs", "2", "--out", &at("model")]);
    assert!(is_ok && out.starts_with("2 classes; 8 photos to train on, and 2 held out"), "{out}{errors}");
    assert!(out.lines().nth(2).unwrap().ends_with("2 of 2 held out are right"), "{out}");
    assert!(errors.matches("left out").count() == 3 && errors.contains("notes.txt"), "{errors}");
    let (is_ok, out, errors) = run(&[CAT, "--model", &at("model")]);
    assert!(is_ok && out.lines().next().unwrap().ends_with("cats"), "{out}{errors}");

    let (is_ok, _, errors) = run(&["--finetune", &at("photos/stripes"), "--out", &at("model")]);
    assert!(!is_ok && errors.contains("at least two classes"), "{errors}");
}
