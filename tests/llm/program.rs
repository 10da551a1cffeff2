//! The command, as the tests run it.

fn main() -> std::process::ExitCode {
    rushlight_llm::command::main()
}
