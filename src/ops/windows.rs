//! The sliding windows of images `[batch, channels, height, width]`, which convolution and pooling unfold.

use crate::base::{DType, Error, Result};
use crate::kernels::{Call, MAX_DEPTH, Windows};
use crate::ops::Conv2dOptions;
use crate::tensor::Tensor;

impl Windows {
    /// The windows of `kernel` on images of `size`. All pairs are (height, width).
    pub(super) fn new(
        op: &'static str,
        size: [usize; 2],
        kernel: [usize; 2],
        options: &Conv2dOptions,
    ) -> Result<Self> {
        check_steps(op, kernel, options)?;
        let &Conv2dOptions { stride, padding, dilation, .. } = options;
        let room = |i: usize| (size[i] + 2 * padding[i]).checked_sub(dilation[i] * (kernel[i] - 1) + 1);
        let [Some(height), Some(width)] = [0, 1].map(|i| room(i).map(|room| room / stride[i] + 1)) else {
            return Err(Error::shape(
                op,
                format!("images that a window of {kernel:?} fits in"),
                format!("{size:?}"),
            ));
        };
        let [size, kernel, stride, padding, dilation, out] =
            [size, kernel, stride, padding, dilation, [height, width]].map(|pair| pair.map(|n| n as u32));
        Ok(Self { size, kernel, stride, padding, dilation, out, ..Self::default() })
    }

    pub(super) fn taps(&self) -> usize {
        (self.kernel[0] * self.kernel[1]) as usize
    }

    /// Only `rows` of the rows of windows, from `first` on.
    pub(super) fn band(mut self, first: usize, rows: usize) -> Self {
        self.padding[0] = self.padding[0].wrapping_sub(first as u32 * self.stride[0]);
        self.out[0] = rows as u32;
        self
    }

    /// Whether each window is just its own pixel.
    fn are_pixels(&self) -> bool {
        self.taps() == 1 && self.stride == [1, 1] && self.padding == [0, 0] && self.out == self.size
    }
}

pub(super) fn check_steps(op: &'static str, kernel: [usize; 2], options: &Conv2dOptions) -> Result<()> {
    let &Conv2dOptions { stride, padding, dilation, .. } = options;
    let in_range = [kernel, stride, dilation].as_flattened().iter().all(|n| (1..=MAX_DEPTH).contains(n));
    if in_range && padding.iter().all(|&n| n <= MAX_DEPTH) && kernel[0] * kernel[1] <= MAX_DEPTH {
        return Ok(());
    }
    let expected = format!("a window of 1 to {MAX_DEPTH} values, and steps and padding no larger");
    let got = format!("window {kernel:?}, stride {stride:?}, dilation {dilation:?}, padding {padding:?}");
    Err(Error::argument(op, expected, got))
}

impl Tensor {
    /// Gives the shape, if it is that of float images.
    pub(super) fn image(&self, op: &'static str) -> Result<[usize; 4]> {
        self.expect_float(op)?;
        match *self.shape() {
            [batch, channels, height, width] if height > 0 && width > 0 => {
                Ok([batch, channels, height, width])
            }
            _ => Err(self.wrong_shape(op, "images [batch, channels, height, width]")),
        }
    }

    /// Every window of these images, as [batch, channels, taps, out height, out width], with `fill` as padding.
    pub(super) fn unfold(&self, op: &'static str, windows: Windows, fill: f32) -> Result<Self> {
        let [batch, channels, ..] = self.image(op)?;
        let shape = [batch, channels, windows.taps(), windows.out[0] as usize, windows.out[1] as usize];
        if windows.are_pixels() {
            return self.reshape(&shape);
        }
        let y = Self::empty(op, self.home(), &shape, self.dtype())?;
        let p = Windows { planes: (batch * channels) as u32, fill: self.dtype().encode(fill), ..windows };
        Self::launch(op, Call::Unfold { p, x: &self.compact(op)?, y: &y })?;
        Ok(y.with_rule(self, move |g| g.fold(op, windows, [batch, channels])))
    }

    /// The gradient of `unfold`: f32 images, in which each pixel sums its copies among these f32 windows.
    pub(super) fn fold(
        &self,
        op: &'static str,
        windows: Windows,
        [batch, channels]: [usize; 2],
    ) -> Result<Self> {
        let shape = [batch, channels, windows.size[0] as usize, windows.size[1] as usize];
        if windows.are_pixels() {
            return self.reshape(&shape);
        }
        let sums = Self::empty(op, self.home(), &shape, DType::F32)?;
        let p = Windows { planes: (batch * channels) as u32, ..windows };
        Self::launch(op, Call::Fold { p, x: &self.compact(op)?, y: &sums })?;
        Ok(sums)
    }
}
