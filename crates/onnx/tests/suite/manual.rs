//! The table of ops in the guide is the code's. `RUSHLIGHT_BLESS=1` writes it anew.

use rushlight_onnx::{OpInfo, supported_ops};

const HEADER: &str = "| family | ops |\n| --- | --- |\n";

#[test]
fn the_guide_lists_the_ops_that_there_are() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnx.md");
    let guide = std::fs::read_to_string(path).unwrap().replace('\r', "");
    let (before, rest) = guide.split_once(HEADER).unwrap();
    let (listed, after) = rest.split_once("\n\n").unwrap();
    let row = |ops: &[OpInfo]| {
        let mut names: Vec<String> =
            ops.iter().map(|op| format!("`{}`{}", op.name, if op.reads.is_empty() { "" } else { "†" })).collect();
        names.sort();
        format!("| {} | {} |", ops[0].family, names.join(", "))
    };
    let table = Vec::from_iter(supported_ops().chunk_by(|a, b| a.family == b.family).map(row)).join("\n");
    if std::env::var_os("RUSHLIGHT_BLESS").is_some() {
        return std::fs::write(path, format!("{before}{HEADER}{table}\n\n{after}")).unwrap();
    }
    assert_eq!(listed, table, "run this test with RUSHLIGHT_BLESS=1");
}
