//! Convolution, as matrix products with the unfolded windows of one band of the images at a time.
//!
//! Three products serve everything: a convolution, its gradient for the images and its gradient for the weight. A
//! transposed convolution is the second, and has the first and the third as its own gradients.

use super::map::{map, unchanged};
use super::windows::check_steps;
use crate::base::options::options;
use crate::base::{DType, Error, Result};
use crate::kernels::{MapOp, Windows};
use crate::tensor::{Rules, Tensor};

/// The most bytes of unfolded windows in a band, unless one row of them takes more.
const BAND_BYTES: u64 = 64 << 20;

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
    /// How [`Tensor::conv1d`] slides its kernel.
    pub struct Conv1dOptions {
        /// The step between windows. The default is 1.
        stride: usize = 1,
        /// The zeros added on each side. The default is none.
        padding: usize = 0,
        /// The step between a window's taps. The default is 1.
        dilation: usize = 1,
        /// How many groups the channels fall into. The default is 1.
        groups: usize = 1,
    }
}

impl Conv1dOptions {
    /// The same for images that are one pixel high.
    fn for_images(&self) -> Conv2dOptions {
        let &Self { stride, padding, dilation, groups } = self;
        Conv2dOptions { stride: [1, stride], padding: [0, padding], dilation: [1, dilation], groups }
    }
}

/// Convolutions, of images `[batch, channels, height, width]` or of signals `[batch, channels, length]`.
impl Tensor {
    /// Convolves with `weight` `[out, channels / groups, height, width]`, and adds `bias` `[out]`.
    pub fn conv2d(&self, weight: &Self, bias: Option<&Self>, options: &Conv2dOptions) -> Result<Self> {
        self.convolve("conv2d", weight, bias, options, None)
    }

    /// The transpose of [`conv2d`](Self::conv2d), with `weight` `[channels, out / groups, height, width]`. The
    /// result is longer by `output_padding`, which is less than the stride or the dilation.
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        output_padding: [usize; 2],
        options: &Conv2dOptions,
    ) -> Result<Self> {
        self.convolve("conv_transpose2d", weight, bias, options, Some(output_padding))
    }

    /// Convolves with `weight` `[out, channels / groups, length]`, and adds `bias` `[out]`.
    pub fn conv1d(&self, weight: &Self, bias: Option<&Self>, options: &Conv1dOptions) -> Result<Self> {
        self.convolve_signals("conv1d", weight, bias, options, None)
    }

    /// As [`conv_transpose2d`](Self::conv_transpose2d), with `weight` `[channels, out / groups, length]`.
    pub fn conv_transpose1d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        output_padding: usize,
        options: &Conv1dOptions,
    ) -> Result<Self> {
        self.convolve_signals("conv_transpose1d", weight, bias, options, Some([0, output_padding]))
    }

    fn convolve_signals(
        &self,
        op: &'static str,
        weight: &Self,
        bias: Option<&Self>,
        options: &Conv1dOptions,
        output_padding: Option<[usize; 2]>,
    ) -> Result<Self> {
        if let Some(wrong) = [self, weight].into_iter().find(|x| x.dim() != 3) {
            return Err(wrong.wrong_shape(op, "signals [batch, channels, length] and a weight of three axes"));
        }
        self.unsqueeze(2)?
            .convolve(op, &weight.unsqueeze(2)?, bias, &options.for_images(), output_padding)?
            .squeeze(2)
    }

    /// With an `output_padding`, the convolution is transposed.
    fn convolve(
        &self,
        op: &'static str,
        weight: &Self,
        bias: Option<&Self>,
        options: &Conv2dOptions,
        output_padding: Option<[usize; 2]>,
    ) -> Result<Self> {
        let conv = Convolution::new(op, self, weight, options, output_padding)?;
        let transposed = output_padding.is_some();
        let out = if transposed { conv.channels } else { conv.filters };
        if let Some(bias) = bias.filter(|bias| bias.shape() != [out]) {
            return Err(bias.wrong_shape(op, format!("a bias [{out}]")));
        }
        bias.map_or(Ok(()), |bias| bias.expect_float(op))?;
        let dtype = self.promoted_with(Some(weight), bias);
        let bias = bias.map(|bias| bias.reshape(&[out, 1, 1])).transpose()?;
        let finish = |sums: Self| match &bias {
            Some(bias) => map(op, MapOp::Add, &[sums.into(), bias.into()], Some(dtype)),
            None => sums.to(dtype),
        };
        let x = self.detach();
        let w = weight.detach();
        let y = match transposed {
            true => finish(conv.backward(&x, &w)?)?,
            false => conv.forward(&x, &w, if bias.is_some() { DType::F32 } else { dtype }, &finish)?,
        };
        let rules = bias.iter().fold(Rules::default(), |rules, bias| rules.on(bias, unchanged));
        let rules = rules
            .on(
                self,
                move |g| if transposed { conv.forward(g, &w, DType::F32, &Ok) } else { conv.backward(g, &w) },
            )
            .on(weight, move |g| if transposed { conv.of_weight(g, &x) } else { conv.of_weight(&x, g) });
        Ok(rules.attach(y))
    }

    /// The f32 gradient of a convolution of these images for its `weight`, from the gradient `g` of its result.
    #[cfg(not(target_arch = "wasm32"))]
    pub(crate) fn conv2d_weight(&self, weight: &Self, g: &Self, options: &Conv2dOptions) -> Result<Self> {
        let conv = Convolution::new("conv2d", self, weight, options, None)?;
        let [height, width] = [2, 3].map(|axis| g.shape().get(axis).map_or(0, |&len| len as u32));
        let fits = |i: usize, len: u32| (1..=conv.windows.out[i]).contains(&len);
        if g.image("conv2d")?[..2] != [self.shape()[0], conv.filters] || !fits(0, height) || !fits(1, width) {
            return Err(g.wrong_shape("conv2d", "a gradient in the shape of the result"));
        }
        Convolution { windows: Windows { out: [height, width], ..conv.windows }, ..conv }.of_weight(self, g)
    }
}

/// A convolution from images with `channels` to results with `filters`, whose shapes have been checked.
#[derive(Clone, Copy)]
struct Convolution {
    op: &'static str,
    windows: Windows,
    groups: usize,
    channels: usize,
    filters: usize,
}

/// Some images of a batch, and some rows of their windows. Each is given as its start and its length.
#[derive(Clone, Copy)]
struct Band {
    images: [usize; 2],
    rows: [usize; 2],
}

impl Convolution {
    /// With an `output_padding`, `x` stands for the results, and the images are worked out.
    fn new(
        op: &'static str,
        x: &Tensor,
        weight: &Tensor,
        options: &Conv2dOptions,
        output_padding: Option<[usize; 2]>,
    ) -> Result<Self> {
        let [_, given, height, width] = x.image(op)?;
        weight.expect_float(op)?;
        let &Conv2dOptions { stride, padding, dilation, groups } = options;
        let wrong_weight = || {
            let axes =
                if output_padding.is_some() { format!("{given}, out") } else { format!("out, {given}") };
            weight.wrong_shape(op, format!("a weight [{axes} / groups, height, width] for {groups} groups"))
        };
        let &[filters, each, kernel_height, kernel_width] = weight.shape() else {
            return Err(wrong_weight());
        };
        let channels = each.saturating_mul(groups);
        if groups == 0
            || filters % groups != 0
            || given != if output_padding.is_some() { filters } else { channels }
        {
            return Err(wrong_weight());
        }
        let kernel = [kernel_height, kernel_width];
        let Some(extra) = output_padding else {
            let windows = Windows::new(op, [height, width], kernel, options)?;
            return Ok(Self { op, windows, groups, channels, filters });
        };
        check_steps(op, kernel, options)?;
        let out = [height, width];
        let mut size = [0; 2];
        for i in 0..2 {
            let reach =
                (out[i] - 1).saturating_mul(stride[i]).saturating_add(dilation[i] * (kernel[i] - 1) + 1);
            size[i] = reach.saturating_add(extra[i]).saturating_sub(2 * padding[i]);
            if size[i] == 0 || extra[i] >= stride[i].max(dilation[i]) {
                let expected =
                    "padding that leaves a result, and output padding below the stride or the dilation";
                return Err(Error::argument(op, expected, format!("{padding:?} and {extra:?}")));
            }
        }
        x.home().check_tensor(op, &[x.shape()[0], channels, size[0], size[1]], DType::F32)?;
        let windows = Windows { out: out.map(|n| n as u32), ..Windows::new(op, size, kernel, options)? };
        Ok(Self { op, windows, groups, channels, filters })
    }

    /// The results for images `x`. Each band's sums are rounded to `dtype`, and then go through `finish`.
    fn forward(
        &self,
        x: &Tensor,
        weight: &Tensor,
        dtype: DType,
        finish: &dyn Fn(Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let matrices = self.matrices(weight)?;
        let mut batches = Vec::new();
        for bands in self.bands(x) {
            let mut parts = Vec::new();
            for band in bands {
                let sums = matrices.matmul_with(self.op, &self.columns(x, band)?, None, dtype)?;
                let shape = [band.images[1], self.filters, band.rows[1], self.windows.out[1] as usize];
                parts.push(finish(sums.reshape(&shape)?)?);
            }
            batches.push(Tensor::join(&parts, 2)?);
        }
        Tensor::join(&batches, 0)
    }

    /// The images' f32 gradient, from the results' gradient `g`.
    fn backward(&self, g: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let matrices = self.matrices(weight)?.transpose(1, 2)?;
        let mut batches = Vec::new();
        for bands in self.bands(g) {
            let mut sum = None;
            for band in bands {
                let columns = matrices.matmul_with(self.op, &self.results(g, band)?, None, DType::F32)?;
                let windows = self.windows.band(band.rows[0], band.rows[1]);
                add_to(&mut sum, columns.fold(self.op, windows, [band.images[1], self.channels])?)?;
            }
            batches.extend(sum);
        }
        Tensor::join(&batches, 0)
    }

    /// The weight's f32 gradient, from the images `x` and the results' gradient `g`.
    fn of_weight(&self, x: &Tensor, g: &Tensor) -> Result<Tensor> {
        let mut sum = None;
        for band in self.bands(x).into_iter().flatten() {
            let columns = self.columns(x, band)?.transpose(2, 3)?;
            add_to(
                &mut sum,
                self.results(g, band)?.matmul_with(self.op, &columns, None, DType::F32)?.sum(0)?,
            )?;
        }
        let [height, width] = self.windows.kernel.map(|n| n as usize);
        sum.expect("there is a band").reshape(&[self.filters, self.channels / self.groups, height, width])
    }

    /// The length of each sum.
    fn depth(&self) -> usize {
        self.channels / self.groups * self.windows.taps()
    }

    /// The weight as [groups, filters in a group, depth].
    fn matrices(&self, weight: &Tensor) -> Result<Tensor> {
        weight.reshape(&[self.groups, self.filters / self.groups, self.depth()])
    }

    /// A band's windows, as [images, groups, depth, windows].
    fn columns(&self, x: &Tensor, Band { images, rows }: Band) -> Result<Tensor> {
        let unfolded =
            x.narrow(0, images[0], images[1]).unfold(self.op, self.windows.band(rows[0], rows[1]), 0.0)?;
        unfolded.reshape(&[images[1], self.groups, self.depth(), rows[1] * self.windows.out[1] as usize])
    }

    /// A band's results, as [images, groups, filters in a group, windows].
    fn results(&self, y: &Tensor, Band { images, rows }: Band) -> Result<Tensor> {
        let shape =
            [images[1], self.groups, self.filters / self.groups, rows[1] * self.windows.out[1] as usize];
        y.narrow(0, images[0], images[1]).narrow(2, rows[0], rows[1]).reshape(&shape)
    }

    /// For each part of the batch of `x`, its bands. There is always one.
    fn bands(&self, x: &Tensor) -> Vec<Vec<Band>> {
        let batch = x.shape()[0];
        let [height, width] = self.windows.out.map(|n| n as usize);
        let most = (BAND_BYTES.min(x.home().max_tensor_bytes()) / 4) as usize;
        let row = (self.groups * self.depth()).max(self.filters).max(1).saturating_mul(width);
        let rows = (most / row).clamp(1, height);
        // Each image also has its own share of the weight's gradient.
        let images = (most / row.saturating_mul(height).max(self.filters * self.depth())).max(1);
        let mut parts = Vec::new();
        for first in (0..batch.max(1)).step_by(images) {
            let images = [first, images.min(batch - first)];
            let band = |top: usize| Band { images, rows: [top, rows.min(height - top)] };
            parts.push((0..height).step_by(rows).map(band).collect());
        }
        parts
    }
}

fn add_to(sum: &mut Option<Tensor>, term: Tensor) -> Result<()> {
    *sum = Some(match sum {
        Some(sum) => sum.add(term)?,
        None => term,
    });
    Ok(())
}
