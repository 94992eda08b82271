//! Hands the browser's own objects to a page.

use std::sync::Arc;

use wasm_bindgen::JsValue;

use super::Gpu;
use crate::backend::Executor;
use crate::base::Result;
use crate::kernels::BufferId;

impl Gpu {
    /// The `GPUDevice`. From now on an error on it may be the page's own, and so harms nothing here. If the browser
    /// refuses work of ours, the mark that ends each submission still tells.
    pub fn share_device(&self) -> JsValue {
        self.device.on_uncaptured_error(Arc::new(|_| ()));
        self.device.as_webgpu().map(JsValue::from).unwrap_or_default()
    }

    /// A `GPUBuffer`, with all work submitted, so that whatever the page submits next comes after it.
    pub fn share_buffer(&mut self, id: BufferId) -> Result<JsValue> {
        self.faults.check()?;
        self.flush()?;
        Ok(self.buffers[id.0].inner.as_webgpu().map(JsValue::from).unwrap_or_default())
    }

    /// Makes every later call fail, since a tensor does not hold what it should.
    pub fn fail(&self, reason: &str) {
        self.faults.lose(reason);
    }
}
