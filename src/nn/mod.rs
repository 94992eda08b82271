//! Layers with PyTorch's names, shapes and first weights.
//!
//! Each layer registers its tensors in a [`Parameters`], under the name that PyTorch's `state_dict` would have.
//!
//! ```
//! # pollster::block_on(async {
//! use brainfloat::{Device, Optimizer, nn};
//!
//! let device = Device::new(&Default::default()).await?;
//! let parameters = nn::Parameters::new(&device, 0);
//! let layer = nn::Linear::new(&parameters.at("fc"), 4, 2)?;
//! let mut optimizer = Optimizer::adamw(&parameters.all().iter().collect::<Vec<_>>(), &Default::default())?;
//! optimizer.step(&layer.forward(&device.ones(&[1, 4])?)?.sum(None)?.backward()?)?;
//! assert_eq!(parameters.state_dict()[0].0, "fc.weight");
//! # Ok::<_, brainfloat::Error>(()) }).unwrap();
//! ```

mod layers;
mod norms;
mod parameters;

pub use layers::{Conv1d, Conv2d, Dropout, Embedding, Linear};
pub use norms::{BatchNorm, GroupNorm, LayerNorm, RmsNorm};
pub use parameters::Parameters;
