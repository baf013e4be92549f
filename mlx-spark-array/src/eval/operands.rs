//! The inputs of one primitive, and which of them may be overwritten.

use smallvec::SmallVec;

use crate::{FastOp, Kernel, Shape, Tensor};

/// A computed input.
pub struct Operand {
    /// The value.
    pub tensor: Tensor,
    /// Whether nothing will read the buffer again, so that an output may overwrite it.
    pub donated: bool,
}

impl Operand {
    /// An input that must stay intact.
    pub fn shared(tensor: Tensor) -> Self {
        Self { tensor, donated: false }
    }

    /// An input that its holder is done with. It is donated unless another view has its buffer.
    pub fn last_use(tensor: Tensor) -> Self {
        Self { donated: tensor.is_sole_owner(), tensor }
    }
}

/// A list of tensors. These are filled and changed in place, because on a tiny array moving them
/// costs more than the kernel does.
pub(super) type Tensors = SmallVec<[Tensor; 3]>;

/// [`Operand`]s in the form that backends take.
#[derive(Default)]
pub(super) struct Operands {
    pub tensors: Tensors,
    pub donated: SmallVec<[bool; 16]>,
}

impl Operands {
    #[inline]
    pub fn push(&mut self, tensor: Tensor, donated: bool) {
        self.tensors.push(tensor);
        self.donated.push(donated);
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Operand> {
        self.tensors
            .drain(..)
            .zip(self.donated.drain(..))
            .map(|(tensor, donated)| Operand { tensor, donated })
    }

    /// Expands the inputs that `kernel` promises its backend broadcast.
    pub fn broadcast_for(&mut self, kernel: &Kernel, output: &[usize]) {
        let inputs = &mut self.tensors[..];
        match *kernel {
            Kernel::Matmul if output.len() > 2 => {
                for matrix in inputs {
                    let mut shape = Shape::from_slice(&output[..output.len() - 2]);
                    shape.extend_from_slice(&matrix.shape()[matrix.ndim() - 2..]);
                    matrix.expand(&shape);
                }
            }
            Kernel::Gather { .. } => {
                let rank = inputs[1].ndim();
                inputs[1..].iter_mut().for_each(|index| index.expand(&output[..rank]));
            }
            Kernel::Scatter { axis, .. } => {
                let (values, indices) = inputs.split_at_mut(2);
                let size = |i: usize| {
                    indices
                        .iter()
                        .map(|index| index.shape()[i])
                        .find(|&size| size != 1)
                        .unwrap_or(1)
                };
                let mut shape: Shape = output[..axis]
                    .iter()
                    .copied()
                    .chain((axis..indices[0].ndim()).map(size))
                    .collect();
                indices.iter_mut().for_each(|index| index.expand(&shape));
                shape.extend_from_slice(&output[axis + indices.len()..]);
                values[1].expand(&shape);
            }
            Kernel::Fast(FastOp::Attention(attention)) if attention.mask => {
                let scores = [output[0], output[1], output[2], inputs[1].shape()[2]];
                inputs[3].expand(&scores);
            }
            _ => {}
        }
    }
}
