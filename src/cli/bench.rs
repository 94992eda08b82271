//! `bench` and `compare`.

use brainfloat::bench::{self, CompareOptions, ModelOptions, ModelSpeed};
use brainfloat::{DType, Device};
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use crate::Outcome;
use crate::shared::{Shared, number, print_report};
use crate::terminal::{print, print_table};

#[derive(clap::Args)]
pub struct Bench {
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Time a prompt, and decoding after it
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
    Matmul {
        /// [M, K] times [K, N]
        #[arg(long, value_name = "M,K,N", default_value = "512,512,512", value_parser = size)]
        size: [usize; 3],
    },
}

fn count(range: impl std::ops::RangeBounds<u64>) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(range)
}

fn size(text: &str) -> Result<[usize; 3], &'static str> {
    let lens: Option<Vec<usize>> =
        text.split(',').map(|len| len.trim().parse().ok().filter(|&len| len > 0)).collect();
    lens.and_then(|lens| lens.try_into().ok()).ok_or("expected three positive numbers, as in 512,512,512")
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / 1e6)
}

fn print_device(device: &Device) -> Outcome {
    let info = device.info();
    print(&format!("{} on {}\n\n", info.adapter, info.backend))
}

fn print_models(speeds: &[(DType, ModelSpeed)]) -> Outcome {
    let row = |(dtype, speed): &(DType, ModelSpeed)| {
        let rates = [speed.prompt_tokens_per_s, speed.decode_tokens_per_s].map(|rate| format!("{rate:.1}"));
        let memory = [speed.weight_bytes, speed.kv_cache_bytes].map(megabytes);
        [dtype.to_string()].into_iter().chain(rates).chain(memory).collect()
    };
    print_table(
        &["dtype", "prompt tokens/s", "decoded tokens/s", "weights MB", "KV cache MB"],
        1,
        speeds.iter().map(row),
    )
}

impl Bench {
    pub async fn run(self, shared: &Shared) -> Outcome {
        match self.part {
            Some(Part::Model { prompt_tokens, new_tokens, random_weights }) => {
                let model = shared.model_with(&shared.load_options().random_weights(random_weights)).await?;
                let options = ModelOptions::default().prompt_tokens(prompt_tokens).new_tokens(new_tokens);
                let speed = bench::model(&model, &options).await?;
                if shared.json {
                    return print_report(model.device(), &speed);
                }
                print_device(model.device())?;
                print_models(&[(model.device().dtype(), speed)])
            }
            Some(Part::Matmul { size }) => {
                let device = shared.device().await?;
                let speed = bench::matmul(&device, size).await?;
                if shared.json {
                    return print_report(&device, &speed);
                }
                print_device(&device)?;
                print(&format!(
                    "{} in {}: {:.1} GFLOP/s, {:.2} GB/s\n",
                    speed.kernel,
                    device.dtype(),
                    speed.gflops,
                    speed.gb_per_s
                ))
            }
            None => suite(shared).await,
        }
    }
}

async fn suite(shared: &Shared) -> Outcome {
    let device = shared.device().await?;
    let kernels = bench::kernels(&device).await?;
    let mut dtypes: Vec<_> = kernels.iter().map(|kernel| kernel.dtype).collect();
    dtypes.dedup();
    let mut models = Vec::new();
    for &dtype in &dtypes {
        let model = bench::standard_model(&device.with_dtype(dtype), &shared.load_options()).await?;
        models.push((dtype, bench::model(&model, &ModelOptions::default()).await?));
    }
    if shared.json {
        let models: serde_json::Map<_, _> =
            models.iter().map(|(dtype, speed)| (dtype.to_string(), json!(speed))).collect();
        return print_report(&device, json!({ "kernels": kernels, "model": models }));
    }
    print_device(&device)?;
    let per_type = kernels.len() / dtypes.len();
    let rows = (0..per_type).flat_map(|op| kernels[op..].iter().step_by(per_type)).map(|kernel| {
        let (share, gflops) = match kernel.gflops {
            Some(gflops) => (String::new(), format!("{gflops:.1}")),
            None => (format!("{:.2}", kernel.share_of_copy), String::new()),
        };
        let (time, rate) = (format!("{:.2}", kernel.seconds * 1e3), format!("{:.2}", kernel.gb_per_s));
        vec![kernel.name.clone(), kernel.dtype.to_string(), time, rate, share, gflops]
    });
    print_table(&["op", "dtype", "ms", "GB/s", "× copy", "GFLOP/s"], 2, rows)?;
    print("\nA model of SmolLM2-135M's shape:\n")?;
    print_models(&models)
}

#[derive(clap::Args)]
pub struct Compare {
    /// The side of the matmul; the other computations grow with it
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = count(16..=4096))]
    size: usize,
    /// Multiplies the size of the values
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    #[arg(value_parser = number("a number from 1e-12 to 1e12", |n| (1e-12..=1e12).contains(&n)))]
    magnitude: f64,
}

impl Compare {
    pub async fn run(self, shared: &Shared) -> Outcome {
        let device = shared.device().await?;
        let results =
            bench::compare(&device, &CompareOptions::default().size(self.size).magnitude(self.magnitude))
                .await?;
        if shared.json {
            return print_report(&device, json!({ "results": results }));
        }
        print_device(&device)?;
        let rows = results.iter().map(|row| {
            let error = row.error.map_or("not finite".to_owned(), |error| format!("{error:.1e}"));
            let (name, time) = (row.computation.to_owned(), format!("{:.2}", row.seconds * 1e3));
            vec![name, row.dtype.to_string(), megabytes(row.bytes), time, error, row.overflows.to_string()]
        });
        print_table(&["computation", "dtype", "MB", "ms", "error against f64", "overflows"], 2, rows)?;
        print(
            "\nf16 has three more bits of precision than bf16, and stops at 65,504. bf16 has the range of f32.\n",
        )
    }
}
