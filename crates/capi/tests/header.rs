//! The committed header is the one that cbindgen writes. `RUSHLIGHT_BLESS=1` rewrites it.

use std::path::Path;

#[test]
fn the_header_matches_the_source() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (config, path) =
        (cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap(), root.join("include/rushlight.h"));
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    if std::env::var_os("RUSHLIGHT_BLESS").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    let committed = std::fs::read_to_string(path).unwrap().replace('\r', "");
    assert!(committed.as_bytes() == header, "run this test with RUSHLIGHT_BLESS=1, and commit the header");
}
