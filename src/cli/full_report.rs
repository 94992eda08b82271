//! `doctor --full`: the checks of every kernel and the main speeds, as Markdown for a bug report.

use serde_json::json;

use crate::bench::{self, Ceilings, Diagnosis, KernelCheck, ModelOptions, ModelSpeed};
use crate::cli::shared::Shared;
use crate::cli::terminal::{bar, escaped, print, print_json};
use crate::cli::{Failure, Outcome};
use crate::{Device, Result};

/// `facts` are the rows that `doctor` prints of `diagnosis`.
pub async fn run(shared: &Shared, diagnosis: &Diagnosis, facts: Vec<Vec<String>>) -> Outcome {
    let progress = bar("{spinner} {msg}", 0);
    progress.set_message("checking the kernels");
    let show = |check: &KernelCheck| progress.set_message(format!("checked {}", check.kernel));
    let checks = bench::check_kernels(&shared.device_options(), show).await?;
    progress.set_message("timing a model");
    let is_software = diagnosis.device.backend != "cpu" && diagnosis.adapters[0].kind == "software";
    let options = ModelOptions::default().new_tokens(if is_software { 4 } else { 32 });
    // What was found so far is printed even if this fails.
    let timed = time_model(shared, options.clone()).await;
    drop(progress);

    if shared.json {
        let mut report = json!(diagnosis);
        report["checks"] = json!(checks);
        report["ceilings"] = json!(timed.as_ref().ok().map(|timed| timed.0));
        report["model"] = json!(timed.as_ref().ok().map(|timed| &timed.1));
        print_json(&report)?;
    } else {
        let system = sysinfo::System::long_os_version().unwrap_or_default();
        print(&format!("## brainfloat {} on {}\n\n", diagnosis.version, diagnosis.platform))?;
        print(&table(&["system", &system], facts))?;
        print(&format!("\n### Kernels\n\n{}", kernels(&checks)))?;
        if let Ok((ceilings, speed)) = &timed {
            print(&format!("\n### Speed\n\n{}", speeds(ceilings, speed, &options)))?;
        }
    }
    timed?;
    match checks.iter().filter(|check| check.failure.is_some()).count() {
        0 => Ok(()),
        failed => {
            Err(Failure::Error(format!("{failed} of {} kernels failed; please report this", checks.len())))
        }
    }
}

/// As a new user gets it, without tuning.
async fn time_model(shared: &Shared, options: ModelOptions) -> Result<(Ceilings, ModelSpeed)> {
    let device = Device::new(&shared.device_options().autotune(false)).await?;
    let ceilings = bench::ceilings(&device).await?;
    let model = bench::standard_model(&device, &Default::default()).await?;
    Ok((ceilings, bench::model(&model, &options.ceilings(ceilings)).await?))
}

fn kernels(checks: &[KernelCheck]) -> String {
    if checks.is_empty() {
        return "No GPU is in use, so there is nothing to check against the CPU.\n".to_owned();
    }
    let row = |check: &KernelCheck| {
        let verdict = check.failure.as_ref().map_or("passed".into(), |failure| format!("FAILED: {failure}"));
        let speed = check.speed.as_ref().map(|speed| {
            let gflops = speed.gflops.map(|rate| format!(", {rate:.1} GFLOP/s"));
            let rate = gflops.or(speed.gb_per_s.map(|rate| format!(", {rate:.1} GB/s"))).unwrap_or_default();
            format!("{}: {:.3} ms{rate}", speed.work, speed.seconds * 1e3)
        });
        let error = format!("{:.0e}", check.largest_error);
        vec![check.kernel.to_owned(), verdict, check.shaders.to_string(), error, speed.unwrap_or_default()]
    };
    table(
        &["kernel", "against the CPU", "shaders", "largest error", "speed"],
        checks.iter().map(row).collect(),
    )
}

fn speeds(ceilings: &Ceilings, speed: &ModelSpeed, options: &ModelOptions) -> String {
    let tokens = |rate: f64, share: Option<f64>| {
        let share = share.map(|share| format!(", {:.0}% of the ceiling", share * 100.0));
        format!("{rate:.1} tokens/s{}", share.unwrap_or_default())
    };
    let prompt = format!("SmolLM2-135M's shape, untuned: a prompt of {}", options.prompt_tokens);
    let rows = [
        ("copying memory", format!("{:.1} GB/s", ceilings.copy_gb_per_s)),
        ("reading memory", format!("{:.1} GB/s", ceilings.read_gb_per_s)),
        ("multiplying and adding", format!("{:.0} GFLOP/s", ceilings.gflops)),
        ("one dispatch", format!("{:.1} µs", ceilings.dispatch_seconds * 1e6)),
        (&prompt, tokens(speed.prompt_tokens_per_s, speed.prompt_share_of_ceiling)),
        ("greedy decoding after it", tokens(speed.decode_tokens_per_s, speed.decode_share_of_ceiling)),
        ("sampled decoding", tokens(speed.sampled_tokens_per_s, None)),
    ];
    table(&["work", "speed"], rows.into_iter().map(|(name, value)| vec![name.to_owned(), value]).collect())
}

/// A driver's words stay text in their cell.
fn table(header: &[&str], rows: Vec<Vec<String>>) -> String {
    let cell = |text: &str| {
        let spell = |c: char| if "\\|<[*`".contains(c) { format!("\\{c}") } else { c.into() };
        escaped(text.trim(), &[]).chars().map(spell).collect::<String>()
    };
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let mut text = line(header.iter().map(|name| cell(name)).collect());
    text += &line(vec!["---".to_owned(); header.len()]);
    text.extend(rows.into_iter().map(|row| line(row.iter().map(|text| cell(text)).collect())));
    text
}

#[test]
fn a_drivers_words_stay_in_their_cell() {
    let text = table(&["a"], vec![vec!["x | y\n<b>".to_owned()]]);
    assert_eq!(text, "| a |\n| --- |\n| x \\| y\\\\n\\<b> |\n");
}
