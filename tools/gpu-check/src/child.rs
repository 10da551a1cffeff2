//! Runs a process for a limited time, and passes on its lines as they come.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

pub enum End {
    Finished,
    CutShort,
    /// With the cause, as far as it is known.
    Failed(String),
}

pub fn run(command: &mut Command, limit: Duration, take: impl FnMut(&str)) -> End {
    if limit.is_zero() {
        return End::CutShort;
    }
    try_run(command, limit, take).unwrap_or_else(|error| End::Failed(error.to_string()))
}

fn try_run(command: &mut Command, limit: Duration, mut take: impl FnMut(&str)) -> io::Result<End> {
    let deadline = Instant::now() + limit;
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, lines) = channel();
    std::thread::spawn(move || BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|l| sender.send(l)));
    let complaints = std::thread::spawn(move || io::read_to_string(stderr).unwrap_or_default());
    loop {
        match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => take(&line),
            Err(RecvTimeoutError::Disconnected) => break,
            // It is not waited for: a process that hangs in a driver may take long to die.
            Err(RecvTimeoutError::Timeout) => return child.kill().map(|()| End::CutShort),
        }
    }
    let status = child.wait()?;
    if status.success() {
        return Ok(End::Finished);
    }
    let complaints = complaints.join().unwrap_or_default();
    let mut last: Vec<&str> = complaints.lines().map(str::trim).filter(|line| !line.is_empty()).rev().take(5).collect();
    last.reverse();
    Ok(End::Failed(format!("{} ({status})", last.join(" "))))
}
