//! Pooling of images `[batch, channels, height, width]`, through their unfolded windows.

use super::Conv2dOptions;
use crate::base::options::options;
use crate::base::{Error, Result};
use crate::kernels::Windows;
use crate::tensor::Tensor;

options! {
    /// How pooling slides its window. Pairs are (height, width).
    pub struct Pool2dOptions {
        /// The step between windows. The default is the window's size.
        stride: Option<[usize; 2]> as Into = None,
        /// The padding on each side, at most half a window. The default is none.
        padding: [usize; 2] = [0, 0],
    }
}

/// Images `[batch, channels, height, width]`. On the way, each op holds a copy of every window.
impl Tensor {
    /// The largest value of each window. The first of equal values gets the gradient.
    pub fn max_pool2d(&self, size: [usize; 2], options: &Pool2dOptions) -> Result<Self> {
        self.pool_windows("max_pool2d", size, options, f32::NEG_INFINITY)?.max(2)
    }

    /// The mean of each window, in which padding counts as zeros.
    pub fn avg_pool2d(&self, size: [usize; 2], options: &Pool2dOptions) -> Result<Self> {
        self.pool_windows("avg_pool2d", size, options, 0.0)?.mean(2)
    }

    fn pool_windows(
        &self,
        op: &'static str,
        size: [usize; 2],
        options: &Pool2dOptions,
        fill: f32,
    ) -> Result<Self> {
        let Pool2dOptions { stride, padding } = *options;
        if (0..2).any(|axis| padding[axis] > size[axis] / 2) {
            return Err(Error::argument(
                op,
                format!("padding of at most half of {size:?}"),
                format!("{padding:?}"),
            ));
        }
        let [.., height, width] = self.image(op)?;
        let steps = Conv2dOptions::default().stride(stride.unwrap_or(size)).padding(padding);
        self.unfold(op, Windows::new(op, [height, width], size, &steps)?, fill)
    }
}
