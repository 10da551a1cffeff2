//! A profile, in the Trace Event Format.

use std::fmt::Write;
use std::time::Duration;

use super::Profile;
use super::table::lines;

impl Profile {
    /// Every call on the device's timeline, as JSON that Perfetto and `chrome://tracing` open.
    pub fn chrome_trace(&self) -> String {
        let name = |kind: &str, name: &str| {
            format!(r#"{{"ph":"M","pid":1,"tid":1,"name":"{kind}_name","args":{{"name":{}}}}}"#, quoted(name))
        };
        let mut json = format!(
            "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{},\n{}",
            name("process", &self.adapter.to_string()),
            name("thread", "kernels")
        );
        let describe = |(row, kernel): (usize, &super::KernelProfile)| {
            let sources: Vec<String> = lines(&kernel.origins).iter().map(|line| quoted(line)).collect();
            format!(
                r#""name":{},"args":{{"kernel":{row},"shapes":{},"bytes":{},"sources":[{}]}}"#,
                quoted(&kernel.name),
                quoted(&kernel.shapes),
                (kernel.bytes_read + kernel.bytes_written) / kernel.calls,
                sources.join(",")
            )
        };
        let described: Vec<String> = self.kernels.iter().enumerate().map(describe).collect();
        for call in &self.calls {
            let (start, time, kernel) = (microseconds(call.start), microseconds(call.time), &described[call.kernel]);
            let _ = write!(
                json,
                ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":1,\"cat\":\"kernel\",\"ts\":{start},\"dur\":{time},{kernel}}}"
            );
        }
        json + "\n]}\n"
    }
}

fn microseconds(time: Duration) -> String {
    format!("{}.{:03}", time.as_micros(), time.subsec_nanos() % 1000)
}

fn quoted(text: &str) -> String {
    let mut json = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => json.extend(['\\', character]),
            '\0'..' ' => _ = write!(json, "\\u{:04x}", u32::from(character)),
            _ => json.push(character),
        }
    }
    json + "\""
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_text_survives_quoting() {
        let text = "C:\\src\\\"größe\".rs\n\t\u{1f}";
        assert_eq!(serde_json::from_str::<String>(&super::quoted(text)).unwrap(), text);
    }
}
