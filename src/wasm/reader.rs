//! A file that JavaScript reads for us: a blob, a URL or a path.

use wasm_bindgen::prelude::*;
use web_sys::js_sys::Uint8Array;

use super::thrown;
use crate::base::{BoxFuture, Error, Result};
use crate::formats::File;

#[wasm_bindgen]
extern "C" {
    /// `Bytes` in `web/package/src/io/bytes.ts`. Its numbers are exact up to 2^53.
    pub type Bytes;

    #[wasm_bindgen(method, getter)]
    fn name(this: &Bytes) -> String;

    #[wasm_bindgen(method, getter)]
    fn size(this: &Bytes) -> f64;

    #[wasm_bindgen(method, catch)]
    async fn read(this: &Bytes, offset: f64, length: usize) -> Result<JsValue, JsValue>;
}

pub(super) struct Reader {
    name: String,
    bytes: Bytes,
}

impl From<Bytes> for Reader {
    fn from(bytes: Bytes) -> Self {
        Self { name: bytes.name(), bytes }
    }
}

impl File for Reader {
    fn name(&self) -> &str {
        &self.name
    }

    fn size(&self) -> u64 {
        self.bytes.size() as u64
    }

    fn read_at<'a>(&'a self, offset: u64, into: &'a mut [u8]) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if into.is_empty() {
                return Ok(());
            }
            let read = self.bytes.read(offset as f64, into.len()).await.map_err(thrown)?;
            let read: Uint8Array = read.unchecked_into();
            if read.length() as usize != into.len() {
                return Err(Error::format(
                    &self.name,
                    "the file ends before its stated size; has it changed?",
                ));
            }
            read.copy_to(into);
            Ok(())
        })
    }
}
