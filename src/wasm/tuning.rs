//! The tuner's store, which the package keeps in the browser's cache.

use wasm_bindgen::prelude::*;

use crate::base::BoxFuture;
use crate::device::Store;

// None of these throws.
#[wasm_bindgen(raw_module = "../runtime/tuning.js")]
extern "C" {
    fn browser() -> String;

    #[wasm_bindgen(js_name = loadTuning)]
    async fn load_tuning(name: &str) -> JsValue;

    #[wasm_bindgen(js_name = saveTuning)]
    fn save_tuning(name: &str, text: &str);
}

pub(super) struct BrowserStore;

impl Store for BrowserStore {
    fn host(&self) -> String {
        browser()
    }

    fn load<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Option<String>> {
        Box::pin(async { load_tuning(name).await.as_string() })
    }

    fn save(&self, name: &str, text: &str) {
        save_tuning(name, text);
    }
}
