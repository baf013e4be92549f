//! Reading and checking GGUF files.

use std::io::{BufReader, Read};
use std::path::Path;

use mlx_spark_array::shape::MAX_RANK;
use mlx_spark_array::{Array, Dtype, Result, Shape, Spec, bail, error};

use super::blocks::BlockFormat;
use super::{LIST, MAGIC, Metadata, STRING, TENSOR_TYPES, VALUE_TYPES, Value, alignment, dtype_of};
use crate::input::{Cursor, read_array, stream_error};
use crate::{Arrays, Input, LOAD};

/// The most that may precede the tensors. A large vocabulary takes about 10 MiB.
const MAX_HEADER_BYTES: u64 = 256 << 20;

/// The arrays and metadata in the file at `path`; see [`read`].
pub fn load(path: impl AsRef<Path>) -> Result<(Arrays, Metadata)> {
    read(&Input::open(path)?)
}

/// The arrays and metadata in `input`. Each array is read when it is evaluated.
///
/// A `Q4_0`, `Q4_1` or `Q8_0` tensor `x.weight` stays quantized, as the affine parts `x.weight`,
/// `x.scales` and `x.biases` with groups of 32. `Q5_0`, `Q5_1` and `Q2_K` to `Q6_K` become `float16`.
pub fn read(input: &Input) -> Result<(Arrays, Metadata)> {
    let mut parser =
        Parser { reader: BufReader::new(input.cursor(0)), position: 0, end: input.len() };
    let (mut tensors, metadata) = parser.header().map_err(|error| error.context(input))?;
    let alignment = alignment(&metadata).map_err(|problem| input.fault(problem))?;
    let data_start = parser.position.next_multiple_of(alignment);

    tensors.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    let mut arrays = Arrays::new();
    let mut covered = 0;
    for tensor in tensors {
        if tensor.offset < covered || !tensor.offset.is_multiple_of(alignment) {
            let Tensor { name, offset, .. } = tensor;
            return Err(input.fault(format_args!(
                "tensor {name} starts at {offset}, which is misaligned or inside another tensor"
            )));
        }
        let start = data_start.saturating_add(tensor.offset);
        input.check_range(start, tensor.bytes)?;
        covered = tensor.offset + tensor.bytes;
        for (name, array) in tensor.arrays(input, start)? {
            if arrays.insert(name.clone(), array).is_some() {
                return Err(input.fault(format_args!("tensor {name} appears twice")));
            }
        }
    }
    Ok((arrays, metadata))
}

enum Encoding {
    Plain(Dtype),
    Blocks(&'static BlockFormat),
}

struct Tensor {
    name: String,
    shape: Shape,
    encoding: Encoding,
    offset: u64,
    bytes: u64,
}

impl Tensor {
    fn arrays(self, input: &Input, start: u64) -> Result<Vec<(String, Array)>> {
        match self.encoding {
            Encoding::Plain(dtype) => {
                Ok(vec![(self.name, input.array(start, &Spec { shape: self.shape, dtype })?)])
            }
            Encoding::Blocks(format) => format.arrays(&self.name, &self.shape, input, start),
        }
    }
}

struct Parser {
    reader: BufReader<Cursor>,
    position: u64,
    end: u64,
}

impl Parser {
    fn header(&mut self) -> Result<(Vec<Tensor>, Metadata)> {
        if &self.bytes()? != MAGIC {
            bail!(Format, LOAD, "is not a GGUF file");
        }
        let version = self.u32()?;
        if !matches!(version, 2 | 3) {
            bail!(Format, LOAD, "has GGUF version {version}; little-endian 2 and 3 can be read");
        }
        // Nothing is reserved for the counts: a false one ends at the end of the header.
        let (tensor_count, value_count) = (self.u64()?, self.u64()?);
        let mut metadata = Metadata::new();
        for _ in 0..value_count {
            let key = self.string()?;
            let value = self.value().map_err(|error| error.context(&key))?;
            if metadata.insert(key.clone(), value).is_some() {
                bail!(Format, LOAD, "the key {key} appears twice");
            }
        }
        let mut tensors = Vec::new();
        for _ in 0..tensor_count {
            let name = self.string()?;
            let tensor = self.tensor(name.clone());
            tensors.push(tensor.map_err(|error| error.context(format_args!("tensor {name}")))?);
        }
        Ok((tensors, metadata))
    }

    fn value(&mut self) -> Result<Value> {
        let (code, length) = match self.u32()? {
            LIST => (self.u32()?, Some(self.u64()?)),
            code => (code, None),
        };
        if code == STRING {
            return Ok(match length {
                None => Value::String(self.string()?),
                Some(n) => Value::Strings((0..n).map(|_| self.string()).collect::<Result<_>>()?),
            });
        }
        let dtype = dtype_of(&VALUE_TYPES, code).ok_or_else(|| {
            error!(Format, LOAD, "is a nested list or of the unknown type {code}")
        })?;
        self.claim(length.unwrap_or(1).saturating_mul(dtype.size() as u64))?;
        let spec = Spec::new(length.map(|length| length as usize).as_slice(), dtype);
        read_array(&mut self.reader, &spec).map(Value::Array)
    }

    fn tensor(&mut self, name: String) -> Result<Tensor> {
        let rank = self.u32()?;
        if rank as usize > MAX_RANK {
            bail!(Format, LOAD, "has {rank} axes; the limit is {MAX_RANK}");
        }
        let mut shape = (0..rank).map(|_| Ok(self.u64()? as usize)).collect::<Result<Shape>>()?;
        // The file lists the fastest axis first.
        shape.reverse();
        let elements = Spec::new(&shape, Dtype::U8);
        elements.validate(LOAD)?;
        let (code, offset) = (self.u32()?, self.u64()?);
        let (encoding, bytes) = match (dtype_of(&TENSOR_TYPES, code), BlockFormat::find(code)) {
            (Some(dtype), _) => (Encoding::Plain(dtype), elements.size() * dtype.size()),
            (_, Some(format)) => (Encoding::Blocks(format), format.stored_bytes(&shape)?),
            _ => bail!(Format, LOAD, "has GGML type {code}, which cannot be read"),
        };
        Ok(Tensor { name, shape, encoding, offset, bytes: bytes as u64 })
    }

    /// Accounts for `count` bytes about to be read, before anything is allocated for them.
    fn claim(&mut self, count: u64) -> Result<()> {
        self.position = self.position.saturating_add(count);
        if self.position > self.end {
            bail!(Format, LOAD, "is truncated: the header runs past the file's {} bytes", self.end);
        }
        if self.position > MAX_HEADER_BYTES {
            bail!(Format, LOAD, "the header is larger than the limit of 256 MiB");
        }
        Ok(())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.claim(N as u64)?;
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes).map_err(stream_error)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn string(&mut self) -> Result<String> {
        let length = self.u64()?;
        self.claim(length)?;
        let mut bytes = vec![0; length as usize];
        self.reader.read_exact(&mut bytes).map_err(stream_error)?;
        String::from_utf8(bytes).map_err(|cause| error!(Format, LOAD, "has bad text: {cause}"))
    }
}
