//! Reads a text file, whatever its byte-order mark and line endings, and numbers its characters.

use std::collections::BTreeSet;
use std::path::Path;

const DOCS: [&str; 5] = [
    include_str!("../../README.md"),
    include_str!("../../docs/architecture.md"),
    include_str!("../../docs/coming-from-pytorch.md"),
    include_str!("../../docs/version-errors.md"),
    include_str!("../../docs/limits.md"),
];

pub struct Corpus {
    /// The different characters, in order.
    pub alphabet: Vec<char>,
    /// The text, as places in the alphabet.
    pub ids: Vec<i32>,
}

impl Corpus {
    /// The file's text, which must have `least` characters, or else the docs.
    pub fn load(path: Option<&Path>, least: usize) -> Result<Corpus, String> {
        let Some(path) = path else { return Ok(Corpus::new(&DOCS.join("\n"))) };
        let read = || {
            let corpus = Corpus::new(&decode(&std::fs::read(path).map_err(|error| error.to_string())?)?);
            let count = corpus.ids.len();
            if count < least {
                Err(format!("it has {count} characters, and training needs at least {least}"))
            } else {
                Ok(corpus)
            }
        };
        read().map_err(|problem: String| format!("{}: {problem}", path.display()))
    }

    fn new(text: &str) -> Corpus {
        // Files that were joined end to end have marks in the middle too.
        let text = text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n");
        let alphabet: Vec<char> = text.chars().collect::<BTreeSet<_>>().into_iter().collect();
        Corpus { ids: text.chars().map(|c| alphabet.partition_point(|&other| other < c) as i32).collect(), alphabet }
    }

    /// The text of `ids`, safe to print: a control character could command the terminal.
    pub fn spell(&self, ids: &[i32]) -> String {
        let printable =
            |c: char| if c.is_control() && !matches!(c, '\n' | '\t') { char::REPLACEMENT_CHARACTER } else { c };
        ids.iter().map(|&id| printable(self.alphabet[id as usize])).collect()
    }
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] => utf32(bytes, u32::from_le_bytes).ok_or("it is marked as UTF-32, and is damaged")?,
        [0, 0, 0xfe, 0xff, ..] => utf32(bytes, u32::from_be_bytes).ok_or("it is marked as UTF-32, and is damaged")?,
        [0xff, 0xfe, ..] => utf16(bytes, u16::from_le_bytes).ok_or("it is marked as UTF-16, and is damaged")?,
        [0xfe, 0xff, ..] => utf16(bytes, u16::from_be_bytes).ok_or("it is marked as UTF-16, and is damaged")?,
        _ if bytes.contains(&0) => {
            return Err(
                "it holds zero bytes, so it is binary, or UTF-16 without a byte-order mark: save it as UTF-8".into()
            );
        }
        _ => str::from_utf8(bytes).map(String::from).map_err(|error| {
            let (before, byte) = (&bytes[..error.valid_up_to()], bytes[error.valid_up_to()]);
            let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
            format!("line {line} has the byte {byte:#04x}, which is not UTF-8: save the file as UTF-8")
        })?,
    };
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let (units, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok).collect()
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Option<String> {
    let (units, []) = bytes.as_chunks() else { return None };
    units.iter().map(|&bytes| char::from_u32(unit(bytes))).collect()
}

#[test]
fn marks_encodings_and_line_endings_give_the_same_text() {
    let marked = "\u{feff}né\r\n字🙂\rz";
    let forms: [Vec<u8>; 6] = [
        "né\n字🙂\nz".into(),
        marked.into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.chars().map(u32::from).flat_map(u32::to_le_bytes).collect(),
        marked.chars().map(u32::from).flat_map(u32::to_be_bytes).collect(),
    ];
    for bytes in forms {
        let corpus = Corpus::new(&decode(&bytes).unwrap());
        assert_eq!(corpus.spell(&corpus.ids), "né\n字🙂\nz");
    }
}

#[test]
fn what_is_not_text_is_refused_with_the_cause() {
    for (bytes, cause) in
        [(&b"ok\ncaf\xe9"[..], "line 2 has the byte 0xe9"), (b"a\0b\0", "zero bytes"), (b"\xff\xfea", "damaged")]
    {
        assert!(decode(bytes).unwrap_err().contains(cause));
    }
}
