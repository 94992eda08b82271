//! `compare`.

use crate::bench::{self, CompareOptions};
use serde_json::json;

use crate::cli::Outcome;
use crate::cli::report::{megabytes, print_device, print_report};
use crate::cli::shared::{Shared, count, number};
use crate::cli::terminal::{print, print_table};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  brainfloat compare --size 512 --magnitude 100")]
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
            let name = row.computation.to_owned();
            let time = format!("{:.2}", row.seconds * 1e3);
            vec![name, row.dtype.to_string(), megabytes(row.bytes), time, error, row.overflows.to_string()]
        });
        print_table(&["computation", "dtype", "MB", "ms", "error against f64", "overflows"], 2, rows)?;
        print(
            "\nf16 has three more bits of precision than bf16, and stops at 65,504. bf16 has the range of f32.\n",
        )
    }
}
