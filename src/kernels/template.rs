//! The small preprocessor that shaders are written for.
//!
//! - `$name` is replaced by a value that the kernel's Rust side gives.
//! - `#flags a b_*` declares the flags that a template takes, where `*` stands for any text. One that isn't set is false.
//! - `#if name`, `#if !name`, `#else` and `#end` keep lines by a flag. Testing or setting a flag that isn't declared is an
//!   error, which the shader compiler reports.
//! - `#for i in 0..4` (or `0..$name`, or a list of words) and `#end` repeat lines, with `{i}` replaced. Drivers don't
//!   reliably unroll loops, and an array that a loop indexes leaves the registers.

use std::borrow::Cow;
use std::str::Lines;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Names {
    pub texts: FxHashMap<Cow<'static, str>, String>,
    pub flags: FxHashMap<Cow<'static, str>, bool>,
}

/// A line, with what it governs if it is a directive.
struct Line<'a> {
    line: &'a str,
    /// The lines before its `#else`, and those from there to its `#end`.
    branches: Option<[Vec<Line<'a>>; 2]>,
}

/// Appends the expansion of `source`. A name without a value stays as it is, for the shader compiler to report.
pub(super) fn expand(source: &str, names: &Names, out: &mut String) {
    let [lines, _] = parse(&mut source.lines());
    Expansion { names, declared: declared_flags(source).collect(), variables: Vec::new() }.append(&lines, out);
}

/// Appends the expansions of a kernel's templates, which together must declare each of its flags.
pub(super) fn expand_all(sources: &[&str], names: &Names, out: &mut String) {
    sources.iter().for_each(|source| expand(source, names, out));
    let declared: Vec<&str> = sources.iter().flat_map(|source| declared_flags(source)).collect();
    names.flags.keys().for_each(|flag| check_flag(flag, &declared, out));
}

/// They come before a template's first line of code.
fn declared_flags(source: &str) -> impl Iterator<Item = &str> {
    let header =
        source.lines().take_while(|line| line.is_empty() || line.starts_with("//") || line.starts_with("#flags"));
    header.filter_map(|line| line.strip_prefix("#flags ")).flat_map(str::split_whitespace)
}

fn check_flag(flag: &str, declared: &[&str], out: &mut String) {
    let matches = |pattern: &&str| match pattern.split_once('*') {
        Some((start, end)) => flag.starts_with(start) && flag.ends_with(end),
        None => flag == *pattern,
    };
    if !declared.iter().any(matches) {
        out.extend(["#error: no template declares the flag ", flag, "\n"]);
    }
}

/// Reads up to the end of the block that is open.
fn parse<'a>(lines: &mut Lines<'a>) -> [Vec<Line<'a>>; 2] {
    let (mut branches, mut branch) = ([Vec::new(), Vec::new()], 0);
    while let Some(line) = lines.next() {
        match line.as_bytes().trim_ascii() {
            b"#end" => break,
            b"#else" => branch = 1,
            directive if directive.starts_with(b"#flags ") => {}
            [b'#', ..] => branches[branch].push(Line { line, branches: Some(parse(lines)) }),
            _ => branches[branch].push(Line { line, branches: None }),
        }
    }
    branches
}

struct Expansion<'a> {
    names: &'a Names,
    declared: Vec<&'a str>,
    /// Each open loop's variable and its item, outermost first.
    variables: Vec<(String, String)>,
}

impl Expansion<'_> {
    fn append(&mut self, lines: &[Line<'_>], out: &mut String) {
        for Line { line, branches } in lines {
            let Some([body, otherwise]) = branches else {
                self.fill(line, out);
                out.push('\n');
                continue;
            };
            let mut directive = String::new();
            self.fill(line.trim_ascii_start(), &mut directive);
            if let Some(condition) = directive.strip_prefix("#if ") {
                let flag = condition.trim_start_matches('!');
                check_flag(flag, &self.declared, out);
                let holds = (self.names.flags.get(flag) == Some(&true)) == (flag == condition);
                self.append(if holds { body } else { otherwise }, out);
            } else if let Some((variable, items)) = directive.trim_start_matches("#for ").split_once(" in ") {
                let items: Vec<String> = match items.strip_prefix("0..").map(|end| end.trim_end_matches('u').parse()) {
                    Some(Ok(count)) => (0..count).map(|item: usize| item.to_string()).collect(),
                    _ => items.split(' ').map(String::from).collect(),
                };
                for item in items {
                    self.variables.push((variable.to_owned(), item));
                    self.append(body, out);
                    self.variables.pop();
                }
            }
        }
    }

    /// Loop variables come first, since they may be a part of a name.
    fn fill(&self, line: &str, out: &mut String) {
        let line = self.with_items(line);
        let mut pieces = line.split('$');
        out.push_str(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find(|c| !is_word(c)).unwrap_or(piece.len()));
            let flag = || self.names.flags.get(name).map(|&holds| if holds { "true" } else { "false" });
            match self.names.texts.get(name).map(String::as_str).or_else(flag) {
                Some(value) => out.extend([value, rest]),
                None => out.extend(["$", piece]),
            }
        }
    }

    fn with_items<'a>(&self, line: &'a str) -> Cow<'a, str> {
        if self.variables.is_empty() {
            return line.into();
        }
        let mut pieces = line.split('{');
        let mut result = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let replaced = self.variables.iter().find_map(|(variable, item)| {
                Some([item.as_str(), piece.strip_prefix(variable.as_str())?.strip_prefix('}')?])
            });
            result.extend(replaced.unwrap_or(["{", piece]));
        }
        result.into()
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The library's functions by name. Each starts a line with `fn`, and ends that line or a later one with `}`.
static LIBRARY: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    let files = [
        include_str!("../../shaders/math.wgsl"),
        include_str!("../../shaders/gamma.wgsl"),
        include_str!("../../shaders/integers.wgsl"),
        include_str!("../../shaders/dtypes.wgsl"),
        include_str!("../../shaders/random.wgsl"),
    ];
    let function = |file: &'static str, start: usize| {
        let text = &file[start..];
        let line = text.lines().next()?;
        let end = if line.ends_with('}') { line.len() } else { text.find("\n}")? + 2 };
        Some((line["fn ".len()..].split('(').next()?, &text[..end]))
    };
    files.iter().flat_map(|file| file.match_indices("\nfn ").filter_map(|(at, _)| function(file, at + 1))).collect()
});

/// Appends the library functions that `source` calls, and those that they call.
pub(super) fn link(source: &mut String) {
    let mut linked: Vec<&str> = Vec::new();
    let mut scanned = 0;
    while scanned < source.len() {
        let known = linked.len();
        for before_call in source[scanned..].split('(') {
            let name = before_call.rsplit(|c| !is_word(c)).next().unwrap_or_default();
            if let Some(&function) = LIBRARY.get(name).filter(|function| !linked.contains(function)) {
                linked.push(function);
            }
        }
        scanned = source.len();
        source.extend(linked[known..].iter().flat_map(|&function| ["\n", function, "\n"]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::graph::Cost;

    fn expanded(source: &str, flags: &[&'static str]) -> String {
        let texts = [("n", "2u"), ("x_0", "a"), ("x_1", "b")].map(|(name, text)| (name.into(), text.into()));
        let flags = flags.iter().map(|&flag| (flag.into(), true)).collect();
        let mut out = String::new();
        expand_all(&[source], &Names { texts: texts.into_iter().collect(), flags }, &mut out);
        out
    }

    #[test]
    fn directives_nest() {
        let source = "#flags wide_*\n#for i in 0..$n\n#if !wide_{i}\n$x_{i};\n#else\n#for c in x y\n$x_{i}.{c}\n#end\n#end\n#end\n$m";
        assert_eq!(expanded(source, &["wide_1"]), "a;\nb.x\nb.y\n$m\n");
    }

    #[test]
    fn a_flag_that_is_tested_or_set_without_being_declared_is_an_error() {
        assert_eq!(expanded("#flags wide\n#if wide\nx\n#end", &[]), "");
        assert_eq!(expanded("#flags wide\n#if wdie\nx\n#end", &[]), "#error: no template declares the flag wdie\n");
        assert_eq!(expanded("#flags wide", &["narrow"]), "#error: no template declares the flag narrow\n");
    }

    #[test]
    fn the_table_of_primitives_agrees_with_their_functions() {
        for primitive in crate::graph::PRIMITIVES {
            for dtype in [DType::F32, DType::I32, DType::I64] {
                let function = format!("{}_{dtype}", primitive.name());
                let mut source = format!("{function}(");
                link(&mut source);
                let is_loop =
                    |line: &&str| ["for ", "while ", "loop "].iter().any(|word| line.trim().starts_with(word));
                // Drivers unroll Philox's rounds.
                let loops = source.lines().filter(is_loop).count() > usize::from(source.contains("fn philox("));
                let cost = primitive.cost(dtype);
                assert_eq!(cost != Cost::Absent, LIBRARY.contains_key(&*function), "{function}");
                assert_eq!(matches!(cost, Cost::Looping(_)), loops, "{function}");
            }
        }
    }

    #[test]
    fn linking_adds_what_is_called_once() {
        let mut source = String::from("maximum_f32(a, minimum_f32(b, c))");
        link(&mut source);
        assert_eq!(source.matches("fn ordered(").count(), 1);
        assert!(!source.contains("tanh"));
    }
}
