//! The `brainfloat` command.

fn main() {}
