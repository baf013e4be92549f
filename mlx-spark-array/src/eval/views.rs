//! Evaluating views, by changing strides where that is enough.

use super::executor::wastes_buffer;
use crate::{Executor, Result, Spec, Stream, Tensor, View};

impl Executor {
    pub(super) fn view(
        &mut self,
        stream: Stream,
        view: &View,
        input: &Tensor,
        spec: &Spec,
    ) -> Result<Tensor> {
        if let Some(output) = restrided(view, input, spec) {
            return Ok(output);
        }
        let dense = self.duplicate(stream, input.clone())?;
        if *view == View::Contiguous {
            return Ok(dense);
        }
        Ok(restrided(view, &dense, spec)
            .expect("strides express every view of a new row-major buffer"))
    }
}

fn restrided(view: &View, input: &Tensor, spec: &Spec) -> Option<Tensor> {
    match view {
        View::Identity | View::StopGradient => Some(input.clone()),
        View::Contiguous => (input.is_row_major() && !wastes_buffer(input)).then(|| input.clone()),
        View::Reshape { .. } | View::Squeeze(_) | View::ExpandDims(_) => input.reshape(&spec.shape),
        View::Transpose(order) => Some(input.transpose(order)),
        View::Broadcast(shape) => Some(input.clone().broadcast_to(shape)),
        View::Slice(window) => Some(input.window(window)),
        View::AsStrided { .. } if spec.size() == 0 => {
            input.restride(&spec.shape, &vec![0; spec.shape.len()], 0).ok()
        }
        View::AsStrided { shape, strides, offset } => {
            input.is_row_major().then(|| input.restride(shape, strides, *offset as isize).ok())?
        }
        View::Bitcast(_) => input.reinterpret(spec),
    }
}
