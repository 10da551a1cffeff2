//! Runs a test again in a process of its own.

use std::path::Path;
use std::process::Command;

/// Set for a test that runs as another's child, to what the parent has to tell it.
pub const CHILD: &str = "RUSHLIGHT_TEST_CHILD";

pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// The running test again, in a process of its own, after a shell's `limits` if there are any.
pub fn child(limits: &str, message: impl AsRef<std::ffi::OsStr>) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut command = Command::new(if limits.is_empty() { &program } else { Path::new("sh") });
    if !limits.is_empty() {
        command.arg("-c").arg(format!(r#"{limits} && exec "$0" "$@""#)).arg(program);
    }
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(CHILD, message);
    command
}

#[track_caller]
pub fn assert_passes(mut child: Command) {
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}
