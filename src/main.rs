fn main() -> std::process::ExitCode {
    subagentd::cli::main()
}
