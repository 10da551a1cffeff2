//! The command: chats with, completes by, fine-tunes and times a language model.

fn main() -> std::process::ExitCode {
    rushlight_llm::command::main()
}
