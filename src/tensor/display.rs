//! Prints tensors.

use std::fmt::{self, Write};

use futures_util::FutureExt;

use super::Tensor;
use crate::base::{DType, Result};

/// A tensor with more values than this shows only `EDGE` at each end of an axis.
const MAX_SHOWN: usize = 1000;
const EDGE: usize = 3;

impl Tensor {
    /// The values as text, in PyTorch's layout, with the middle of a large tensor left out.
    /// `Display` gives the same, but in a browser it cannot wait for the GPU.
    pub async fn format(&self) -> Result<String> {
        let mut shown = self.detach();
        let cut: Vec<bool> =
            self.shape().iter().map(|&len| self.numel() > MAX_SHOWN && len > 2 * EDGE).collect();
        for axis in (0..self.dim() as isize).filter(|&axis| cut[axis as usize]) {
            let edge = EDGE as isize;
            let len = self.shape()[axis as usize] as isize;
            shown = shown.slice(axis, 0, edge)?.cat(&[&shown.slice(axis, len - edge, len)?], axis)?;
        }
        let cells: Vec<_> = self
            .dtype()
            .unpack(&shown.to_bytes().await?)
            .iter()
            .map(|&bits| cell(self.dtype(), bits))
            .collect();
        let mut text = String::from("tensor(");
        match cells.iter().map(String::len).max() {
            Some(width) => nest(&mut text, &cells, shown.shape(), &cut, "tensor(".len(), width),
            None => text += "[]",
        }
        Ok(format!("{text}, shape={:?}, dtype={})", self.shape(), self.dtype()))
    }
}

/// The fewest digits that give the stored value back.
fn cell(dtype: DType, bits: u32) -> String {
    let value = dtype.decode(bits);
    match dtype {
        DType::U32 => return bits.to_string(),
        DType::I32 => return (bits as i32).to_string(),
        _ => {}
    }
    if !value.is_finite() || value == 0.0 {
        return format!("{value:?}");
    }
    // Every digit before the point is shown, so that 262144 does not print as 262000.
    let fewest = if (1.0..1e9).contains(&value.abs()) { value.abs().log10() as i32 } else { 0 };
    let short = shorten(value, dtype, fewest, f64::round_ties_even) as f32;
    format!("{:?}", shorten(short, DType::F32, 0, f64::round))
}

/// `value` with as few digits after its first as `dtype` needs to tell it from others, but at least `fewest`.
fn shorten(value: f32, dtype: DType, fewest: i32, round: fn(f64) -> f64) -> f64 {
    let rounded = |digits: i32| {
        let place = value.abs().log10().floor() as i32 - digits;
        let value = f64::from(value);
        let unit = 10_f64.powi(place.abs());
        let count = round(if place < 0 { value * unit } else { value / unit });
        serde_json::from_str(&format!("{count}e{place}")).ok()
    };
    let same = |short: &f64| dtype.encode(*short as f32) == dtype.encode(value);
    (fewest..10).filter_map(rounded).find(same).unwrap_or(value.into())
}

fn nest(text: &mut String, cells: &[String], shape: &[usize], cut: &[bool], indent: usize, width: usize) {
    let Some((&len, inner)) = shape.split_first() else {
        _ = write!(text, "{:>width$}", cells[0]);
        return;
    };
    let gap = match inner.len() {
        0 => ", ".to_owned(),
        axes => format!(",{}{}", "\n".repeat(axes), " ".repeat(indent + 1)),
    };
    text.push('[');
    for (i, cells) in cells.chunks(cells.len() / len).enumerate() {
        if i > 0 {
            *text += &gap;
        }
        if cut[0] && i == EDGE {
            _ = write!(text, "...{gap}");
        }
        nest(text, cells, inner, &cut[1..], indent + 1, width);
    }
    text.push(']');
}

/// Reads the values back, and so waits for the device.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = std::pin::pin!(self.format());
        loop {
            // Natively a readback waits inside its first poll, so this does not spin.
            match text.as_mut().now_or_never() {
                Some(Ok(text)) => return f.write_str(&text),
                Some(Err(error)) => return write!(f, "{self:?} <{error}>"),
                None if cfg!(target_arch = "wasm32") => return write!(f, "{self:?}"),
                None => std::thread::yield_now(),
            }
        }
    }
}

/// Shows the shape and the type, without waiting for the device.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor(shape={:?}, dtype={})", self.shape(), self.dtype())
    }
}
