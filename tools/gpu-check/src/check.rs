//! The course of a check: which stages run, in what order, and how they share the time.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::child::{self, End};
use crate::report::Report;

/// The failed cases that are listed for each family of kernels.
const LISTED: usize = 20;

pub struct Check {
    pub report: Report,
    pub program: PathBuf,
    pub out: PathBuf,
    pub start: Instant,
    pub limit: Duration,
}

/// A device that could be opened.
pub struct Target {
    /// As `RUSHLIGHT_DEVICE` takes it.
    pub name: String,
    pub is_discrete: bool,
}

impl Check {
    /// The time until `percent` of the limit has passed.
    pub fn left(&self, percent: u32) -> Duration {
        (self.limit * percent / 100).saturating_sub(self.start.elapsed())
    }

    /// This program, for one [`Stage`](crate::stage::Stage) on one device. It knows no verdict of an earlier run.
    pub fn stage(&self, device: &str, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(words).env("RUSHLIGHT_DEVICE", device).env("RUSHLIGHT_CACHE", "off");
        command
    }

    pub fn open(&self, names: &[&str]) -> Vec<Target> {
        let mut targets = Vec::new();
        for &name in names {
            let mut lines = Vec::new();
            let end =
                child::run(&mut self.stage(name, &["open"]), self.left(100) / 2, |line| lines.push(line.to_owned()));
            match (end, lines.join(". ").split_once(' ')) {
                (End::Finished, Some((kind, description))) => {
                    self.report.say(format!("- `{name}`: {description}"));
                    targets.push(Target { name: name.into(), is_discrete: kind == "Discrete" });
                }
                (End::Failed(cause), _) => {
                    self.report.say(format!("- `{name}` is left out, since it can't be opened: {cause}"))
                }
                _ => self.report.say(format!("- `{name}` did not open in time")),
            }
        }
        targets
    }

    /// One stage under a heading of its own, as it prints itself.
    pub fn section(&self, title: &str, target: &Target, words: &[&str], limit: Duration) {
        self.report.say(format!("\n## {title}, on `{}`\n\n```", target.name));
        let end = child::run(&mut self.stage(&target.name, words), limit, |line| self.pass_on("", line));
        self.tell("", end);
        self.report.say("```");
    }

    /// Compiling kernels takes most of this time, so all families run at once, on a core each where there are enough.
    pub fn conformance(&self, targets: &[Target]) {
        self.report.say("\n## Conformance cases, under each family of kernels\n\n```");
        // A case that has started may take the rest.
        let seconds = &self.left(95).as_secs().to_string();
        let run = |target: &Target, family: &str| {
            let (label, mut listed) = (format!("{} {family}: ", target.name), 0);
            let mut stage = self.stage(&target.name, &["conformance", family, seconds]);
            let end = child::run(&mut stage, self.left(100), |line| {
                listed += 1;
                if line.ends_with("not run in time") {
                    self.report.count_cut();
                }
                if listed <= LISTED || !line.starts_with("FAILED") {
                    self.pass_on(&label, line);
                }
            });
            self.tell(&label, end);
        };
        std::thread::scope(|scope| {
            for target in targets {
                for family in ["chosen", "gpu", "thin", "cooperative", "software", "plain"] {
                    scope.spawn(move || run(target, family));
                }
            }
        });
        self.report.say("```");
    }

    fn pass_on(&self, label: &str, line: &str) {
        if line.starts_with("FAILED") {
            self.report.count_failure();
        }
        self.report.say(format!("{label}{line}"));
    }

    fn tell(&self, label: &str, end: End) {
        match end {
            End::Finished => {}
            End::Failed(cause) => self.pass_on(label, &format!("FAILED to finish: {cause}")),
            End::CutShort => {
                self.report.count_cut();
                self.report.say(format!("{label}The time limit cut this short."));
            }
        }
    }
}
