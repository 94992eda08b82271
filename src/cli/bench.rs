//! `bench`.

use crate::bench::{self, Bound, Ceilings, KernelTime, ModelOptions, ModelSpeed};
use crate::{DType, Device};
use serde_json::json;

use crate::cli::Outcome;
use crate::cli::report::{megabytes, print_device, print_report};
use crate::cli::shared::{Shared, count};
use crate::cli::terminal::{print, print_table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  brainfloat bench
  brainfloat bench model --profile
  brainfloat bench matmul --size 4096,4096,4096")]
pub struct Bench {
    /// Also show the time that each kernel took
    #[arg(long, global = true)]
    profile: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Time a prompt, and decoding after it
    #[command(after_help = "Example:\n  brainfloat bench model --prompt-tokens 1000 --random-weights")]
    Model {
        /// The prompt's length
        #[arg(long, value_name = "N", default_value_t = 128, value_parser = count(1..))]
        prompt_tokens: usize,
        /// How many tokens to decode
        #[arg(long, value_name = "N", default_value_t = 32, value_parser = count(1..))]
        new_tokens: usize,
        /// Make the weights up, so that only config.json is needed
        #[arg(long)]
        random_weights: bool,
    },
    /// Time one matrix product
    #[command(after_help = "Example:\n  brainfloat bench matmul --size 1,4096,4096 --dtype f32")]
    Matmul {
        /// [M, K] times [K, N]
        #[arg(long, value_name = "M,K,N", default_value = "512,512,512", value_parser = size)]
        size: [usize; 3],
    },
}

fn size(text: &str) -> Result<[usize; 3], &'static str> {
    let lens: Option<Vec<usize>> =
        text.split(',').map(|len| len.trim().parse().ok().filter(|&len| len > 0)).collect();
    lens.and_then(|lens| lens.try_into().ok()).ok_or("expected three positive numbers, as in 512,512,512")
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn print_ceilings(device: &Device, ceilings: &Ceilings) -> Outcome {
    let Ceilings { copy_gb_per_s: copy, read_gb_per_s: read, gflops, .. } = ceilings;
    let dispatch = ceilings.dispatch_seconds * 1e6;
    print_device(device)?;
    print(&format!(
        "Ceilings: copy {copy:.1} GB/s, read {read:.1} GB/s, multiply-add {gflops:.0} GFLOP/s, \
         a dispatch {dispatch:.1} µs\n\n"
    ))
}

fn print_profile(title: &str, times: &[KernelTime]) -> Outcome {
    let total: f64 = times.iter().map(|time| time.seconds).sum();
    let row = |KernelTime { kernel, dispatches, seconds, .. }: &KernelTime| {
        let all = seconds * 1e3;
        let each = seconds * 1e6 / *dispatches as f64;
        vec![
            kernel.clone(),
            dispatches.to_string(),
            format!("{all:.2}"),
            format!("{each:.1}"),
            percent(seconds / total),
        ]
    };
    print(&format!("\nTime by kernel in {title}:\n"))?;
    print_table(&["kernel", "dispatches", "ms", "µs each", "share"], 1, times.iter().map(row))
}

fn print_models(speeds: &[(DType, ModelSpeed)]) -> Outcome {
    let row = |(dtype, speed): &(DType, ModelSpeed)| {
        vec![
            dtype.to_string(),
            format!("{:.1}", speed.prompt_tokens_per_s),
            speed.prompt_share_of_ceiling.map(percent).unwrap_or_default(),
            format!("{:.1}", speed.decode_tokens_per_s),
            speed.decode_share_of_ceiling.map(percent).unwrap_or_default(),
            format!("{:.1}", speed.sampled_tokens_per_s),
            speed.host_seconds_per_token.map_or("-".into(), |seconds| format!("{:.2}", seconds * 1e3)),
            megabytes(speed.weight_bytes),
            megabytes(speed.kv_cache_bytes),
        ]
    };
    let header = [
        "dtype",
        "prompt tokens/s",
        "of ceiling",
        "decoded tokens/s",
        "of ceiling",
        "sampled",
        "host ms",
        "weights MB",
        "KV MB",
    ];
    print_table(&header, 1, speeds.iter().map(row))?;
    for (dtype, speed) in speeds {
        if let Some((prompt, decode)) =
            speed.untuned_prompt_tokens_per_s.zip(speed.untuned_decode_tokens_per_s)
        {
            print(&format!(
                "Untuned in {dtype}: {prompt:.1} prompt tokens/s, {decode:.1} decoded tokens/s\n"
            ))?;
        }
    }
    speeds.iter().try_for_each(|(dtype, speed)| {
        speed.profile.as_ref().map_or(Ok(()), |times| print_profile(&dtype.to_string(), times))
    })
}

/// On a device of their own, so that they count towards no other's peak memory.
async fn ceilings(shared: &Shared) -> Outcome<Ceilings> {
    Ok(bench::ceilings(&Device::new(&shared.device_options()).await?).await?)
}

impl Bench {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let options = ModelOptions::default().profile(self.profile);
        match self.part {
            Some(Part::Model { prompt_tokens, new_tokens, random_weights }) => {
                let options = options.prompt_tokens(prompt_tokens).new_tokens(new_tokens);
                model(shared, options, random_weights).await
            }
            Some(Part::Matmul { size }) => matmul(shared, size, self.profile).await,
            None => suite(shared, options).await,
        }
    }
}

async fn model(shared: &Shared, options: ModelOptions, random_weights: bool) -> Outcome {
    let model = shared.model_with(&shared.load_options().random_weights(random_weights)).await?;
    let ceilings = ceilings(shared).await?;
    let speed = bench::model(&model, &options.ceilings(ceilings)).await?;
    if shared.json {
        let mut report = json!(speed);
        report["ceilings"] = json!(ceilings);
        return print_report(model.device(), report);
    }
    print_ceilings(model.device(), &ceilings)?;
    print_models(&[(model.device().dtype(), speed)])
}

async fn matmul(shared: &Shared, size: [usize; 3], profile: bool) -> Outcome {
    let device = shared.device().await?;
    let speed = bench::matmul(&device, size).await?;
    let ceilings = bench::ceilings(&device).await?;
    let share = ceilings.share(speed.gflops, speed.gb_per_s);
    let again = async { bench::matmul(&device, size).await.map(drop) };
    let times = if profile { Some(bench::profile(&device, again).await?) } else { None };
    if shared.json {
        let mut report = json!(speed);
        (report["ceilings"], report["share_of_ceiling"]) = (json!(ceilings), json!(share));
        report["profile"] = json!(times);
        return print_report(&device, report);
    }
    print_ceilings(&device, &ceilings)?;
    let tile = speed.tile.map_or(String::new(), |[rows, columns]| format!(" ({rows}×{columns})"));
    let rates = format!("{:.1} GFLOP/s, {:.2} GB/s", speed.gflops, speed.gb_per_s);
    print(&format!(
        "{}{tile} in {}: {rates}, {} of its ceiling\n",
        speed.kernel,
        device.dtype(),
        percent(share)
    ))?;
    if let Some(gflops) = speed.untuned_gflops {
        print(&format!("Untuned: {gflops:.1} GFLOP/s\n"))?;
    }
    times.map_or(Ok(()), |times| print_profile(device.dtype().to_string().as_str(), &times))
}

async fn suite(shared: &Shared, options: ModelOptions) -> Outcome {
    let device = shared.device().await?;
    let ceilings = ceilings(shared).await?;
    let kernels = bench::kernels_against(&device, &ceilings, |_| ()).await?;
    let mut dtypes: Vec<_> = kernels.iter().map(|kernel| kernel.dtype).collect();
    dtypes.dedup();
    let options = options.ceilings(ceilings);
    let mut models = Vec::new();
    for &dtype in &dtypes {
        let model = bench::standard_model(&device.with_dtype(dtype), &shared.load_options()).await?;
        models.push((dtype, bench::model(&model, &options).await?));
    }
    if shared.json {
        let models: serde_json::Map<_, _> =
            models.iter().map(|(dtype, speed)| (dtype.to_string(), json!(speed))).collect();
        return print_report(&device, json!({ "ceilings": ceilings, "kernels": kernels, "model": models }));
    }
    print_ceilings(&device, &ceilings)?;
    let per_type = kernels.len() / dtypes.len();
    let rows = (0..per_type).flat_map(|op| kernels[op..].iter().step_by(per_type)).map(|kernel| {
        let time = format!("{:.2}", kernel.seconds * 1e3);
        let rate = format!("{:.2}", kernel.gb_per_s);
        let gflops = kernel.gflops.map_or(String::new(), |gflops| format!("{gflops:.1}"));
        let bound = if kernel.bound == Bound::Arithmetic { "arithmetic" } else { "memory" };
        let name = kernel.name.clone();
        let dtype = kernel.dtype.to_string();
        let share = percent(kernel.share_of_ceiling);
        vec![name, dtype, time, rate, gflops, share, bound.to_owned()]
    });
    print_table(&["op", "dtype", "ms", "GB/s", "GFLOP/s", "of ceiling", "bound by"], 2, rows)?;
    print("\nA model of SmolLM2-135M's shape:\n")?;
    print_models(&models)
}
