//! The conformance cases, which are built into the program so that it can be carried alone.

use rushlight_conformance::{Case, parse_file};

macro_rules! files {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../../../tests/conformance/cases/", $name, ".jsonl")))),*]
    };
}

/// Each file's name and text.
pub const FILES: &[(&str, &str)] = &files!(
    "aliasing" "core" "decompositions" "extras" "functions" "in_place" "integers" "layers" "limits" "linalg" "models" "signals"
    "statistics" "volumes"
);

pub fn all() -> Vec<Case> {
    FILES.iter().flat_map(|(name, text)| parse_file(name, text)).collect()
}
