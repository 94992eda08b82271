//! A network's tensors, by name.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::base::{Error, Result, lock};
use crate::device::Device;
use crate::tensor::{Tensor, no_grad};

/// The named tensors of a network, its random numbers, and whether it is training. Clones share them, and so do the
/// handles that [`at`](Self::at) gives.
#[derive(Clone, Debug)]
pub struct Parameters {
    device: Device,
    /// Empty, or with a dot at its end.
    prefix: String,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Debug)]
struct Shared {
    tensors: Vec<(String, Tensor)>,
    seed: u64,
    is_training: bool,
}

impl Parameters {
    /// An empty set, in training. `seed` decides the first weights, and what dropout drops.
    pub fn new(device: &Device, seed: u64) -> Self {
        // Seeds are used in turn, so those of two sets start far apart.
        let shared = Shared { tensors: Vec::new(), seed: seed.rotate_left(32), is_training: true };
        Self { device: device.clone(), prefix: String::new(), shared: Arc::new(shared.into()) }
    }

    /// The part whose names start with `name` and a dot.
    #[must_use]
    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..self.clone() }
    }

    /// The device, whose type new weights have.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Registers a tensor, and gives it back. One from [`Tensor::with_grad`] is trained, and any other only saved and
    /// loaded. Registering one under a second name ties the two.
    pub fn add(&self, name: &str, tensor: Tensor) -> Result<Tensor> {
        let name = format!("{}{name}", self.prefix);
        let tensors = &mut lock(&self.shared).tensors;
        if tensors.iter().any(|known| known.0 == name) {
            return Err(Error::argument("parameters", "a new name (see `at`)", format!("{name:?} again")));
        }
        tensors.push((name, tensor.clone()));
        Ok(tensor)
    }

    /// The tensors that are trained, each once, by their first names.
    pub fn named(&self) -> Vec<(String, Tensor)> {
        let mut named: Vec<(String, Tensor)> = Vec::new();
        for (name, tensor) in self.tensors() {
            if tensor.is_leaf() && !named.iter().any(|known| known.1.is_same_node(&tensor)) {
                named.push((name, tensor));
            }
        }
        named
    }

    /// The same without their names, for an optimiser.
    pub fn all(&self) -> Vec<Tensor> {
        self.named().into_iter().map(|(_, tensor)| tensor).collect()
    }

    /// Every tensor under each of its names, for [`save`](crate::save). As in PyTorch they are views, which training
    /// goes on changing.
    pub fn state_dict(&self) -> Vec<(String, Tensor)> {
        self.tensors().into_iter().map(|(name, tensor)| (name, tensor.detach())).collect()
    }

    /// Copies a state dict's values in, rounding them to the tensors' types. Of tied names, one is enough. A name that
    /// is missing or unknown, or another shape, is an error, and then nothing changes.
    pub fn load_state_dict(&self, state: &[(String, Tensor)]) -> Result<()> {
        const OP: &str = "load_state_dict";
        let own = self.tensors();
        let mut given: BTreeMap<_, _> = state.iter().map(|(name, tensor)| (name, tensor)).collect();
        let mut pairs = Vec::new();
        for (name, tensor) in &own {
            let Some(source) = given.remove(name) else { continue };
            if source.shape() != tensor.shape() {
                return Err(source.wrong_shape(OP, format!("{:?} for {name:?}", tensor.shape())));
            }
            if !source.home().is(&self.device) {
                return Err(Error::argument(OP, format!("{name:?} on this device"), "it on another"));
            }
            pairs.push((tensor, source));
        }
        let is_loaded = |tensor: &Tensor| pairs.iter().any(|pair| pair.0.shares_buffer(tensor));
        if let Some((name, _)) = own.iter().find(|(_, tensor)| !is_loaded(tensor)) {
            return Err(Error::argument(OP, format!("a tensor {name:?}"), "none"));
        }
        if let Some(name) = given.keys().next() {
            return Err(Error::argument(OP, "only the network's names", format!("{name:?}")));
        }
        no_grad(|| pairs.into_iter().try_for_each(|(tensor, source)| tensor.copy_from(source)))
    }

    /// Whether dropout drops, and batch norms use and record each batch's statistics.
    pub fn is_training(&self) -> bool {
        lock(&self.shared).is_training
    }

    /// Switches the whole network between training and evaluation.
    pub fn set_training(&self, is_training: bool) {
        lock(&self.shared).is_training = is_training;
    }

    pub(super) fn next_seed(&self) -> u64 {
        let shared = &mut *lock(&self.shared);
        shared.seed = shared.seed.wrapping_add(1);
        shared.seed
    }

    /// Registers a copy of `values` to be trained.
    pub(super) fn learn(&self, name: &str, values: Result<Tensor>) -> Result<Tensor> {
        self.add(name, values?.with_grad()?)
    }

    /// Those of this part, by their names within it.
    fn tensors(&self) -> Vec<(String, Tensor)> {
        let within = |(name, tensor): &(String, Tensor)| {
            Some((name.strip_prefix(&self.prefix)?.to_owned(), tensor.clone()))
        };
        lock(&self.shared).tensors.iter().filter_map(within).collect()
    }
}
