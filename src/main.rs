//! The `brainfloat` command.

fn main() -> std::process::ExitCode {
    // SAFETY: this is the first thing that the process does, so it has one thread.
    unsafe { brainfloat::cli::silence_wayland() };
    brainfloat::cli::run(std::env::args_os())
}
