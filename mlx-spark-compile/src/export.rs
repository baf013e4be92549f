//! Traced functions in a file.
//!
//! The format, version 1: the bytes `MLXSPKFN`; the version as a little-endian `u32`; the header's
//! length as a `u64`; the header, which is JSON; then each constant's row-major bytes, in order.

use std::io::{Read, Write};
use std::sync::Arc;

use mlx_spark_array::{Array, Device, Error, Primitive, Result, Spec, Stream, bail, ensure, error};
use mlx_spark_transforms::{CustomRules, Graph, Slot, Step};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::Cache;
use crate::cache::record;

const MAGIC: &[u8; 8] = b"MLXSPKFN";
const VERSION: u32 = 1;
/// About five million steps.
const MAX_HEADER_BYTES: u64 = 1 << 30;
const EXPORT: &str = "export_function";
const IMPORT: &str = "import_function";

/// One or more traces of a function, with the arrays that they closed over, each stored once.
#[derive(Default)]
pub struct Exported {
    /// Any text that the exporter wants to keep with the function.
    pub metadata: String,
    traces: Vec<ExportedTrace>,
}

/// One trace of an exported function.
pub struct ExportedTrace {
    /// The names of the last arguments, which callers pass by keyword.
    pub keywords: Vec<String>,
    /// The function for these arguments.
    pub graph: Graph,
    any_size: bool,
    /// Steps traced on this stream run on the caller's; others keep their device.
    home: Stream,
}

impl ExportedTrace {
    fn accepts(&self, arguments: &[Spec], keywords: &[String]) -> bool {
        let matches = |(a, b): (&Spec, &Spec)| {
            a == b || (self.any_size && (a.dtype, a.shape.len()) == (b.dtype, b.shape.len()))
        };
        self.keywords == keywords
            && self.graph.arguments.len() == arguments.len()
            && self.graph.arguments.iter().zip(arguments).all(matches)
    }
}

fn specs_of(arguments: &[Array]) -> Vec<Spec> {
    arguments.iter().map(|argument| argument.spec().clone()).collect()
}

impl Exported {
    /// Adds a trace of `function` on arguments like these, of which the last have the names in
    /// `keywords`. If `shapeless`, and if nothing reads a size meanwhile, it will take any sizes.
    pub fn add(
        &mut self,
        function: impl FnOnce(&[Array]) -> Result<Vec<Array>>,
        arguments: &[Array],
        keywords: &[String],
        shapeless: bool,
    ) -> Result<&ExportedTrace> {
        let specs = specs_of(arguments);
        ensure!(keywords.len() <= specs.len(), EXPORT, "there are more keywords than arguments");
        let known = self.traces.iter().any(|trace| trace.accepts(&specs, keywords));
        ensure!(
            !known,
            EXPORT,
            "the function has already been exported for the arguments {arguments:?}"
        );
        // What the function derives from a constant is stored as steps, so that traces share it.
        let (graph, size_independent) = record(&specs, 0, function)?;
        graph.steps.iter().try_for_each(|step| StoredStep::of(step, step.stream).map(drop))?;
        let any_size = shapeless && size_independent;
        self.traces.push(ExportedTrace {
            keywords: keywords.to_vec(),
            graph,
            any_size,
            home: Stream::current(),
        });
        Ok(&self.traces[self.traces.len() - 1])
    }

    /// Evaluates the constants and writes the file's bytes.
    pub fn write(&self, mut writer: impl Write) -> Result<()> {
        let mut constants: Vec<&Array> = Vec::new();
        let mut positions = FxHashMap::default();
        let mut traces = Vec::new();
        for ExportedTrace { keywords, graph, any_size, home } in &self.traces {
            let position = |array| {
                *positions.entry(Array::id(array)).or_insert_with(|| {
                    constants.push(array);
                    constants.len() - 1
                })
            };
            traces.push(StoredTrace {
                keywords: keywords.clone(),
                any_size: *any_size,
                arguments: graph.arguments.clone(),
                captured: graph.captured.iter().map(position).collect(),
                steps: graph
                    .steps
                    .iter()
                    .map(|step| StoredStep::of(step, *home))
                    .collect::<Result<_>>()?,
                outputs: graph.outputs.clone(),
            });
        }
        let stored: Vec<_> = constants.iter().map(|array| StoredConstant::of(array)).collect();
        let header = Header { metadata: self.metadata.clone(), constants: stored, traces };
        let json =
            serde_json::to_vec(&header).map_err(|cause| error!(Format, EXPORT, "{cause}"))?;
        let mut put =
            |bytes: &[u8]| writer.write_all(bytes).map_err(|cause| error!(Io, EXPORT, "{cause}"));
        put(&[&MAGIC[..], &VERSION.to_le_bytes(), &(json.len() as u64).to_le_bytes(), &json]
            .concat())?;
        let mut with_bytes =
            constants.iter().zip(&header.constants).filter(|(_, stored)| stored.fill.is_none());
        with_bytes.try_for_each(|(array, _)| put(&array.to_bytes()?))
    }

    /// Reads what [`Exported::write`] wrote. The bytes are not trusted: every step is checked.
    pub fn read(mut reader: impl Read) -> Result<Self> {
        let mut take = |count: u64, what: &str| {
            let mut bytes = Vec::new();
            (&mut reader)
                .take(count)
                .read_to_end(&mut bytes)
                .map_err(|cause| error!(Io, IMPORT, "{cause}"))?;
            if (bytes.len() as u64) < count {
                bail!(Format, IMPORT, "the file ends within {what}");
            }
            Ok(bytes)
        };
        if take(8, "its first bytes")? != MAGIC {
            bail!(
                Format,
                IMPORT,
                "this is not a function exported by MLX-Spark; MLX's own exports cannot be read"
            );
        }
        let number = |bytes: Vec<u8>| {
            bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
        };
        let (version, length) = (number(take(4, "its version")?), number(take(8, "its header")?));
        if version != u64::from(VERSION) {
            bail!(
                Format,
                IMPORT,
                "the file has format version {version}, and this release reads {VERSION}"
            );
        }
        if length > MAX_HEADER_BYTES {
            bail!(
                Format,
                IMPORT,
                "the header claims {length} bytes, over the limit of {MAX_HEADER_BYTES}"
            );
        }
        let header: Header =
            serde_json::from_slice(&take(length, "its header")?).map_err(corrupt)?;
        let load = |StoredConstant { spec, fill }: StoredConstant| {
            spec.validate(IMPORT)?;
            match fill {
                Some(bits) => Array::apply(Primitive::Constant(spec, bits), []),
                None => Array::from_bytes(
                    &take(spec.nbytes() as u64, "a constant")?,
                    &spec.shape,
                    spec.dtype,
                ),
            }
        };
        let constants = header.constants.into_iter().map(load).collect::<Result<Vec<_>>>()?;
        let traces = header
            .traces
            .into_iter()
            .map(|trace| trace.restore(&constants))
            .collect::<Result<_>>()?;
        Ok(Self { metadata: header.metadata, traces })
    }

    /// The function, ready to call.
    pub fn into_function(self) -> Imported {
        Imported { exported: self, cache: Cache::new(false) }
    }
}

/// A function from a file. It is compiled as it is called, and transforms apply to it.
pub struct Imported {
    exported: Exported,
    cache: Cache<usize, ()>,
}

impl Imported {
    /// Runs the trace that was exported for such arguments, of which the last have these names.
    pub fn call(&self, arguments: &[Array], keywords: &[String]) -> Result<Vec<Array>> {
        let (traces, specs) = (&self.exported.traces, specs_of(arguments));
        let Some(index) = traces.iter().position(|trace| trace.accepts(&specs, keywords)) else {
            let known: Vec<_> =
                traces.iter().map(|trace| (&trace.graph.arguments, &trace.keywords)).collect();
            bail!(
                Value,
                IMPORT,
                "the function was not exported for {arguments:?} with keywords {keywords:?}, only for {known:?}; \
                 a shapeless trace takes other sizes only if the function does not read them"
            );
        };
        let replay = |arguments: &[Array]| {
            let ExportedTrace { graph, home, .. } = &traces[index];
            let mut graph = graph.clone();
            graph
                .steps
                .iter_mut()
                .filter(|step| step.stream == *home)
                .for_each(|step| step.stream = Stream::current());
            Ok((graph.apply(arguments)?, ()))
        };
        Ok(self.cache.call(index, arguments, replay)?.0)
    }
}

fn corrupt(cause: impl std::fmt::Display) -> Error {
    error!(Format, IMPORT, "the file is corrupt: {cause}")
}

#[derive(Serialize, Deserialize)]
struct Header {
    metadata: String,
    constants: Vec<StoredConstant>,
    traces: Vec<StoredTrace>,
}

#[derive(Serialize, Deserialize)]
struct StoredConstant {
    spec: Spec,
    /// The bits of its every element, if it has no bytes in the file.
    fill: Option<u64>,
}

impl StoredConstant {
    fn of(array: &Array) -> Self {
        Self {
            spec: array.spec().clone(),
            fill: array.as_constant().map(|value| value.to_bits(array.dtype())),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredTrace {
    keywords: Vec<String>,
    any_size: bool,
    arguments: Vec<Spec>,
    /// Positions in the header's constants.
    captured: Vec<usize>,
    steps: Vec<StoredStep>,
    outputs: Vec<Slot>,
}

#[derive(Serialize, Deserialize)]
struct StoredStep {
    operation: Operation,
    /// Set if the step does not run on the caller's stream.
    device: Option<Device>,
    inputs: Vec<Slot>,
}

#[derive(Serialize, Deserialize)]
enum Operation {
    Primitive(Primitive),
    /// Custom rules stood here, after this many arguments. They are code, which a file cannot hold.
    LostRules(usize),
}

impl StoredStep {
    fn of(step: &Step, home: Stream) -> Result<Self> {
        let operation = match (step.passed_through(), &step.primitive) {
            (Some(results), _) => Operation::LostRules(step.inputs.len() - results.len()),
            (None, Primitive::Custom(op)) => bail!(
                Unsupported,
                EXPORT,
                "the primitive {} is code, which a file cannot hold",
                op.name()
            ),
            (None, primitive) => Operation::Primitive(primitive.clone()),
        };
        Ok(Self {
            operation,
            device: (step.stream != home).then(|| step.stream.device()),
            inputs: step.inputs.clone(),
        })
    }

    fn primitive(&self) -> Result<Primitive> {
        let lost = || {
            Err(error!(
                Unsupported,
                IMPORT, "the function had custom derivatives, which were not exported"
            ))
        };
        match &self.operation {
            Operation::Primitive(Primitive::Placeholder(_)) => {
                Err(corrupt("a step is a placeholder"))
            }
            Operation::Primitive(primitive) => Ok(primitive.clone()),
            Operation::LostRules(arguments) if *arguments >= self.inputs.len() => {
                Err(corrupt("a step has no results"))
            }
            Operation::LostRules(arguments) => {
                let rules = CustomRules {
                    vjp: Some(Arc::new(move |_, _, _| lost())),
                    jvp: Some(Arc::new(move |_, _| lost())),
                    vmap: None,
                };
                Ok(rules.into_primitive(*arguments))
            }
        }
    }
}

impl StoredTrace {
    /// Builds the steps on placeholders, which checks them as it would a user's own calls.
    fn restore(self, constants: &[Array]) -> Result<ExportedTrace> {
        let pick = |values: &[Array], slots: &[Slot]| -> Result<Vec<Array>> {
            slots
                .iter()
                .map(|&slot| {
                    values
                        .get(slot)
                        .cloned()
                        .ok_or_else(|| corrupt(format!("value {slot} does not exist")))
                })
                .collect()
        };
        let rebuild = |arguments: &[Array]| {
            let mut values = [arguments, &pick(constants, &self.captured)?].concat();
            for step in &self.steps {
                let _stream = step.device.map(|device| device.default_stream().enter());
                let outputs = Array::apply_many(step.primitive()?, &pick(&values, &step.inputs)?);
                values.extend(outputs.map_err(corrupt)?);
            }
            pick(&values, &self.outputs)
        };
        let (graph, _) = record(&self.arguments, 0, rebuild)?;
        Ok(ExportedTrace {
            keywords: self.keywords,
            graph,
            any_size: self.any_size,
            home: Stream::current(),
        })
    }
}
