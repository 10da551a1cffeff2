//! Cuts a text into passages that are short enough to have one meaning.

/// A passage ends at the first end of a sentence after this many words, or else at twice as many.
const WORDS: usize = 60;

#[derive(Debug, PartialEq)]
pub struct Passage {
    /// The line on which it starts, from 1.
    pub line: usize,
    pub text: String,
}

/// A passage never spans a blank line. In a text that has none, each line stands alone.
pub fn passages(text: &str) -> Vec<Passage> {
    let text = text.replace('\u{feff}', "").replace("\r\n", "\n").replace('\r', "\n");
    let has_paragraphs = text.trim().lines().any(|line| line.trim().is_empty());
    let (mut passages, mut words) = (Vec::<Passage>::new(), 0);
    for (number, line) in (1..).zip(text.lines()) {
        if !has_paragraphs || line.trim().is_empty() {
            words = 0;
        }
        // A control character could command the terminal.
        for word in line.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()) {
            match passages.last_mut().filter(|_| words > 0) {
                Some(passage) => passage.text.extend([" ", word]),
                None => passages.push(Passage { line: number, text: word.into() }),
            }
            words += 1;
            if words >= 2 * WORDS || words >= WORDS && word.ends_with(['.', '?', '!']) {
                words = 0;
            }
        }
    }
    passages
}
