//! The adapter that a run starts from.

use std::collections::{BTreeMap, BTreeSet};

use super::{FinetuneOptions, OP};
use crate::base::threefry::unit_interval;
use crate::base::{Error, Result};
use crate::layers::Factors;
use crate::models::{Adapter, Model, Module};

impl FinetuneOptions {
    /// The adapter that the model has, or else a new one that changes nothing yet.
    pub(super) fn first_adapter(&self, model: &Model) -> Result<Adapter> {
        let modules = &model.modules();
        let names = |module: &Module, target: &String| target == "all-linear" || module.is(target);
        if let Some(unknown) = self.targets.iter().find(|target| !modules.iter().any(|m| names(m, target))) {
            let mut seen = BTreeSet::new();
            let kinds: Vec<_> = modules.iter().map(Module::kind).filter(|&kind| seen.insert(kind)).collect();
            return Err(Error::argument(
                OP,
                format!("targets among {}", kinds.join(", ")),
                format!("{unknown:?}"),
            ));
        }
        let targeted = |module: &Module| self.targets.iter().any(|target| names(module, target));
        if let Some(adapter @ &Adapter { rank, alpha, .. }) = model.adapter() {
            let differs = |module| targeted(module) != adapter.factors.contains_key(&module.name);
            if self.rank.is_some_and(|other| other != rank)
                || self.alpha.is_some_and(|other| other != alpha)
                || (!self.targets.is_empty() && modules.iter().any(differs))
            {
                let expected =
                    format!("the rank ({rank}), alpha ({alpha}) and targets of the model's adapter");
                return Err(Error::argument(OP, expected, "others; leave them out"));
            }
            if adapter.factors.is_empty() {
                return Err(Error::argument(
                    OP,
                    "an adapter for the model's layers",
                    "one with nothing there to train",
                ));
            }
            return Ok(adapter.clone());
        }

        let rank = self.rank.unwrap_or(8);
        let mut factors = BTreeMap::new();
        let chosen = (0..).zip(modules).filter(|(_, m)| self.targets.is_empty() || targeted(m));
        // In f32: the weights, their last good copy, their gradients and two moments.
        let bytes = chosen.clone().map(|(_, m)| 5 * 4 * rank as u64 * (m.rows + m.width) as u64).sum();
        model.device().check_room(bytes, &format!("training an adapter of rank {rank}"))?;
        for (number, module) in chosen {
            // As in PEFT: A is uniform within ±1 / √in, and B is zero.
            let bound = (module.width as f32).sqrt().recip();
            let value = |i| (2.0 * unit_interval(self.random(u32::MAX - number, i)) - 1.0) * bound;
            let a = (0..rank * module.width).map(value).collect();
            factors.insert(module.name.clone(), Factors { a, b: vec![0.0; module.rows * rank] });
        }
        Ok(Adapter {
            rank,
            alpha: self.alpha.unwrap_or(2.0 * rank as f64),
            rslora: false,
            factors,
            frozen: Default::default(),
        })
    }
}
