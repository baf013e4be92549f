//! Convolutions. Channels come last: inputs are `[N, spatial.., C]` and weights
//! `[O, taps.., C / groups]`. As in other frameworks, the weight is not flipped.

use mlx_spark_array::{Conv, ConvAxis};

use crate::prelude::*;

/// The settings of [`conv_general`]. Each list has one entry for each spatial axis, or one for all.
#[derive(Clone, Copy, Debug)]
pub struct ConvOptions<'a> {
    /// The distance between window positions.
    pub stride: &'a [usize],
    /// Zeros before and after the dilated input. A negative amount crops it.
    pub padding: &'a [(isize, isize)],
    /// The distance between the weight's taps.
    pub kernel_dilation: &'a [usize],
    /// The distance between input elements; the gaps hold zeros.
    pub input_dilation: &'a [usize],
    /// How many independent blocks the channels form.
    pub groups: usize,
    /// Whether to reverse the taps, as a mathematical convolution does.
    pub flip: bool,
}

impl Default for ConvOptions<'_> {
    fn default() -> Self {
        Self {
            stride: &[1],
            padding: &[(0, 0)],
            kernel_dilation: &[1],
            input_dilation: &[1],
            groups: 1,
            flip: false,
        }
    }
}

/// Slides `weight` (`[O, taps.., C / groups]`) over `input` (`[N, spatial.., C]`) along one to
/// three spatial axes, with padding and dilation of either. The result is `[N, positions.., O]`.
pub fn conv_general(input: &Array, weight: &Array, options: ConvOptions) -> Result<Array> {
    const OP: &str = "conv_general";
    let rank = input.ndim().saturating_sub(2);
    ensure!(
        (1..=3).contains(&rank),
        OP,
        "the input needs 3 to 5 axes, not shape {:?}",
        input.shape()
    );
    check_rank(OP, input, weight, rank)?;
    let axis = |i| {
        Ok(ConvAxis {
            stride: entry("stride", options.stride, i, rank)?,
            padding: entry("padding", options.padding, i, rank)?,
            kernel_dilation: entry("kernel_dilation", options.kernel_dilation, i, rank)?,
            input_dilation: entry("input_dilation", options.input_dilation, i, rank)?,
        })
    };
    let conv = Conv { axes: (0..rank).map(axis).collect::<Result<_>>()?, groups: options.groups };
    let taps = Axes::resolved(&AxisList::from_iter(1..=rank));
    let weight = if options.flip { &flip(weight, taps)? } else { weight };
    let dtype = input.dtype().promote(weight.dtype());
    let output = Array::apply(Kernel::Conv(conv), [&input.astype(dtype)?, &weight.astype(dtype)?])?;
    ensure!(
        unobserved(|| !output.shape()[1..=rank].contains(&0)),
        OP,
        "the dilated weight {:?} does not fit in the padded input {:?}",
        weight.shape(),
        input.shape()
    );
    Ok(output)
}

fn entry<T: Copy>(name: &str, list: &[T], axis: usize, rank: usize) -> Result<T> {
    let count = list.len();
    ensure!(
        count == 1 || count == rank,
        "conv_general",
        "{name} has {count} entries for {rank} axes"
    );
    Ok(list[axis % count])
}

fn check_rank(op: &'static str, input: &Array, weight: &Array, rank: usize) -> Result<()> {
    let (x, w, ndim) = unobserved(|| (input.shape(), weight.shape(), rank + 2));
    ensure!(
        x.len() == ndim && w.len() == ndim,
        op,
        "input {x:?} and weight {w:?} must have {ndim} axes"
    );
    Ok(())
}

/// The settings of an ordinary or transposed convolution, one entry for each spatial axis.
struct Sliding<'a> {
    op: &'static str,
    stride: &'a [usize],
    padding: &'a [usize],
    dilation: &'a [usize],
    groups: usize,
}

impl Sliding<'_> {
    fn forward(&self, input: &Array, weight: &Array) -> Result<Array> {
        let padding: Vec<_> = self.padding.iter().map(|&pad| (signed(pad), signed(pad))).collect();
        self.run(
            input,
            weight,
            ConvOptions { stride: self.stride, padding: &padding, ..Default::default() },
        )
    }

    /// Spreads the input `stride` apart and convolves it with the flipped weight.
    fn transposed(&self, input: &Array, weight: &Array, output_padding: &[usize]) -> Result<Array> {
        check_rank(self.op, input, weight, self.stride.len())?;
        let pair = |i: usize| {
            let reach = weight.shape()[i + 1].saturating_sub(1).saturating_mul(self.dilation[i]);
            let before = signed(reach) - signed(self.padding[i]);
            (before, before.saturating_add_unsigned(output_padding[i]))
        };
        let padding: Vec<_> = (0..self.stride.len()).map(pair).collect();
        let options = ConvOptions {
            input_dilation: self.stride,
            padding: &padding,
            flip: true,
            ..Default::default()
        };
        self.run(input, weight, options)
    }

    fn run(&self, input: &Array, weight: &Array, options: ConvOptions) -> Result<Array> {
        let options =
            ConvOptions { kernel_dilation: self.dilation, groups: self.groups, ..options };
        conv_general(input, weight, options).map_err(|error| error.in_op(self.op))
    }
}

fn signed(length: usize) -> isize {
    length.try_into().unwrap_or(isize::MAX)
}

/// Slides `weight` (`[O, K, C / groups]`) along `input` (`[N, L, C]`), which is padded with zeros
/// on both sides. `dilation` is the distance between taps. As in MLX, inputs with two or three
/// spatial axes are accepted too, and use the same settings on each.
pub fn conv1d(
    input: &Array,
    weight: &Array,
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
) -> Result<Array> {
    Sliding { op: "conv1d", stride: &[stride], padding: &[padding], dilation: &[dilation], groups }
        .forward(input, weight)
}

/// Slides `weight` (`[O, KH, KW, C / groups]`) over `input` (`[N, H, W, C]`), with the options of
/// [`conv1d`] for each axis.
pub fn conv2d(
    input: &Array,
    weight: &Array,
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    groups: usize,
) -> Result<Array> {
    Sliding { op: "conv2d", stride: &stride, padding: &padding, dilation: &dilation, groups }
        .forward(input, weight)
}

/// Slides `weight` (`[O, KD, KH, KW, C / groups]`) through `input` (`[N, D, H, W, C]`), with the
/// options of [`conv1d`] for each axis.
pub fn conv3d(
    input: &Array,
    weight: &Array,
    stride: [usize; 3],
    padding: [usize; 3],
    dilation: [usize; 3],
    groups: usize,
) -> Result<Array> {
    Sliding { op: "conv3d", stride: &stride, padding: &padding, dilation: &dilation, groups }
        .forward(input, weight)
}

/// The transpose of [`conv1d`]: each element of `input` (`[N, L, C]`) adds a scaled copy of
/// `weight` (`[O, K, C / groups]`) to the output, `stride` after its neighbour's. `padding` is cut
/// from both ends of the output, and `output_padding` is added to its end.
pub fn conv_transpose1d(
    input: &Array,
    weight: &Array,
    stride: usize,
    padding: usize,
    dilation: usize,
    output_padding: usize,
    groups: usize,
) -> Result<Array> {
    Sliding {
        op: "conv_transpose1d",
        stride: &[stride],
        padding: &[padding],
        dilation: &[dilation],
        groups,
    }
    .transposed(input, weight, &[output_padding])
}

/// The transpose of [`conv2d`], with the options of [`conv_transpose1d`] for each axis.
pub fn conv_transpose2d(
    input: &Array,
    weight: &Array,
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
    output_padding: [usize; 2],
    groups: usize,
) -> Result<Array> {
    Sliding {
        op: "conv_transpose2d",
        stride: &stride,
        padding: &padding,
        dilation: &dilation,
        groups,
    }
    .transposed(input, weight, &output_padding)
}

/// The transpose of [`conv3d`], with the options of [`conv_transpose1d`] for each axis.
pub fn conv_transpose3d(
    input: &Array,
    weight: &Array,
    stride: [usize; 3],
    padding: [usize; 3],
    dilation: [usize; 3],
    output_padding: [usize; 3],
    groups: usize,
) -> Result<Array> {
    Sliding {
        op: "conv_transpose3d",
        stride: &stride,
        padding: &padding,
        dilation: &dilation,
        groups,
    }
    .transposed(input, weight, &output_padding)
}

check::named_choices! {
    /// Which part of its result [`convolve`] returns.
    ConvolveMode "mode" {
        /// Every position at which the vectors overlap.
        #[default]
        Full "full",
        /// The middle positions, as many as the longer vector has.
        Same "same",
        /// The positions at which one vector covers the other.
        Valid "valid",
    }
}

/// The discrete convolution of two vectors. `mode` is `"full"` for every overlap, `"same"` for as
/// many values as the longer vector has, or `"valid"` for complete overlaps only.
pub fn convolve(a: &Array, v: &Array, mode: ConvolveMode) -> Result<Array> {
    const OP: &str = "convolve";
    let ([a_length], [v_length]) = (check::dims(OP, "a", a)?, check::dims(OP, "v", v)?);
    let (long, short) = if a_length < v_length { (v, a) } else { (a, v) };
    let taps = short.size() as isize;
    let padding = match mode {
        ConvolveMode::Full => (taps - 1, taps - 1),
        ConvolveMode::Same => (taps / 2, (taps - 1) / 2),
        ConvolveMode::Valid => (0, 0),
    };
    let options = ConvOptions { padding: &[padding], flip: true, ..Default::default() };
    let output = conv_general(&long.expand_dims(&[0, 2])?, &short.expand_dims(&[0, 2])?, options);
    output.map_err(|error| error.in_op(OP))?.squeeze(&[0, 2])
}
