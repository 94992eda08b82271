//! `doctor`.

use crate::bench::Diagnosis;
use crate::{Limits, SelfTest};

use crate::cli::shared::Shared;
use crate::cli::terminal::{print_json, print_table, tell};
use crate::cli::{Outcome, full_report};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  brainfloat doctor
  brainfloat doctor --full > report.md")]
pub struct Doctor {
    /// Also check every kernel variant against the CPU, time the main ones and a model, and print Markdown
    #[arg(long)]
    full: bool,
}

impl Doctor {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let report = crate::bench::doctor(&shared.device_options()).await?;
        report.device.fallback.iter().for_each(|reason| tell("note", reason));
        if self.full {
            return full_report::run(shared, &report, facts(&report)).await;
        } else if shared.json {
            return print_json(&report);
        }
        print_table(&["brainfloat", &format!("{} on {}", report.version, report.platform)], 2, facts(&report))
    }
}

fn describe(limits: &Limits) -> String {
    format!(
        "{} MiB a binding, {} KiB and {} invocations a workgroup, {} buffers a shader",
        limits.max_binding_bytes >> 20,
        limits.max_workgroup_bytes >> 10,
        limits.max_workgroup_invocations,
        limits.max_storage_buffers
    )
}

/// Each row has a name and a value.
fn facts(report: &Diagnosis) -> Vec<Vec<String>> {
    let device = &report.device;
    let mut rows = Vec::new();
    let mut row = |name: &str, value: String| rows.push(vec![name.to_owned(), value]);
    for adapter in &report.adapters {
        row(
            "adapter",
            format!("{} ({}, {}; {})", adapter.name, adapter.backend, adapter.kind, adapter.driver),
        );
        row(
            "  features",
            if adapter.features.is_empty() { "none".into() } else { adapter.features.join(", ") },
        );
        row("  limits", describe(&adapter.limits));
    }
    let through =
        if device.backend == "cpu" { String::new() } else { format!(" through {}", device.backend) };
    row("runs on", format!("{}{through}, storing {}", device.adapter, device.dtype));
    row("why", report.reason.clone());
    report.limits.iter().for_each(|limits| row("limits in use", describe(limits)));
    let outcome = if report.self_test == SelfTest::Passed { "passed" } else { "failed" };
    row("self-test", format!("{outcome} (the device opened in {:.0} ms)", report.open_seconds * 1e3));
    row("kernels", report.kernels.join(", "));
    row("memory reads", format!("{:.1} GB/s", report.read_gb_per_s));
    row("matmul", format!("{:.1} GFLOP/s", report.matmul_gflops));
    row(
        "largest model",
        match report.largest_model_parameters.zip(report.memory_bytes) {
            Some((parameters, bytes)) => {
                let [parameters, bytes] = [parameters, bytes].map(|n| n as f64 / 1e9);
                format!("about {parameters:.1} billion parameters in {}, of {bytes:.1} GB", device.dtype)
            }
            None => {
                "unknown, as the driver does not tell this GPU's memory; give it with --memory-limit".into()
            }
        },
    );
    rows
}
