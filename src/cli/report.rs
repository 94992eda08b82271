//! Prints results with the device that computed them.

use crate::{Device, DeviceInfo, Model};
use serde::Serialize;

use crate::cli::{Outcome, terminal};

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / 1e6)
}

pub fn print_device(device: &Device) -> Outcome {
    let info = device.info();
    terminal::print(&format!("{} on {}\n\n", info.adapter, info.backend))
}

/// Prints `report`, an object, with the device that it was computed on.
pub fn print_report(device: &Device, report: impl Serialize) -> Outcome {
    let mut object = serde_json::json!(report);
    object["device"] = serde_json::json!(device.info());
    terminal::print_json(&object)
}

/// Prints `report` with the model's device and memory.
pub fn print_model_report(model: &Model, report: impl Serialize) -> Outcome {
    /// A report may have millions of numbers, so it is not copied into a tree.
    #[derive(Serialize)]
    struct Whole<T> {
        #[serde(flatten)]
        report: T,
        weight_bytes: u64,
        peak_device_bytes: u64,
        device: DeviceInfo,
    }
    let device = model.device();
    let (weight_bytes, peak_device_bytes) = (model.weight_bytes(), device.peak_bytes());
    terminal::print_json(&Whole { report, weight_bytes, peak_device_bytes, device: device.info() })
}
