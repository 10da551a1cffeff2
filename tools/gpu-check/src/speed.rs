//! Times the workloads on each device, and in PyTorch beside them.

use std::process::Command;
use std::time::Duration;

use crate::check::{Check, Target};
use crate::child::{self, End};

const PEER: &str = include_str!("../../../benches/peers/pytorch.py");

/// The most telling first.
const SMALL: &str = "gpt_step cnn_step mlp_step matmul_1024 chain softmax matvec bilinear bilinear_backward tiny_ops";
const LARGE: &str = "gpt_step_large matmul_4096 cnn_step_large gpt2_step_f16 resnet50_step_f16 mlp_step_large chain_large \
    softmax_large matvec_large tiny_ops gpt2_step_bf16 resnet50_step_bf16 gpt2_step_f32 resnet50_step_f32 bilinear_large \
    bilinear_backward_large matmul_8192";
/// A workload is timed for two seconds, so with less than this it could not finish.
const LEAST_TIME: Duration = Duration::from_secs(4);

impl Check {
    /// Writes a row for each workload, until `percent` of the time has passed.
    pub fn workloads(&self, targets: &[&Target], large: bool, python: &str, percent: u32) {
        self.report.say(
            "\n## Workloads\n\nMilliseconds for a warm step, and in brackets for the first. Rushlight is compiled.\n",
        );
        let peer = |words: &[&str]| {
            let mut command = Command::new(python);
            command.args(["-c", PEER]).args(words);
            command
        };
        let mut torch = None;
        if let End::Failed(_) = child::run(&mut peer(&[]), self.left(percent) / 2, |line| torch = Some(line.to_owned()))
        {
            self.report.say(format!("`{python}` has no PyTorch to time beside it. `--python` names another.\n"));
        }

        let ours =
            |workload: &str| targets.iter().map(|target| self.stage(&target.name, &["workload", workload])).collect();
        let eager = |workload: &str| torch.iter().map(|device| peer(&[device, "eager", workload])).collect();
        let mut columns: Vec<String> = targets.iter().map(|target| format!("`{}`", target.name)).collect();
        columns.extend(torch.iter().map(|device| format!("PyTorch eager, `{device}`")));
        let workloads: Vec<&str> = if large { LARGE } else { SMALL }.split(' ').collect();
        self.table(&columns, &workloads, percent, |workload| (ours(workload), eager(workload)));

        // This takes long, so it gets what time is left.
        if torch.as_deref() == Some("cuda") && self.left(percent) > LEAST_TIME {
            self.report.say("");
            let steps: Vec<&str> = workloads.into_iter().filter(|name| name.contains("_step")).collect();
            let compiled = |workload: &str| (vec![], vec![peer(&["cuda", "compiled", workload])]);
            self.table(&["`torch.compile`".into()], &steps, percent, compiled);
        }
    }

    /// `commands` gives those of a row: Rushlight's, whose failures count, and then PyTorch's.
    fn table(
        &self,
        columns: &[String],
        workloads: &[&str],
        percent: u32,
        commands: impl Fn(&str) -> (Vec<Command>, Vec<Command>),
    ) {
        self.report.say(format!("| workload | {} |\n|{}", columns.join(" | "), " --- |".repeat(1 + columns.len())));
        for (done, workload) in workloads.iter().enumerate() {
            if self.left(percent) < LEAST_TIME {
                self.report.count_cut();
                return self.report.say(format!("\nThe time limit left out {}.", workloads[done..].join(", ")));
            }
            let (ours, theirs) = commands(workload);
            let mut cells: Vec<String> = ours.into_iter().map(|command| self.cell(command, percent, true)).collect();
            cells.extend(theirs.into_iter().map(|command| self.cell(command, percent, false)));
            self.report.say(format!("| `{workload}` | {} |", cells.join(" | ")));
        }
    }

    fn cell(&self, mut command: Command, percent: u32, is_ours: bool) -> String {
        let (mut last, limit) = (String::new(), (self.left(percent) / 2).max(LEAST_TIME).min(self.left(100)));
        match child::run(&mut command, limit, |line| last = line.to_owned()) {
            End::Finished => {
                let json: serde_json::Value = serde_json::from_str(&last).unwrap_or_default();
                let times = json["median_ms"].as_f64().zip(json["first_ms"].as_f64());
                times.map_or(last, |(median, first)| format!("{median:.2} ({first:.0})"))
            }
            End::CutShort => {
                self.report.count_cut();
                "out of time".into()
            }
            End::Failed(cause) if is_ours => {
                self.report.count_failure();
                format!("FAILED: {}", cause.replace('|', " "))
            }
            End::Failed(cause) => format!("no time: {}", cause.replace('|', " ")),
        }
    }
}
