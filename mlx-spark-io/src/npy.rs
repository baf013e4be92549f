//! NumPy's format for one array.

use std::io::{Read, Write};
use std::path::Path;

use mlx_spark_array::{Array, AxisRange, Dtype, Result, Shape, Spec, Window, bail, error};

use crate::input::stream_error;
use crate::output::{write_array, write_bytes};
use crate::{Input, LOAD, write_atomic_with};

const MAGIC: &[u8; 6] = b"\x93NUMPY";
/// Far more than the largest header of a plain dtype with 64 axes.
const MAX_HEADER_BYTES: usize = 65_535;

/// The array in the file at `path`; see [`read`].
pub fn load(path: impl AsRef<Path>) -> Result<Array> {
    read(&Input::open(path)?)
}

/// The array in `input`, in either byte order and either axis order. Its data is read when it is
/// evaluated, which is also when missing data is reported.
pub fn read(input: &Input) -> Result<Array> {
    let header = Header::read(&mut input.cursor(0)).map_err(|error| error.context(input))?;
    header.arrange(input.array(header.len, &header.stored)?)
}

/// Saves `array` at `path`, atomically.
pub fn save(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    write_atomic_with(path.as_ref(), &mut |writer| write(writer, array))
}

/// Writes `array` to a stream. NumPy has no `bfloat16`, so that is stored as two opaque bytes.
pub fn write(writer: &mut dyn Write, array: &Array) -> Result<()> {
    let order = if array.dtype().size() == 1 { '|' } else { '<' };
    let sizes: String = array.shape().iter().map(|size| format!("{size}, ")).collect();
    let code = type_code(array.dtype());
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The data starts at a multiple of 64 bytes, after a newline.
    let preamble = MAGIC.len() + 4;
    let length = (preamble + text.len() + 1).next_multiple_of(64) - preamble;
    let text = format!("{text:width$}\n", width = length - 1);
    let length = (length as u16).to_le_bytes();
    write_bytes(writer, &[MAGIC, &[1, 0][..], &length, text.as_bytes()].concat())?;
    write_array(writer, array)
}

fn type_code(dtype: Dtype) -> String {
    let kind = match dtype {
        Dtype::Bool => 'b',
        Dtype::BF16 => 'V',
        Dtype::C64 => 'c',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    format!("{kind}{}", dtype.size())
}

pub(crate) struct Header {
    /// The data as it lies in the file: with its axes reversed if it is in Fortran order.
    pub stored: Spec,
    /// The bytes before the data.
    pub len: u64,
    fortran_order: bool,
    big_endian: bool,
}

impl Header {
    pub fn read(reader: &mut dyn Read) -> Result<Self> {
        let mut start = [0; 8];
        reader.read_exact(&mut start).map_err(stream_error)?;
        let width = match start.split_at(MAGIC.len()) {
            (magic, _) if magic != MAGIC => bail!(Format, LOAD, "is not an npy file"),
            (_, [1, _]) => 2,
            (_, [2 | 3, _]) => 4,
            (_, version) => bail!(Format, LOAD, "has the unknown npy version {}", version[0]),
        };
        let mut length = [0; 4];
        reader.read_exact(&mut length[..width]).map_err(stream_error)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_HEADER_BYTES {
            bail!(
                Format,
                LOAD,
                "its header claims {length} bytes; the limit is {MAX_HEADER_BYTES}"
            );
        }
        let mut text = vec![0; length];
        reader.read_exact(&mut text).map_err(stream_error)?;
        Self::parse(&String::from_utf8_lossy(&text), (start.len() + width + length) as u64)
    }

    /// Parses the Python dictionary `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}`.
    fn parse(text: &str, len: u64) -> Result<Self> {
        let text: String = text.replace('"', "'").split_whitespace().collect();
        let field = |key: &str, open: &str, close: &[char]| {
            let value = text.split_once(&format!("'{key}':{open}")).map(|(_, rest)| rest);
            let value = value.and_then(|rest| rest.split_once(close)).map(|(value, _)| value);
            value.ok_or_else(|| error!(Format, LOAD, "its header has no plain '{key}'"))
        };
        let descr = field("descr", "'", &['\''])?;
        let code = descr.trim_start_matches(['<', '>', '|', '=']);
        let Some(dtype) = Dtype::ALL.into_iter().find(|&dtype| type_code(dtype) == code) else {
            bail!(
                Format,
                LOAD,
                "arrays have no dtype for NumPy's '{descr}'; cast it and save again"
            );
        };
        let fortran_order = match field("fortran_order", "", &[',', '}'])? {
            "True" => true,
            "False" => false,
            other => bail!(Format, LOAD, "its 'fortran_order' is {other}"),
        };
        let sizes = field("shape", "(", &[')'])?;
        let shape: Result<Shape, _> = sizes.split_terminator(',').map(str::parse).collect();
        let mut shape = shape.map_err(|_| error!(Format, LOAD, "its 'shape' is ({sizes})"))?;
        if fortran_order {
            shape.reverse();
        }
        let stored = Spec { shape, dtype };
        stored.validate(LOAD)?;
        Ok(Self { stored, len, fortran_order, big_endian: descr.starts_with('>') })
    }

    /// Turns the data as stored into the array that the file means.
    pub fn arrange(&self, mut array: Array) -> Result<Array> {
        let width = self.stored.dtype.to_real().size();
        if self.big_endian && width > 1 && array.size() > 0 {
            let shape = [array.nbytes() / width, width];
            let bytes = array.reshape(&[array.size()])?.bitcast(Dtype::U8)?.reshape(&shape)?;
            let backwards = AxisRange { start: width - 1, len: width, step: -1 };
            let swapped = bytes.slice(Window::along(&shape, 1, backwards))?;
            array = swapped.reshape(&[array.nbytes()])?.bitcast(self.stored.dtype)?;
            array = array.reshape(&self.stored.shape)?;
        }
        if self.fortran_order {
            array = array.transpose(&Vec::from_iter((0..array.ndim()).rev()))?;
        }
        Ok(array)
    }
}
