//! What an optimiser saves and restores.

use super::watch::Watch;
use super::{Optimizer, Parameter, amount};
use crate::base::{Error, Result};
use crate::tensor::Tensor;

/// The layout of [`Optimizer::state`]. Its u32 tensor `optimizer` holds this and the steps; since version 2, the
/// low and the high word of an f64 learning rate follow if one was set.
const STATE_VERSION: u32 = 2;
/// The names of a parameter's f32 tensors, in the order that the `step` kernel binds them.
const SLOTS: [&str; 3] = ["master", "first", "second"];

impl Optimizer {
    /// A copy of all that a run needs to go on, the parameters included, by name. Save it with
    /// [`save`](crate::save), and resume with [`load_state`](Self::load_state).
    pub fn state(&self) -> Result<Vec<(String, Tensor)>> {
        let mut state = self.live_state()?;
        for (_, tensor) in &mut state {
            *tensor = tensor.copied("state", tensor.dtype())?;
        }
        Ok(state)
    }

    /// As `state`, without the copy: the next step changes these tensors.
    pub(crate) fn live_state(&self) -> Result<Vec<(String, Tensor)>> {
        self.parameters.iter().try_for_each(Parameter::follow_weight)?;
        let mut header = vec![STATE_VERSION, self.steps];
        if let Some(bits) = self.set_rate.map(f64::to_bits) {
            header.extend([bits as u32, (bits >> 32) as u32]);
        }
        let header = self.clock.home().indices(&header, &[header.len()])?;
        let tensors = self.tensors().map(|(name, tensor)| (name, tensor.detach()));
        Ok(std::iter::once(("optimizer".to_owned(), header)).chain(tensors).collect())
    }

    /// Restores the parameters and the optimiser from the [`state`](Self::state) of one that was made alike.
    /// A state that does not fit is an error, and changes nothing.
    pub async fn load_state(&mut self, state: &[(String, Tensor)]) -> Result<()> {
        const OP: &str = "load_state";
        let find = |name: &str| {
            let found = state.iter().rfind(|saved| saved.0 == name).map(|saved| &saved.1);
            found.ok_or_else(|| Error::argument(OP, format!("a tensor {name:?}"), "none"))
        };
        let (steps, set_rate) = match find("optimizer")?.to_bits::<u32>().await?[..] {
            // Version 1 does not say whether a rate was set, so the present one stays.
            [1, steps] => (steps, self.set_rate),
            [STATE_VERSION, steps] => (steps, None),
            [STATE_VERSION, steps, low, high] => {
                (steps, Some(f64::from_bits(u64::from(high) << 32 | u64::from(low))))
            }
            ref other => {
                return Err(Error::argument(
                    OP,
                    format!("version 1 to {STATE_VERSION}"),
                    format!("{other:?}"),
                ));
            }
        };
        if let Some(rate) = set_rate {
            amount("learning rate", rate)?;
        }
        let mut pairs = Vec::new();
        for (name, tensor) in self.tensors() {
            let source = find(&name)?;
            if source.shape() != tensor.shape()
                || !source.dtype().is_float()
                || !source.home().is(tensor.home())
            {
                return Err(Error::shape(
                    OP,
                    format!("{name:?} as {tensor:?} on this device"),
                    format!("{source:?}"),
                ));
            }
            // Through a copy, in case the source is the tensor itself.
            pairs.push((tensor, source.copied(OP, tensor.dtype())?));
        }
        if state.len() != pairs.len() + 1 {
            return Err(Error::argument(OP, format!("{} tensors", pairs.len() + 1), state.len()));
        }
        for (tensor, source) in pairs {
            tensor.assign(OP, &source)?;
            tensor.mark_changed();
        }
        for parameter in &mut self.parameters {
            parameter.changed_at = parameter.weight.changed_at();
        }
        self.steps = steps;
        self.set_rate = set_rate;
        self.watch = Watch::default();
        Ok(())
    }

    fn tensors(&self) -> impl Iterator<Item = (String, &Tensor)> {
        let parameters = self.parameters.iter().enumerate().flat_map(|(i, parameter)| {
            let kept = SLOTS
                .into_iter()
                .zip(&parameter.state)
                .filter_map(|(name, slot)| Some((name, slot.as_ref()?)));
            [("weight", &parameter.weight)]
                .into_iter()
                .chain(kept)
                .map(move |(name, tensor)| (format!("{i}.{name}"), tensor))
        });
        std::iter::once(("clock".to_owned(), &self.clock)).chain(parameters)
    }
}
