//! A profile, as a table.

use std::fmt;

use super::Profile;
use crate::site::Origin;

/// The source lines that are shown under a kernel, unless all are asked for.
const LINES: usize = 6;

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.time().as_secs_f64();
        let clock = if self.timestamps { "timestamps" } else { "the host's clock" };
        writeln!(f, "{:.3} ms in {} calls, by {clock}, on {}", 1e3 * total, self.calls.len(), self.adapter)?;
        if let untimed @ 1.. = self.kernels.iter().map(|kernel| kernel.untimed).sum::<u64>() {
            writeln!(f, "The device gave no time for {untimed} more calls.")?;
        }
        write!(f, "{:>4} {:>10} {:>6} {:>6} {:>10} {:>8}  kernel", "#", "ms", "share", "calls", "moved", "GB/s")?;
        for (row, kernel) in self.kernels.iter().enumerate() {
            let (time, moved) = (kernel.time.as_secs_f64(), kernel.bytes_read + kernel.bytes_written);
            // A coarse clock may give a short kernel no time at all.
            let over = |amount: f64, time: f64| if time > 0.0 { amount / time } else { 0.0 };
            let (share, rate) = (100.0 * over(time, total), 1e-9 * over(moved as f64, time));
            let [time, share, rate] = match kernel.untimed {
                0 => [format!("{:.3}", 1e3 * time), format!("{share:.1}%"), format!("{rate:.2}")],
                _ => ["?"; 3].map(String::from),
            };
            write!(f, "\n{row:>4} {time:>10} {share:>6} {:>6} {:>10} {rate:>8}", kernel.calls, size(moved))?;
            write!(f, "  {} {}", kernel.name, kernel.shapes)?;
            let mut lines = lines(&kernel.origins);
            if lines.len() > LINES && !f.alternate() {
                let hidden = lines.drain(LINES - 1..).count();
                lines.push(format!("and {hidden} more"));
            }
            lines.iter().try_for_each(|line| write!(f, "\n{:53}{line}", ""))?;
        }
        Ok(())
    }
}

/// One text for each source line among `origins`, with the ops that it called.
pub(super) fn lines(origins: &[Origin]) -> Vec<String> {
    let mut lines: Vec<(String, Vec<String>)> = Vec::new();
    for Origin { site, backward } in origins {
        let pass = if *backward { "gradient of " } else { "" };
        let place = format!("{}:{}: {pass}", site.location().file(), site.location().line());
        let op = site.called();
        match lines.iter_mut().find(|(known, _)| *known == place) {
            Some((_, ops)) if ops.contains(&op) => {}
            Some((_, ops)) => ops.push(op),
            None => lines.push((place, vec![op])),
        }
    }
    lines.into_iter().map(|(place, ops)| place + &ops.join(", ")).collect()
}

pub(super) fn size(bytes: u64) -> String {
    match [("GiB", 30), ("MiB", 20), ("KiB", 10)].into_iter().find(|(_, shift)| bytes >> shift > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1u32 << shift)),
        None => format!("{bytes} B"),
    }
}
