//! The small preprocessor that shaders are written for.
//!
//! - `$name` is replaced by a value that the kernel's Rust side gives.
//! - `#if name`, `#if !name`, `#else` and `#end` keep lines by a flag.
//! - `#for i in 0..4` (or `0..$name`, or a list of words) and `#end` repeat lines, with `{i}` replaced. Drivers don't
//!   reliably unroll loops, and an array that a loop indexes leaves the registers.

use std::borrow::Cow;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

pub(super) type Names = FxHashMap<Cow<'static, str>, String>;

/// Appends the expansion of `source`. A name without a value stays as it is, for the shader compiler to report.
pub(super) fn expand(source: &str, names: &Names, out: &mut String) {
    expand_lines(&source.lines().map(Cow::from).collect::<Vec<_>>(), names, out);
}

fn expand_lines(mut lines: &[Cow<'_, str>], names: &Names, out: &mut String) {
    while let Some((line, rest)) = lines.split_first() {
        lines = rest;
        let line = substitute(line, names);
        let Some((directive, argument)) = line.trim_start().strip_prefix('#').and_then(|line| line.split_once(' '))
        else {
            out.push_str(&line);
            out.push('\n');
            continue;
        };
        let (body, otherwise);
        (body, otherwise, lines) = split_block(rest);
        if directive == "if" {
            let flag = argument.trim_start_matches('!');
            let holds = names.get(flag).is_some_and(|value| value == "true") == (flag == argument);
            expand_lines(if holds { body } else { otherwise }, names, out);
        } else if let Some((variable, items)) = argument.split_once(" in ") {
            let pattern = format!("{{{variable}}}");
            let items: Vec<String> =
                match items.strip_prefix("0..").map(|end| end.trim_end_matches('u').parse::<usize>()) {
                    Some(Ok(count)) => (0..count).map(|item| item.to_string()).collect(),
                    _ => items.split(' ').map(String::from).collect(),
                };
            for item in items {
                let copy: Vec<_> = body.iter().map(|line| Cow::from(line.replace(&pattern, &item))).collect();
                expand_lines(&copy, names, out);
            }
        }
    }
}

/// The lines before a block's `#else`, those from there to its `#end`, and those after.
fn split_block<T: AsRef<str>>(lines: &[T]) -> (&[T], &[T], &[T]) {
    let (mut depth, mut middle) = (0, None);
    for (index, line) in lines.iter().enumerate() {
        match line.as_ref().split_whitespace().next() {
            Some("#if" | "#for") => depth += 1,
            Some("#else") if depth == 0 => middle = Some(index),
            Some("#end") if depth > 0 => depth -= 1,
            Some("#end") => {
                let otherwise = middle.map_or(&lines[..0], |middle| &lines[middle + 1..index]);
                return (&lines[..middle.unwrap_or(index)], otherwise, &lines[index + 1..]);
            }
            _ => {}
        }
    }
    (lines, &[], &[])
}

fn substitute(line: &str, names: &Names) -> String {
    let mut pieces = line.split('$');
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_at(piece.find(|c| !is_word(c)).unwrap_or(piece.len()));
        match names.get(name) {
            Some(value) => result.extend([value, rest]),
            None => result.extend(["$", piece]),
        }
    }
    result
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The library's functions by name. Each starts a line with `fn`, and ends that line or a later one with `}`.
static LIBRARY: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    let files = [
        include_str!("../../shaders/math.wgsl"),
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

/// Whether the library function `{name}_{ty}` runs a loop that a driver can't unroll, as it does Philox's rounds.
pub(super) fn loops(name: &str, ty: &str) -> bool {
    static LOOPING: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
        let loops = |function: &&str| {
            let mut source = format!("{function}(");
            link(&mut source);
            let is_loop = |line: &&str| ["for ", "while ", "loop "].iter().any(|word| line.trim().starts_with(word));
            source.lines().filter(is_loop).count() > usize::from(source.contains("fn philox("))
        };
        LIBRARY.keys().copied().filter(loops).filter_map(|function| function.rsplit_once('_')).collect()
    });
    LOOPING.contains(&(name, ty))
}

/// Roughly, the instructions that the library function `{name}_{ty}` takes: one for each line's worth of its source.
pub(super) fn cost(name: &str, ty: &str) -> usize {
    static COSTS: LazyLock<FxHashMap<(&str, &str), usize>> = LazyLock::new(|| {
        let measure = |function: &&'static str| {
            let mut source = format!("{function}(");
            link(&mut source);
            Some((function.rsplit_once('_')?, source.len() / 64))
        };
        LIBRARY.keys().filter_map(measure).collect()
    });
    COSTS.get(&(name, ty)).map_or(1, |&cost| cost.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directives_nest() {
        let names: Names = [("n", "2u"), ("wide_1", "true"), ("x_0", "a"), ("x_1", "b")]
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let mut out = String::new();
        expand(
            "#for i in 0..$n\n#if !wide_{i}\n$x_{i};\n#else\n#for c in x y\n$x_{i}.{c}\n#end\n#end\n#end\n$m",
            &names,
            &mut out,
        );
        assert_eq!(out, "a;\nb.x\nb.y\n$m\n");
    }

    #[test]
    fn loops_are_found_through_calls() {
        assert!(loops("pow", "i32") && loops("remainder", "f32"));
        assert!(!loops("remainder", "i32") && !loops("uniform", "i32"));
    }

    #[test]
    fn linking_adds_what_is_called_once() {
        let mut source = String::from("maximum_f32(a, minimum_f32(b, c))");
        link(&mut source);
        assert_eq!(source.matches("fn ordered(").count(), 1);
        assert!(!source.contains("tanh"));
    }
}
