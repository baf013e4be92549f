//! `inspect`: what a checkpoint holds.

use std::path::PathBuf;

use mlx_spark_qwen::{Checkpoint, Entry, LayerKind, LoadOptions, Part};
use serde_json::{Value, json};

use super::Outcome;
use super::output::{self, Bytes};

#[derive(clap::Args)]
pub struct Args {
    /// A model folder, or a hub name that `download` has fetched
    #[arg(long)]
    model: PathBuf,
    /// Print only the totals
    #[arg(long)]
    summary: bool,
    /// Print the manifest as JSON
    #[arg(long)]
    json: bool,
}

/// The sums over some tensors.
#[derive(serde::Serialize)]
pub struct Totals {
    pub tensors: usize,
    pub parameters: usize,
    pub bytes: u64,
}

impl Totals {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut totals = Self { tensors: 0, parameters: 0, bytes: 0 };
        for entry in entries {
            totals.tensors += 1;
            totals.bytes += entry.stored.nbytes();
            // Scales and their biases are part of the cost of the weights, not further weights.
            if !entry.is_scale() {
                let shape = entry.matrix.as_ref().map_or(&entry.stored.shape[..], |shape| shape);
                totals.parameters += shape.iter().product::<usize>();
            }
        }
        totals
    }

    pub fn bits_a_weight(&self) -> f64 {
        if self.parameters == 0 { 0.0 } else { 8.0 * self.bytes as f64 / self.parameters as f64 }
    }
}

pub fn run(args: Args) -> Outcome {
    let checkpoint = Checkpoint::open(&args.model, LoadOptions::ALL)?;
    let (config, entries) = (checkpoint.config().clone(), checkpoint.entries().to_vec());
    let dtype = checkpoint.into_model().dtype()?;
    let listed = if args.summary { &[][..] } else { &entries };
    let parts = Part::ALL
        .map(|part| (part.name(), Totals::of(entries.iter().filter(|entry| entry.part == part))));
    let parts = parts
        .into_iter()
        .filter(|(_, totals)| totals.tensors > 0)
        .chain([("total", Totals::of(&entries))]);
    let (kv, state) = (config.kv_bytes_per_token(dtype), config.state_bytes(dtype));

    if args.json {
        let tensor = |Entry { stored, part, packing, .. }: &Entry| {
            json!({
                "name": stored.name, "dtype": stored.dtype.name(), "shape": stored.shape,
                "bytes": stored.nbytes(), "part": part.name(),
                "packing": packing.map(|packing| packing.to_string()),
            })
        };
        return output::json(&json!({
            "model_type": config.json().get("model_type"),
            "dtype": dtype.name(),
            "context": config.context,
            "kv_bytes_per_token": kv,
            "state_bytes_per_sequence": state,
            "parts": parts.map(|(name, totals)| (name, json!(totals))).collect::<Value>(),
            "tensors": listed.iter().map(tensor).collect::<Value>(),
        }));
    }

    let width = listed.iter().map(|entry| entry.stored.name.len()).max().unwrap_or(0);
    for Entry { stored, packing, .. } in listed {
        let packing = packing.map(|packing| format!("  {packing}")).unwrap_or_default();
        let (name, size) = (&stored.name, Bytes(stored.nbytes()));
        output::line(format_args!(
            "{name:width$}  {:4}  {size:>10}  {:?}{packing}",
            stored.dtype, stored.shape
        ))?;
    }
    output::line(format_args!(
        "{:10} {:>8} {:>14} {:>10} {:>14}",
        "Part", "Tensors", "Parameters", "Size", "Bits a weight"
    ))?;
    for (name, totals) in parts {
        let Totals { tensors, parameters, bytes } = totals;
        output::line(format_args!(
            "{name:10} {tensors:>8} {parameters:>14} {:>10} {:>14.2}",
            Bytes(bytes),
            totals.bits_a_weight()
        ))?;
    }
    output::line(format_args!(
        "{} attention and {} recurrent layers in {dtype}; a context of {} tokens; \
         the cache takes {} a token and {} a sequence.",
        config.count(LayerKind::Attention),
        config.count(LayerKind::Delta),
        config.context,
        Bytes(kv as u64),
        Bytes(state as u64)
    ))
}
