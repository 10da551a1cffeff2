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

/// UTF-8, or UTF-16 with a byte-order mark.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // No text holds a zero, and a file in another encoding or a binary one may decode with many.
    match text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        None => Ok(text.into_owned()),
        Some(place) => {
            let line = 1 + text[..place].matches('\n').count();
            Err(format!("line {line} is not {} text: save the file as UTF-8", encoding.name()))
        }
    }
}

#[test]
fn marks_encodings_and_line_endings_give_the_same_text() {
    let marked = "\u{feff}né\r\n字🙂\rz";
    let forms: [Vec<u8>; 4] = [
        "né\n字🙂\nz".into(),
        marked.into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for bytes in forms {
        let corpus = Corpus::new(&decode(&bytes).unwrap());
        assert_eq!(corpus.spell(&corpus.ids), "né\n字🙂\nz");
    }
}

#[test]
fn what_is_not_text_is_refused_with_the_cause() {
    let files: [(&[u8], &str); _] = [
        (b"ok\ncaf\xe9", "line 2 is not UTF-8"),
        (b"a\0b\0", "line 1 is not UTF-8"),
        (b"\xff\xfea", "line 1 is not UTF-16LE"),
        // UTF-32, in each byte order.
        (b"\xff\xfe\0\0a\0\0\0", "save the file as UTF-8"),
        (b"\0\0\xfe\xff\0\0\0a", "save the file as UTF-8"),
    ];
    for (bytes, cause) in files {
        assert!(decode(bytes).unwrap_err().contains(cause));
    }
}
