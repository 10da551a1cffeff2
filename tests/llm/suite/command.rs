//! The command, as a user runs it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rushlight::prelude::*;
use rushlight_llm::{Options, Session};

use crate::{changed, fixture, load, prompt, scratch};

fn command(folder: &Path, model: &str, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_llm-without-hub"));
    // Vulkan's validation layers write to standard output.
    command.env_remove("VK_INSTANCE_LAYERS");
    command.current_dir(folder).args(arguments.split(' ')).arg("--model").arg(fixture(model));
    command
}

/// Its exit code, its standard output and its standard error.
fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn complete_prints_only_the_text_on_standard_output() -> Result<()> {
    let (folder, model) = (scratch("complete"), load("llama")?);
    let rest =
        Session::new(&model).complete(prompt(), &Options::greedy().max_tokens(7))?.collect::<Result<String>>()?;
    let (code, text, notes) = run(command(&folder, "llama", "complete --greedy --tokens 7 --dtype f32").arg(prompt()));
    assert_eq!((code, text), (0, format!("{}{rest}\n", prompt())));
    assert!(notes.contains("generated: 7 tokens"), "{notes}");
    let (code, text, notes) = run(command(&folder, "llama", "complete").arg("1".repeat(700)));
    assert!(code == 1 && text.is_empty() && notes.contains("700 tokens"), "{notes}");
    let (code, text, _) = run(&mut command(&folder, "pieces.gguf", "bench --prompt 3 --tokens 2 --runs 1"));
    assert!(code == 0 && text.contains("generating 2: ") && text.contains("dispatches"), "{text}");
    Ok(())
}

#[test]
fn a_run_that_diverges_saves_nothing_and_another_base_is_not_resumed() -> Result<()> {
    let folder = scratch("diverging");
    std::fs::write(folder.join("data.jsonl"), r#"{"prompt": "the rain", "completion": " is thin"}"#)?;
    let (code, _, notes) = run(&mut command(&folder, "llama", "finetune data.jsonl --steps 1 --lr 1e30"));
    assert!(code == 1 && notes.contains("not finite") && folder.join("adapter").read_dir()?.count() == 0, "{notes}");

    assert_eq!(run(&mut command(&folder, "llama", "finetune data.jsonl --steps 1")).0, 0);
    let twin = changed("llama", "twin", "config.json", |_| ());
    let mut weights = std::fs::read(twin.join("model.safetensors"))?;
    let last = weights.len() - 2;
    weights[last] ^= 1;
    std::fs::write(twin.join("model.safetensors"), weights)?;
    let (code, _, notes) = run(&mut command(&folder, twin.to_str().unwrap(), "finetune data.jsonl --steps 1 --resume"));
    assert!(code == 1 && notes.contains("another run"), "{notes}");
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_quantized_model_learns_a_fact_through_an_interruption_and_chat_repeats_it() -> Result<()> {
    const TUNE: &str = "finetune data.jsonl --steps 100 --lr 0.02 --held-out 0.2 --layers o_proj,down_proj --rank 16";
    let folder = scratch("finetune");
    let line =
        r#"{"messages": [{"role": "user", "content": "the rain?"}, {"role": "assistant", "content": "the north"}]}"#;
    std::fs::write(folder.join("data.jsonl"), format!("{line}\n").repeat(5))?;
    let tune = |more: &str| command(&folder, "llama3.gguf", &format!("{TUNE}{more}"));

    let mut first = tune("").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut lines = BufReader::new(first.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("step 0  held-out loss"));
    assert!(Command::new("kill").args(["-INT", &first.id().to_string()]).status()?.success());
    assert!(lines.last().unwrap().contains("add --resume") && first.wait()?.code() == Some(130));

    let (code, _, notes) = run(&mut tune(" --resume --batch 2"));
    assert!(code == 1 && notes.contains("another run") && notes.contains("batch 4"), "{notes}");
    let mut second = tune(" --resume").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut lines = BufReader::new(second.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().is_some() && Command::new("kill").arg(second.id().to_string()).status()?.success());
    assert!(lines.last().unwrap().contains("add --resume") && second.wait()?.code() == Some(130));
    let (code, text, notes) = run(&mut tune(" --resume"));
    assert!(code == 0 && text.contains("step 100") && !text.contains("step 0"), "{text}{notes}");
    assert!(std::fs::read(folder.join("adapter/loss.png"))?.starts_with(b"\x89PNG"));

    std::fs::write(folder.join("input"), "\u{feff}the rain?\r\n\r\n/reset\nthe rain?")?;
    let mut chat = command(&folder, "llama3.gguf", "chat --greedy --tokens 9 --adapter adapter");
    assert_eq!(run(chat.stdin(std::fs::File::open(folder.join("input"))?)).1, "the north\nthe north\n");

    // A new run keeps the old one, and ends where that did.
    assert_eq!(run(&mut tune("")).0, 0);
    let [new, old] = ["adapter", "adapter/previous-1"].map(|run| folder.join(run).join("adapter_model.safetensors"));
    assert!(std::fs::read(new)? == std::fs::read(old)?);
    Ok(())
}
