//! Turns a recipe, and those that wait below it, into one formula.

use std::sync::atomic::Ordering::Relaxed;

use super::node::{Operand, Recipe, View};
use crate::base::layout::Layout;
use crate::base::{DType, Result};
use crate::device::Device;
use crate::kernels::{Formula, Source, Term, Walk};
use crate::tensor::Tensor;

/// A node that is broadcast to more results than this is computed by itself, and not once for each of them.
const MOST_REPEATED: usize = 1 << 16;

pub(super) struct Fusion<'a> {
    device: &'a Device,
    formula: Formula,
    /// Views in the result's shape.
    inputs: Vec<Tensor>,
    numbers: Vec<u32>,
    /// What each view that was met has become.
    seen: Vec<(View, Source)>,
    /// Whether the whole recipe has been computed before, and so has all that is below it.
    is_repeat: bool,
}

impl<'a> Fusion<'a> {
    /// The formula for a recipe whose result has this shape and type.
    pub fn of(device: &'a Device, recipe: &Recipe, shape: &[usize], dtype: DType) -> Result<Self> {
        let is_repeat = recipe.was_fused.load(Relaxed);
        let (formula, inputs, numbers, seen) = Default::default();
        let mut fusion = Self { device, formula, inputs, numbers, seen, is_repeat };
        let axes: Vec<_> = (0..shape.len()).map(Some).collect();
        fusion.add_term(recipe, dtype, &Layout::contiguous(shape), &axes)?;
        Ok(fusion)
    }

    /// Runs it into a new tensor.
    pub fn fill(self, y: &Tensor) -> Result<()> {
        let walk = Walk::filling(self.inputs.iter().map(Tensor::layout), y.layout());
        self.run(walk, y)
    }

    /// Runs it into a view of a buffer that none of its inputs has.
    pub fn overwrite(self, y: &Tensor) -> Result<()> {
        let walk = Walk::new(self.inputs.iter().map(Tensor::layout), y.layout());
        self.run(walk, y)
    }

    fn run(self, mut walk: Walk, y: &Tensor) -> Result<()> {
        walk.numbers[..self.numbers.len()].copy_from_slice(&self.numbers);
        y.compute("map", self.formula, walk, &self.inputs.iter().collect::<Vec<_>>())
    }

    /// `layout` is in the result's shape, and runs along `axes` of the recipe's node.
    fn add_term(
        &mut self,
        recipe: &Recipe,
        dtype: DType,
        layout: &Layout,
        axes: &[Option<usize>],
    ) -> Result<Source> {
        let mut sources = [None; 3];
        for (source, operand) in sources.iter_mut().zip(&recipe.operands) {
            *source = Some(match operand {
                Operand::View(view) => self.add_view(View::through(layout, axes, view))?,
                Operand::Number(bits) => {
                    self.numbers.push(*bits);
                    Source::Number(self.numbers.len() as u8 - 1)
                }
            });
        }
        let term = Term { op: recipe.op, domain: recipe.domain, dtype, sources };
        Ok(self.formula.push(term).expect("a recipe's size has been checked"))
    }

    fn add_view(&mut self, view: View) -> Result<Source> {
        if let Some((_, source)) = self.seen.iter().find(|(seen, _)| seen.is_same(&view)) {
            return Ok(*source);
        }
        let recipe = view.node.recipe().filter(|recipe| self.is_worth_fusing(recipe, &view));
        let source = match recipe.zip(view.node.axes_of(&view.layout)) {
            Some((recipe, axes)) => {
                recipe.was_fused.store(true, Relaxed);
                self.add_term(&recipe, view.node.dtype, &view.layout, &axes)?
            }
            None => {
                self.inputs.push(view.tensor(self.device)?);
                Source::Input(self.inputs.len() as u8 - 1)
            }
        };
        self.seen.push((view, source));
        Ok(source)
    }

    /// A result that is needed a second time will likely be needed again, so it is stored then, unless computing it
    /// costs no more than reading it.
    fn is_worth_fusing(&self, recipe: &Recipe, view: &View) -> bool {
        let is_cheap = recipe.size.terms == 1 && recipe.size.inputs <= 1;
        let is_repeated = view.layout.len() > MOST_REPEATED.max(view.node.layout.len());
        let is_needed_again = recipe.was_fused.load(Relaxed) && !self.is_repeat;
        recipe.size.inputs == 0 || !is_repeated && (is_cheap || !is_needed_again)
    }
}
