//! The report, in Markdown. Each line goes to the file and the terminal at once, so a check that is stopped leaves one.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub struct Report {
    file: File,
    failures: AtomicUsize,
    cuts: AtomicUsize,
}

impl Report {
    pub fn create(path: &Path) -> io::Result<Report> {
        Ok(Report { file: File::create(path)?, failures: 0.into(), cuts: 0.into() })
    }

    pub fn say(&self, text: impl AsRef<str>) {
        let (text, mut terminal) = (format!("{}\n", text.as_ref()), io::stdout().lock());
        // Either may fail, and the other still has it all.
        drop(terminal.write_all(text.as_bytes()));
        if let Err(error) = (&self.file).write_all(text.as_bytes()) {
            eprintln!("error: the report can't be written: {error}");
        }
    }

    pub fn count_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub fn count_cut(&self) {
        self.cuts.fetch_add(1, Relaxed);
    }

    /// Writes the verdict, and returns whether nothing failed.
    pub fn close(&self, seconds: u64) -> bool {
        let (failures, cuts) = (self.failures.load(Relaxed), self.cuts.load(Relaxed));
        let verdict = if failures == 0 { "Nothing failed".into() } else { format!("{failures} failed") };
        let rest = if cuts == 0 { "" } else { " The time limit left some of it undone: `--seconds` gives it more." };
        self.say(format!("\n{verdict} in {seconds} seconds.{rest}"));
        failures == 0
    }
}
