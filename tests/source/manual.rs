//! The README, CONTRIBUTING.md and the pages in docs: their code is compiled, and their links lead somewhere.

use std::fs;
use std::path::Path;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(root().join(path)).unwrap().replace('\r', "")
}

fn names_in(folder: &str, ending: &str) -> Vec<String> {
    let names = fs::read_dir(root().join(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| format!("{folder}/{}", name.display())).filter(|name| name.ends_with(ending)).collect()
}

fn pages() -> Vec<String> {
    [vec!["README.md".into(), "CONTRIBUTING.md".into()], names_in("docs", ".md")].concat()
}

fn squeezed(code: &str) -> String {
    code.split_whitespace().collect()
}

/// A page is a doctest, or else each of its snippets is an excerpt of an op's source.
#[test]
fn every_rust_snippet_is_compiled() {
    let others = read("crates/onnx/src/lib.rs").replace("../../../", "../")
        + &read("tests/llm/manual.rs").replace("../../", "../");
    let libs = read("src/lib.rs") + &others;
    let ops = squeezed(&String::from_iter(names_in("src/ops", ".rs").iter().map(read)));
    let mut snippets = 0;
    for page in pages() {
        let is_doctest = libs.contains(&format!("include_str!(\"../{page}\")"));
        for block in read(&page).split("\n```").skip(1).step_by(2) {
            let (language, code) = block.split_once('\n').unwrap();
            assert!(!language.is_empty() && !language.contains("ignore"), "{page} has a block of `{language}`");
            if language.starts_with("rust") {
                assert!(is_doctest || ops.contains(&squeezed(code)), "nothing compiles this, from {page}:\n{code}");
                snippets += 1;
            }
        }
    }
    assert!(snippets > 10, "only {snippets} snippets were found");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |line: &str| {
        let heading = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        heading.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for page in pages() {
        let prose = String::from_iter(read(&page).split("\n```").step_by(2));
        for link in prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            if link.starts_with("https://") {
                continue;
            }
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { root().join(&page) } else { root().join(&page).with_file_name(file) };
            assert!(target.exists(), "{page} links to {link}");
            let has_heading = || read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(heading.is_empty() || has_heading(), "{page} links to {link}");
        }
    }
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    for page in &pages()[1..] {
        assert!(readme.contains(&format!("]({page}) |")), "{page} is not in its table");
    }
}
