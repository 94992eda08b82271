//! The ops that look into their arrays: at ops that still wait, or at a matrix in blocks.

use super::array::Content;
use super::node::{Operand, View};
use super::{Array, Arrays};
use crate::base::{DType, Error, Result};
use crate::kernels::{MapOp, ReduceOp};
use crate::ops::{Axes, Reduction};
use crate::tensor::Tensor;

/// On a GPU, so few rows sum their squares as dot products, in one dispatch and not in stages.
const FEW_ROWS: usize = 64;

impl Arrays {
    /// The sum of floats along `axes`, times `scale`. A cast to f32 and a square that wait in `x` are not stored.
    pub fn sum(&self, x: &Array, axes: &Axes, scale: f64, keepdim: bool, dtype: DType) -> Result<Array> {
        const OP: &str = "sum";
        let view = x.view()?;
        let root = operand_of(&view, MapOp::Mul);
        let function = if root.is_some() { ReduceOp::SumSquares } else { ReduceOp::Sum };
        let view = root.unwrap_or(view);
        let values = operand_of(&view, MapOp::Copy).unwrap_or(view).tensor(&self.device)?;
        values.expect_float(OP)?;
        let (values, axis) = values.merged(OP, axes)?;
        let shape = axes.shape_after(OP, x.shape(), keepdim)?;
        let rows = shape.iter().product();
        let is_last = axis.is_some_and(|axis| axis + 1 == values.dim());
        if function == ReduceOp::SumSquares
            && self.device.is_gpu()
            && is_last
            && (1..=FEW_ROWS).contains(&rows)
        {
            let rows = values.reshape(&[rows, 1, values.numel() / rows])?;
            let sums = rows.matmul_with(OP, &rows.transpose(1, 2)?, None, DType::F32)?.reshape(&shape)?;
            let inputs = [super::Input::Array(self.adopt(&sums, DType::F32)?), super::Input::Number(scale)];
            return self.map("Mul", DType::F32, dtype, &inputs);
        }
        let reduction = Reduction { scale: scale as f32, dtype, ..Reduction::new(OP, function, axis) };
        self.adopt(&reduction.values(&values)?.reshape(&shape)?, dtype)
    }

    /// `a` times `b`, or times its transpose, plus `bias` along the last axis, rounded once.
    pub fn matmul(
        &self,
        a: &Array,
        b: &Array,
        transposed: bool,
        bias: Option<&Array>,
        dtype: DType,
    ) -> Result<Array> {
        const OP: &str = "matmul";
        let layout = match b.shape() {
            [_, _] if transposed => b.layout.permuted(&[1, 0]),
            shape if transposed => return Err(Error::shape(OP, "a matrix", format!("{shape:?}"))),
            _ => b.layout.clone(),
        };
        let a = self.tensor(a)?;
        let bias = bias.map(|bias| self.tensor(bias)).transpose()?;
        if let Some(bias) =
            bias.as_ref().filter(|bias| layout.shape.len() != 2 || *bias.shape() != layout.shape[1..])
        {
            return Err(bias.wrong_shape(OP, "a bias for each column"));
        }
        let y = match b.content() {
            Content::Blocks(blocks) => blocks.multiply(&layout, &a, bias.as_ref(), dtype)?,
            Content::Node(node) => {
                a.matmul_with(OP, &View { node, layout }.tensor(&self.device)?, bias.as_ref(), dtype)?
            }
        };
        self.adopt(&y, dtype)
    }

    /// The rows of `table` that `ids` name.
    pub fn embedding(&self, table: &Array, ids: &Array) -> Result<Array> {
        let ids = self.tensor(ids)?;
        let rows: Tensor = match table.content() {
            Content::Blocks(blocks) => blocks.look_up(&table.layout, &ids)?,
            Content::Node(_) => self.tensor(table)?.embedding(&ids)?,
        };
        self.adopt(&rows, table.dtype())
    }
}

/// The one view of floats that `op` takes for all its operands, if `view` shows that op's waiting f32 result.
fn operand_of(view: &View, op: MapOp) -> Option<View> {
    let recipe = view.node.recipe().filter(|recipe| recipe.op == op && view.node.dtype == DType::F32)?;
    let Some(Operand::View(first)) = recipe.operands.first() else { return None };
    let is_only =
        recipe.operands.iter().all(|operand| matches!(operand, Operand::View(other) if other.is_same(first)));
    let axes = view.node.axes_of(&view.layout).filter(|_| is_only && first.node.dtype.is_float())?;
    Some(View::through(&view.layout, &axes, first))
}
