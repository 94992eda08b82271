//! Convolution and pooling of images `[batch, channels, height, width]`, through their unfolded windows.

use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::kernels::{Call, MAX_DEPTH, Windows};
use crate::tensor::Tensor;

options! {
    /// How [`Tensor::conv2d`] slides its kernel. Pairs are (height, width).
    pub struct Conv2dOptions {
        /// The step between windows. The default is 1.
        stride: [usize; 2] = [1, 1],
        /// The zeros added on each side. The default is none.
        padding: [usize; 2] = [0, 0],
        /// The step between a window's taps. The default is 1.
        dilation: [usize; 2] = [1, 1],
        /// How many groups the channels fall into. The default is 1.
        groups: usize = 1,
    }
}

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
    /// Convolves with `weight` `[out, channels / groups, height, width]`, and adds `bias` `[out]`.
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: &Conv2dOptions) -> Result<Self> {
        const OP: &str = "conv2d";
        let [batch, channels] = self.image(OP)?;
        let groups = options.groups;
        let (out, kernel) = match *weight.shape() {
            [out, each, height, width]
                if groups > 0 && each.checked_mul(groups) == Some(channels) && out % groups == 0 =>
            {
                (out, [height, width])
            }
            _ => {
                let expected =
                    format!("a weight [out, {channels} / groups, height, width] for {groups} groups");
                return Err(weight.wrong_shape(OP, expected));
            }
        };
        if let Some(bias) = bias.filter(|bias| bias.shape() != [out]) {
            return Err(bias.wrong_shape(OP, format!("a bias [{out}]")));
        }
        bias.map_or(Ok(()), |bias| bias.expect_float(OP))?;
        let windows = self.unfold(OP, kernel, options, 0.0)?;
        let depth = channels / groups * kernel[0] * kernel[1];
        let [height, width] = [3, 4].map(|i| windows.shape()[i]);
        let columns = windows.reshape(&[batch, groups, depth, height * width])?;
        let dtype =
            bias.into_iter().chain([weight]).fold(self.dtype(), |dtype, other| dtype.promote(other.dtype()));
        let sums = if bias.is_some() { DType::F32 } else { dtype };
        let y = weight.reshape(&[groups, out / groups, depth])?.matmul_with(OP, &columns, None, sums)?;
        let y = y.reshape(&[batch, out, height, width])?;
        bias.map_or(Ok(y.clone()), |bias| y.add(bias.reshape(&[out, 1, 1])?)?.to(dtype))
    }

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
        self.unfold(op, size, &Conv2dOptions::default().stride(stride.unwrap_or(size)).padding(padding), fill)
    }

    /// Gives the batch and the channels.
    fn image(&self, op: &'static str) -> Result<[usize; 2]> {
        self.expect_float(op)?;
        match *self.shape() {
            [batch, channels, height, width] if height > 0 && width > 0 => Ok([batch, channels]),
            _ => Err(self.wrong_shape(op, "images [batch, channels, height, width]")),
        }
    }

    /// Every window, as [batch, channels, taps, out height, out width], with `fill` as padding.
    fn unfold(
        &self,
        op: &'static str,
        kernel: [usize; 2],
        options: &Conv2dOptions,
        fill: f32,
    ) -> Result<Self> {
        let [batch, channels] = self.image(op)?;
        let size = [2, 3].map(|i| self.shape()[i]);
        let &Conv2dOptions { stride, padding, dilation, .. } = options;
        let in_range = [kernel, stride, dilation].as_flattened().iter().all(|n| (1..=MAX_DEPTH).contains(n));
        if !in_range || padding.iter().any(|&n| n > MAX_DEPTH) || kernel[0] * kernel[1] > MAX_DEPTH {
            let expected = format!("a window of 1 to {MAX_DEPTH} values, and steps and padding no larger");
            let got =
                format!("window {kernel:?}, stride {stride:?}, dilation {dilation:?}, padding {padding:?}");
            return Err(Error::argument(op, expected, got));
        }
        let room = |i: usize| (size[i] + 2 * padding[i]).checked_sub(dilation[i] * (kernel[i] - 1) + 1);
        let [Some(height), Some(width)] = [0, 1].map(|i| room(i).map(|room| room / stride[i] + 1)) else {
            return Err(self.wrong_shape(op, format!("images that a window of {kernel:?} fits in")));
        };
        let y = Self::empty(
            op,
            self.home(),
            &[batch, channels, kernel[0] * kernel[1], height, width],
            self.dtype(),
        )?;
        let [size, kernel, stride, padding, dilation, out] =
            [size, kernel, stride, padding, dilation, [height, width]].map(|pair| pair.map(|n| n as u32));
        let planes = (batch * channels) as u32;
        let fill = self.dtype().encode(fill);
        let p = Windows { size, kernel, stride, padding, dilation, out, planes, fill };
        Self::launch(op, Call::Unfold { p, x: &self.compact(op)?, y: &y })?;

        let shape = self.shape().to_vec();
        Ok(y.with_rule(self, move |g| {
            let sums = Self::empty(op, g.home(), &shape, DType::F32)?;
            Self::launch(op, Call::Fold { p, x: &g.compact(op)?, y: &sums })?;
            Ok(sums)
        }))
    }
}
