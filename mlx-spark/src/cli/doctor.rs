//! `doctor`: what this machine offers, and whether it works.

use mlx_spark_array::{Array, Device, Result, error, with_stream};
use mlx_spark_ops::{matmul, sum};
use mlx_spark_qwen::hub::cache_root;
use serde_json::{Map, Value, json};

use super::output::{self, Bytes};
use super::{Outcome, fail};

#[derive(clap::Args)]
pub struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Outcome {
    let mut problems = Vec::new();
    let mut findings = json!({"version": env!("CARGO_PKG_VERSION")});
    for device in [Device::Cpu, Device::Gpu] {
        findings[device.to_string()] = if device.is_available() {
            examine(device).unwrap_or_else(|error| {
                problems.push(format!("{device}: {}", error.message()));
                json!({"status": "failed"})
            })
        } else {
            json!({"status": if cfg!(feature = "cuda") { "none found" } else { "not in this build" }})
        };
    }
    #[cfg(feature = "cuda")]
    if Device::Gpu.is_available() {
        findings["cuda_libraries"] = libraries(&mut problems);
        findings["kernel_cache"] = json!(mlx_spark_cuda::kernel_cache_directory());
    }
    findings["default_device"] = Device::current().to_string().into();
    findings["model_cache"] = cache_root().to_string_lossy().into();

    if args.json {
        findings["problems"] = json!(problems);
        output::json(&findings)?;
    } else if let Value::Object(findings) = &findings {
        print(findings, 0)?;
    }
    if problems.is_empty() { Ok(()) } else { fail(problems.join("\n")) }
}

/// Describes `device`, after computing something on it.
fn examine(device: Device) -> Result<Value> {
    let backend = device.backend()?;
    let info = backend.info()?;
    let total = with_stream(device, || {
        let matrix = Array::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
        sum(&matmul(&matrix, &matrix)?, .., false)?.item::<f32>()
    })?;
    if total != 54.0 {
        return Err(error!(Device, "doctor", "a test product summed to {total}, not 54"));
    }
    let mut facts = json!({
        "status": "works",
        "name": info.name,
        "architecture": info.architecture,
        "total_bytes": info.total_memory,
        "available_bytes": info.available_memory,
        "limit_bytes": backend.memory().limit,
    });
    for (name, value) in info.details {
        facts[name] = value.into();
    }
    Ok(facts)
}

#[cfg(feature = "cuda")]
fn libraries(problems: &mut Vec<String>) -> Value {
    let version = |library: mlx_spark_cuda::LibraryStatus| match library.version {
        Ok((major, minor)) => (library.name, format!("{major}.{minor}")),
        Err(error) => {
            problems.push(error.message().to_owned());
            (library.name, format!("missing; it is needed for {}", library.purpose))
        }
    };
    mlx_spark_cuda::libraries().into_iter().map(version).collect()
}

fn print(findings: &Map<String, Value>, indent: usize) -> Outcome {
    for (key, value) in findings {
        let label = format!("{:indent$}{}", "", key.replace("_bytes", " memory").replace('_', " "));
        match value {
            Value::Object(inner) => output::line(label).and_then(|()| print(inner, indent + 2))?,
            Value::String(text) => output::line(format_args!("{label:22} {text}"))?,
            _ => output::line(format_args!(
                "{label:22} {}",
                value.as_u64().map_or("none".into(), |n| Bytes(n).to_string())
            ))?,
        }
    }
    Ok(())
}
