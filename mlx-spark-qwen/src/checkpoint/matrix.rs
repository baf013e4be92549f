//! The ways in which a checkpoint stores a matrix. Its own tensors show which.

use std::fmt;

use mlx_spark_array::{Array, Dtype, QuantFormat, Result};
use mlx_spark_io::safetensors::StoredDtype;
use mlx_spark_ops::{Quantized, divide};

use super::floats::{BLOCK, FP8, FloatMatrix, NVFP4, UNIT_SCALE};
use super::stored::StoredParts;

/// How a matrix is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// MLX's affine quantization.
    Affine(QuantFormat),
    /// E2M1 with an E4M3 scale for every 16 weights, and one factor.
    Nvfp4,
    /// E4M3 with a factor for the matrix or for each row.
    Fp8,
    /// E4M3 with a factor for each block of 128 x 128.
    BlockFp8,
}

impl fmt::Display for Packing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Affine(format) => {
                write!(f, "{} bits in groups of {}", format.bits, format.group_size)
            }
            Self::Nvfp4 => f.write_str("NVFP4"),
            Self::Fp8 => f.write_str("FP8"),
            Self::BlockFp8 => f.write_str("FP8 in blocks"),
        }
    }
}

pub(super) enum Matrix {
    Dense(Array),
    Affine(Quantized),
    Floats(FloatMatrix),
}

impl StoredParts<'_> {
    /// The matrix of the module at `module`.
    pub(super) fn matrix(&mut self, module: &str, shape: [usize; 2]) -> Result<Matrix> {
        let at = |name: &str| format!("{module}.{name}");
        // compressed-tensors renames the weight, and stores the reciprocal of the factor.
        let renamed = self.peek(&at("weight_packed")).is_some();
        let weight = at(if renamed { "weight_packed" } else { "weight" });
        let (packing, format) = match self.peek(&weight).map(|stored| stored.dtype) {
            Some(StoredDtype::Native(Dtype::U32)) if !renamed => {
                let unexplained = || {
                    self.fault(format!(
                        "{module} is quantized, but config.json has no \"quantization\""
                    ))
                };
                let format = self.quantization.ok_or_else(unexplained)?.of(module);
                (Packing::Affine(format), format)
            }
            Some(StoredDtype::Native(Dtype::U8)) => (Packing::Nvfp4, NVFP4),
            Some(StoredDtype::F8E4M3) if self.peek(&at("weight_scale_inv")).is_some() => {
                (Packing::BlockFp8, FP8)
            }
            Some(StoredDtype::F8E4M3) => (Packing::Fp8, FP8),
            _ => {
                let dense = self.float(&weight, &shape)?;
                self.note_matrix(&weight, shape, None);
                return Ok(Matrix::Dense(dense));
            }
        };
        let ([rows, columns], QuantFormat { bits, group_size, .. }) = (shape, format);
        if !columns.is_multiple_of(group_size) {
            return Err(self.fault(format!(
                "{module} has {columns} columns, which groups of {group_size} cannot fill"
            )));
        }
        let word = if matches!(packing, Packing::Affine(_)) { 32 } else { 8 };
        let codes = self.take(&weight, &[rows, columns * bits / word], |_| true)?;
        self.note_matrix(&weight, shape, Some(packing));

        let groups = [rows, columns / group_size];
        let ones = Array::constant(UNIT_SCALE, &groups, Dtype::U8)?.contiguous()?;
        let (scales, factors) = match packing {
            Packing::Affine(_) => {
                let (scales, biases) =
                    (self.float(&at("scales"), &groups)?, self.float(&at("biases"), &groups)?);
                return Ok(Matrix::Affine(Quantized {
                    format,
                    codes,
                    scales,
                    biases: Some(biases),
                    global_scale: None,
                }));
            }
            Packing::Nvfp4 => {
                let scales =
                    self.take(&at("weight_scale"), &groups, |dtype| dtype == StoredDtype::F8E4M3)?;
                let factor = self.factors(
                    &at(if renamed { "weight_global_scale" } else { "weight_scale_2" }),
                    [1, 1],
                )?;
                (scales, if renamed { divide(1.0, factor)? } else { factor })
            }
            Packing::Fp8 => {
                let for_each_row = self
                    .peek(&at("weight_scale"))
                    .is_some_and(|stored| stored.shape.first() == Some(&rows));
                (ones, self.factors(&at("weight_scale"), [if for_each_row { rows } else { 1 }, 1])?)
            }
            Packing::BlockFp8 => (
                ones,
                self.factors(&at("weight_scale_inv"), shape.map(|size| size.div_ceil(BLOCK)))?,
            ),
        };
        Ok(Matrix::Floats(FloatMatrix {
            codes,
            scales,
            factors,
            format,
            blocks: packing == Packing::BlockFp8,
        }))
    }

    /// Factors as `float32` of `shape`. Writers differ in whether they keep axes of size 1.
    fn factors(&mut self, path: &str, shape: [usize; 2]) -> Result<Array> {
        let squeezed =
            |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
        let stored = self
            .peek(path)
            .map(|stored| stored.shape.clone())
            .filter(|stored| squeezed(stored) == squeezed(&shape));
        self.take(path, stored.as_deref().unwrap_or(&shape), super::stored::is_float)?
            .astype(Dtype::F32)?
            .reshape(&shape)
    }
}
