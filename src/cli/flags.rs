//! Which of the shared flags each command uses. Any other is a usage error, and is left out of its help.

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

use crate::cli::{Failure, Outcome};

const MODEL: &[&str] = &["model", "revision"];
const LORA: &[&str] = &["lora"];
const RUNNING: &[&str] = &["compress", "activations", "context"];
const DEVICE: &[&str] = &["backend", "default_limits", "kernel", "autotune", "memory_limit"];
const DTYPE: &[&str] = &["dtype"];
const JSON: &[&str] = &["json"];
const ALL: &[&[&str]] = &[MODEL, LORA, RUNNING, DEVICE, DTYPE, JSON];

/// The shared flags that `command` does not use.
fn unused_by(command: &str) -> impl Iterator<Item = &'static str> {
    let used: &[&[&str]] = match command {
        "merge" => &[MODEL, LORA, DTYPE, JSON],
        "quantize" => &[MODEL, DTYPE, JSON],
        "bench" => &[RUNNING, DEVICE, DTYPE, JSON],
        "bench matmul" | "doctor" => &[DEVICE, DTYPE, JSON],
        "compare" => &[DEVICE, JSON],
        "convert" => &[DTYPE, JSON],
        "serve" => &[MODEL, LORA, RUNNING, DEVICE, DTYPE],
        "cache pull" => &[&["revision"], JSON],
        "inspect" | "cache" | "cache list" | "cache remove" => &[JSON],
        "completions" => &[],
        _ => ALL,
    };
    let used = used.concat();
    ALL.concat().into_iter().filter(move |flag| !used.contains(flag))
}

/// Hides each command's unused flags. They are still parsed, as a shared flag may come before its command.
pub fn hide_unused(mut root: Command) -> Command {
    fn hide(command: Command, name: &str) -> Command {
        let hidden: Vec<_> = unused_by(name).collect();
        let command = command.mut_args(|flag| {
            let is_unused = hidden.contains(&flag.get_id().as_str());
            flag.hide(is_unused)
        });
        command.mut_subcommands(|inner| {
            let name = format!("{name} {}", inner.get_name());
            hide(inner, name.trim_start())
        })
    }
    // This gives each command its copy of the shared flags.
    root.build();
    hide(root, "")
}

pub fn refuse_unused(matches: &ArgMatches) -> Outcome {
    let commands = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    let command = commands.map(|(name, _)| name).collect::<Vec<_>>().join(" ");
    match unused_by(&command).find(|flag| matches.value_source(flag) == Some(ValueSource::CommandLine)) {
        Some(flag) => Err(Failure::Usage(format!(
            "`{command}` does not use --{}; leave it out",
            flag.replace('_', "-")
        ))),
        None => Ok(()),
    }
}
