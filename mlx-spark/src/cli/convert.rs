//! `convert`: write a checkpoint in MLX's layout, quantized or not.

use std::path::PathBuf;

use mlx_spark_array::{Dtype, QuantFormat, QuantMode};
use mlx_spark_qwen::{Checkpoint, ConvertOptions, LoadOptions};
use serde_json::json;

use super::Outcome;
use super::inspect::Totals;
use super::options::Float;
use super::output::{self, Bytes};

pub const FOUR_BITS: QuantFormat = QuantFormat { mode: QuantMode::Affine, bits: 4, group_size: 64 };

#[derive(clap::Args)]
pub struct QuantizeArgs {
    /// Quantize, to 4 bits unless --q-bits says otherwise
    #[arg(long, short)]
    quantize: bool,
    /// Bits a weight: 2, 3, 4, 5, 6 or 8
    #[arg(long)]
    q_bits: Option<usize>,
    /// Weights that share a scale: 32, 64 or 128 [default: 64]
    #[arg(long)]
    q_group_size: Option<usize>,
}

impl QuantizeArgs {
    /// Any of the flags asks for quantization.
    pub fn format(&self) -> Option<QuantFormat> {
        (self.quantize || self.q_bits.is_some() || self.q_group_size.is_some()).then(|| {
            QuantFormat {
                bits: self.q_bits.unwrap_or(FOUR_BITS.bits),
                group_size: self.q_group_size.unwrap_or(FOUR_BITS.group_size),
                ..FOUR_BITS
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// A model folder, or a hub name that `download` has fetched; it is only read
    #[arg(long, visible_alias = "hf-path")]
    model: PathBuf,
    /// The new folder to write
    #[arg(long, visible_alias = "output", default_value = "mlx_model", value_name = "DIR")]
    mlx_path: PathBuf,
    #[command(flatten)]
    quantize: QuantizeArgs,
    /// Store scales and unquantized tensors in this dtype [default: the checkpoint's]
    #[arg(long)]
    dtype: Option<Float>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let source = Checkpoint::open(&args.model, LoadOptions::ALL)?;
    let options =
        ConvertOptions { format: args.quantize.format(), dtype: args.dtype.map(Dtype::from) };
    let source_bytes = Totals::of(source.entries()).bytes;
    let bar = output::byte_progress("Converting", source_bytes);
    source.convert(&args.mlx_path, options, &mut |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    bar.finish_and_clear();

    // The report is of what loads from the new folder, not of what was meant to be written.
    let written = Checkpoint::open(&args.mlx_path, LoadOptions::ALL)?;
    let totals = Totals::of(written.entries());
    let dense = written.entries().iter().filter(|entry| {
        options.format.is_some() && entry.matrix.is_some() && entry.format.is_none()
    });
    let left_alone: Vec<&str> = dense.map(|entry| entry.path.trim_end_matches(".weight")).collect();
    if args.json {
        return output::json(&json!({
            "path": args.mlx_path.to_string_lossy(), "source_bytes": source_bytes, "bytes": totals.bytes,
            "bits_per_weight": totals.bits_a_weight(), "left_alone": left_alone,
        }));
    }
    let (from, to, bits) = (Bytes(source_bytes), Bytes(totals.bytes), totals.bits_a_weight());
    output::line(format_args!(
        "Wrote {}: {to} from {from}, {bits:.3} bits a weight.",
        args.mlx_path.display()
    ))?;
    let kinds: std::collections::BTreeSet<String> =
        left_alone.iter().map(|path| without_numbers(path)).collect();
    kinds.iter().try_for_each(|kind| output::line(format_args!("Not quantized: {kind}")))
}

/// `path` with `*` for each layer's number.
fn without_numbers(path: &str) -> String {
    let parts = path.split('.').map(|part| if part.parse::<usize>().is_ok() { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}
