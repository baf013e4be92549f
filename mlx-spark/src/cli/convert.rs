//! `convert`: write a checkpoint in MLX's layout, quantized or not.

use std::collections::BTreeSet;
use std::path::PathBuf;

use mlx_spark_array::{Dtype, QuantFormat};
use mlx_spark_qwen::{Checkpoint, ConvertOptions, Entry, LoadOptions, Packing, Recipe};
use serde_json::json;

use super::Outcome;
use super::inspect::Totals;
use super::options::Float;
use super::output::{self, Bytes};

#[derive(clap::Args)]
pub struct QuantizeArgs {
    /// Quantize to 4 bits, with up to 5% more bytes for the matrices that matter most
    #[arg(long, short)]
    quantize: bool,
    /// Quantize every matrix alike, to this many bits: 2, 3, 4, 5, 6 or 8
    #[arg(long)]
    q_bits: Option<usize>,
    /// Weights that share a scale: 32, 64 or 128 [default: 64]
    #[arg(long)]
    q_group_size: Option<usize>,
}

impl QuantizeArgs {
    pub fn recipe(&self) -> Option<Recipe> {
        if self.q_bits.is_none() && self.q_group_size.is_none() {
            return self.quantize.then_some(Recipe::Mixed);
        }
        let QuantFormat { mode, bits, group_size } = Recipe::FOUR_BITS;
        let (bits, group_size) =
            (self.q_bits.unwrap_or(bits), self.q_group_size.unwrap_or(group_size));
        Some(Recipe::Uniform(QuantFormat { mode, bits, group_size }))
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
    let options =
        ConvertOptions { recipe: args.quantize.recipe(), dtype: args.dtype.map(Dtype::from) };
    let source =
        Checkpoint::open(&args.model, LoadOptions { dtype: options.dtype, ..LoadOptions::ALL })?;
    let source_bytes = Totals::of(source.entries()).bytes;
    let bar = output::share_progress("Converting");
    source.convert(&args.mlx_path, options, &mut |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    })?;
    drop(bar);

    // The report is of what loads from the new folder, not of what was meant to be written.
    let written = Checkpoint::open(&args.mlx_path, LoadOptions::ALL)?;
    let totals = Totals::of(written.entries());
    let usual = options.recipe.map(|recipe| Packing::Affine(recipe.base()));
    let unusual = written
        .entries()
        .iter()
        .filter(|entry| usual.is_some() && entry.matrix.is_some() && entry.packing != usual);
    if args.json {
        let left_alone = unusual.filter(|entry| entry.packing.is_none()).map(Entry::module);
        return output::json(&json!({
            "path": args.mlx_path.to_string_lossy(), "source_bytes": source_bytes,
            "bytes": totals.bytes, "bits_per_weight": totals.bits_a_weight(),
            "left_alone": left_alone.collect::<Vec<_>>(),
        }));
    }
    let (from, to, bits) = (Bytes(source_bytes), Bytes(totals.bytes), totals.bits_a_weight());
    let folder = args.mlx_path.display();
    output::line(format_args!("Wrote {folder}: {to} from {from}, {bits:.3} bits a weight."))?;
    let describe = |entry: &Entry| {
        let packing = entry.packing.map_or("Not quantized".into(), |packing| packing.to_string());
        format!("{packing}: {}", without_numbers(entry.module()))
    };
    unusual.map(describe).collect::<BTreeSet<_>>().iter().try_for_each(output::line)
}

/// `path` with `*` for each layer's number.
fn without_numbers(path: &str) -> String {
    let parts = path.split('.').map(|part| if part.parse::<usize>().is_ok() { "*" } else { part });
    parts.collect::<Vec<_>>().join(".")
}
