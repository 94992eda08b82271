//! A model's folder that JavaScript fetches and caches for us.

use wasm_bindgen::prelude::*;

use crate::base::{BoxFuture, Error, Result};
use crate::formats::File;
use crate::sources::Source;
use crate::wasm::reader::{Bytes, Reader};
use crate::wasm::thrown;

#[wasm_bindgen]
extern "C" {
    /// `Source` in `web/package/src/models/source.ts`.
    pub type Folder;

    #[wasm_bindgen(method, catch, js_name = describe)]
    fn name_of(this: &Folder, file: &str) -> Result<String, JsValue>;

    #[wasm_bindgen(method, catch, js_name = open)]
    async fn bytes_of(this: &Folder, file: &str, if_known: bool) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = contains)]
    async fn has(this: &Folder, file: &str) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, js_name = whyMissing)]
    fn why_missing(this: &Folder, file: &str) -> Option<String>;
}

impl Folder {
    async fn file(&self, file: &str, if_known: bool) -> Result<Option<Box<dyn File>>> {
        let bytes = self.bytes_of(file, if_known).await.map_err(thrown)?;
        Ok(bytes.is_object().then(|| Box::new(Reader::from(bytes.unchecked_into::<Bytes>())) as _))
    }
}

impl Source for Folder {
    fn describe(&self, file: &str) -> String {
        self.name_of(file).unwrap_or_else(|_| file.into())
    }

    fn open<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(self.file(file, false))
    }

    fn open_if_known<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<Option<Box<dyn File>>>> {
        Box::pin(self.file(file, true))
    }

    fn contains<'a>(&'a self, file: &'a str) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move { Ok(self.has(file).await.map_err(thrown)?.is_truthy()) })
    }

    fn missing(&self, file: &str) -> Error {
        Error::not_found(self.describe(file), self.why_missing(file).as_deref().unwrap_or("no such file"))
    }
}
