//! Arrays as text.

use std::fmt::{self, Write};

use crate::{Array, Device, Result, Scalar, Tensor, ensure};

/// How many items are shown at each end of a long axis.
const EDGE: usize = 3;
/// The most items that one array prints, however many axes it has.
const MAX_ITEMS: usize = 1 << 20;

impl Array {
    /// Computes the value and prints it, as in `array([1, 2.5], dtype=float32)`.
    ///
    /// The middle of an axis longer than six is left out. Floats have `decimals` digits after the
    /// point, or else six significant ones.
    pub fn to_text(&self, decimals: Option<usize>) -> Result<String> {
        let shown = self.shape().iter().map(|&size| size.clamp(1, 2 * EDGE));
        ensure!(
            shown.fold(1, usize::saturating_mul) <= MAX_ITEMS,
            "print",
            "shape {:?} would show more than {MAX_ITEMS} items",
            self.shape()
        );
        let tensor = self.tensor_on(Device::Cpu)?;
        let decimals = decimals.map(|count| count.min(usize::from(u8::MAX)));
        let mut text = String::from("array(");
        Printer { tensor: &tensor, decimals, text: &mut text }.block(0, 0);
        Ok(format!("{text}, dtype={})", self.dtype()))
    }
}

impl fmt::Display for Array {
    /// Prints as [`Array::to_text`] does, with the format's precision. An array that cannot be
    /// computed prints its error.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_text(f.precision()) {
            Ok(text) => f.write_str(&text),
            Err(error) => write!(f, "{self:?} failed: {error}"),
        }
    }
}

struct Printer<'a> {
    tensor: &'a Tensor,
    decimals: Option<usize>,
    text: &'a mut String,
}

impl Printer<'_> {
    /// Prints the axes from `axis` on, starting `offset` elements from the tensor's first.
    fn block(&mut self, axis: usize, offset: isize) {
        let Some(&size) = self.tensor.shape().get(axis) else {
            return self.element(offset);
        };
        let separator = match self.tensor.ndim() - axis {
            1 => ", ".into(),
            _ => format!(",\n{}", " ".repeat("array([".len() + axis)),
        };
        let tail = size.saturating_sub(EDGE).max(EDGE);
        self.text.push('[');
        for i in (0..size.min(EDGE)).chain(tail..size) {
            if i == tail && tail > EDGE {
                self.text.extend([&separator, "..."]);
            }
            if i > 0 {
                self.text.push_str(&separator);
            }
            self.block(axis + 1, offset + i as isize * self.tensor.strides()[axis]);
        }
        self.text.push(']');
    }

    fn element(&mut self, offset: isize) {
        let dtype = self.tensor.dtype();
        // SAFETY: the tensor is on the CPU, and `offset` is that of one of its elements.
        let bytes = unsafe {
            let first = self.tensor.data::<u8>().offset(offset * dtype.size() as isize);
            std::slice::from_raw_parts(first, dtype.size())
        };
        let real = |value: f64| float_text(value, self.decimals);
        let written = match Scalar::from_bytes(bytes, dtype) {
            Scalar::Bool(value) => self.text.write_str(if value { "True" } else { "False" }),
            Scalar::Int(value) => write!(self.text, "{value}"),
            Scalar::Float(value) => self.text.write_str(&real(value)),
            Scalar::Complex(z) => {
                let sign = if z.im < 0.0 { '-' } else { '+' };
                write!(self.text, "{}{sign}{}j", real(z.re.into()), real(z.im.abs().into()))
            }
        };
        written.expect("a string takes any text");
    }
}

/// With `decimals`, C's `%.*f`; without, its `%g`.
fn float_text(value: f64, decimals: Option<usize>) -> String {
    if !value.is_finite() {
        return value.to_string().to_lowercase();
    }
    if let Some(decimals) = decimals {
        return format!("{value:.decimals$}");
    }
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_string(),
        false => digits.to_string(),
    };
    let scientific = format!("{value:.5e}");
    let (digits, exponent) = scientific.split_once('e').expect("the format has an exponent");
    match exponent.parse::<i32>().expect("an exponent is an integer") {
        exponent @ -4..6 => trimmed(&format!("{value:.*}", (5 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(digits)),
    }
}
