//! The safetensors header: a little-endian `u64` length, then JSON that places each tensor in the data.
//!
//! The `safetensors` crate wants the whole file in memory and counts in `usize`, which stops at 4 GiB on
//! the web, so only its list of types is used here.

use std::collections::HashSet;

use safetensors::Dtype;
use serde::de::{Deserializer, Error as _, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};

use super::{File, placeholder, read_start};
use crate::{Error, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Where one tensor lies in a file.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// From the start of the file. The format promises no alignment.
    pub offset: u64,
    pub bytes: u64,
}

/// Lists a file's tensors in the order of their data, having checked that they tile it exactly.
pub(crate) async fn read_header(file: &dyn File) -> Result<Vec<Entry>> {
    let damaged = |cause: String| Error::format(file.name(), cause);
    let start = read_start(file).await?;
    if let Some(cause) = placeholder(&start) {
        return Err(damaged(cause.into()));
    }
    let Some(length) = start.first_chunk().copied().map(u64::from_le_bytes) else {
        return Err(damaged(cut_off(file.size(), 8)));
    };
    if length > MAX_HEADER_BYTES {
        return Err(damaged("this is not a safetensors file".into()));
    }
    if 8 + length > file.size() {
        return Err(damaged(cut_off(file.size(), 8 + length)));
    }
    let mut json = vec![0; length as usize];
    file.read_at(8, &mut json).await?;
    let Header(tensors) = serde_json::from_slice(&json)
        .map_err(|error| damaged(format!("invalid safetensors header: {error}")))?;
    place(tensors, 8 + length, file.size()).map_err(damaged)
}

/// The start of a file that holds `tensors`. Their data follows it in the same order, with no padding.
pub(crate) fn header(tensors: &[(&str, Dtype, &[usize])]) -> Vec<u8> {
    let mut map = serde_json::Map::new();
    // transformers wants to be told which framework's layout the weights have.
    map.insert("__metadata__".into(), serde_json::json!({ "format": "pt" }));
    let mut end = 0;
    for &(name, dtype, shape) in tensors {
        let begin = end;
        end += byte_count(dtype, shape).expect("a tensor that exists has a size");
        let info = Info { dtype, shape: shape.to_vec(), data_offsets: (begin, end) };
        map.insert(name.into(), serde_json::json!(info));
    }
    let mut json = serde_json::Value::Object(map).to_string().into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    [&(json.len() as u64).to_le_bytes()[..], &json].concat()
}

#[derive(Deserialize, Serialize)]
struct Info {
    dtype: Dtype,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

/// A list and not a map, which would hide a name that occurs twice.
struct Header(Vec<(String, Info)>);

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Header(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == "__metadata__" {
                map.next_value::<IgnoredAny>()?;
            } else {
                let info = map.next_value().map_err(|e| A::Error::custom(format!("tensor {name:?}: {e}")))?;
                self.0.push((name, info));
            }
        }
        Ok(self)
    }
}

/// Turns offsets in the data, which begins at `data_start`, into offsets in a file of `size` bytes.
fn place(mut tensors: Vec<(String, Info)>, data_start: u64, size: u64) -> Result<Vec<Entry>, String> {
    let mut names = HashSet::new();
    if let Some((name, _)) = tensors.iter().find(|(name, _)| !names.insert(name)) {
        return Err(format!("tensor {name:?} occurs twice"));
    }
    tensors.sort_by_key(|(_, info)| info.data_offsets);
    let mut entries: Vec<Entry> = Vec::with_capacity(tensors.len());
    let mut offset = data_start;
    for (name, Info { dtype, shape, data_offsets: (begin, end) }) in tensors {
        let too_large = || format!("tensor {name:?} has the impossible shape {shape:?} for {dtype}");
        let bytes = byte_count(dtype, &shape).ok_or_else(too_large)?;
        if end.checked_sub(begin) != Some(bytes) {
            return Err(format!(
                "tensor {name:?} is {dtype} {shape:?}, which takes {bytes} bytes, but lies at {begin}..{end}"
            ));
        }
        match (begin.cmp(&(offset - data_start)), entries.last()) {
            (std::cmp::Ordering::Equal, _) => {}
            (std::cmp::Ordering::Less, Some(last)) => {
                return Err(format!("tensors {:?} and {name:?} overlap", last.name));
            }
            _ => return Err(format!("there is a gap before tensor {name:?}")),
        }
        let next = offset.checked_add(bytes).ok_or_else(too_large)?;
        entries.push(Entry { name, dtype, shape, offset, bytes });
        offset = next;
    }
    match size.checked_sub(offset) {
        Some(0) => Ok(entries),
        Some(extra) => Err(format!("there are trailing bytes after the last tensor ({extra})")),
        None => Err(cut_off(size, offset)),
    }
}

/// `None` on overflow, or if a type narrower than a byte does not fill its last one.
fn byte_count(dtype: Dtype, shape: &[usize]) -> Option<u64> {
    let bits = shape.iter().try_fold(dtype.bitsize() as u64, |bits, &n| bits.checked_mul(n as u64))?;
    bits.is_multiple_of(8).then_some(bits / 8)
}

fn cut_off(size: u64, needed: u64) -> String {
    format!("the file is cut off: it has {size} bytes and needs at least {needed}; download it again")
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use pollster::block_on;
    use proptest::prelude::*;
    use safetensors::SafeTensors;
    use safetensors::tensor::TensorView;

    use super::*;
    use crate::formats::testing::{LFS_POINTER, Sparse, file};

    const TENSORS: [(&str, Dtype, &[usize], &[u8]); 4] = [
        ("odd", Dtype::U8, &[3], &[1, 2, 3]),
        ("matrix \"é\"", Dtype::BF16, &[1, 2], &[4, 5, 6, 7]),
        ("empty", Dtype::F32, &[0, 5], &[]),
        ("scalar", Dtype::F32, &[], &[8, 9, 10, 11]),
    ];

    fn reference_file() -> Vec<u8> {
        let views = TENSORS
            .map(|(name, dtype, shape, data)| (name, TensorView::new(dtype, shape.to_vec(), data).unwrap()));
        safetensors::serialize(views, Some([("a".into(), "b".into())].into())).unwrap()
    }

    /// A file of `(name, dtype, shape, offsets)` with `data` bytes after the header.
    fn forged(tensors: &[(&str, &str, &str, [u64; 2])], data: u64) -> Sparse {
        let fields = tensors.iter().map(|(name, dtype, shape, offsets)| {
            format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape},"data_offsets":{offsets:?}}}"#)
        });
        let json = format!("{{{}}}", fields.collect::<Vec<_>>().join(","));
        let start = [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat();
        Sparse { size: start.len() as u64 + data, start }
    }

    #[test]
    fn reads_what_the_reference_writes() {
        let bytes = reference_file();
        let entries = block_on(read_header(&file(&bytes))).unwrap();
        assert_eq!(entries.len(), TENSORS.len());
        for (name, dtype, shape, data) in TENSORS {
            let entry = entries.iter().find(|entry| entry.name == name).unwrap();
            assert_eq!((entry.dtype, &entry.shape[..]), (dtype, shape));
            assert_eq!(&bytes[entry.offset as usize..][..entry.bytes as usize], data);
        }
    }

    #[test]
    fn writes_what_the_reference_reads() {
        let mut bytes = header(&TENSORS.map(|(name, dtype, shape, _)| (name, dtype, shape)));
        assert_eq!(bytes.len() % 8, 0);
        bytes.extend(TENSORS.iter().flat_map(|tensor| tensor.3));
        let read = SafeTensors::deserialize(&bytes).unwrap();
        for (name, dtype, shape, data) in TENSORS {
            let tensor = read.tensor(name).unwrap();
            assert_eq!((tensor.dtype(), tensor.shape(), tensor.data()), (dtype, shape, data));
        }
    }

    #[test]
    fn offsets_pass_four_gibibytes() {
        let big = 1 << 33;
        let tensors = [("b", "U8", "[1]", [big, big + 1]), ("a", "BF16", "[65536,65536]", [0, big])];
        let file = forged(&tensors, big + 1);
        assert_eq!(block_on(read_header(&file)).unwrap()[1].offset, file.size - 1);
    }

    #[test]
    fn errors_name_the_file_and_the_cause() {
        let a = ("a", "U8", "[4]", [0, 4]);
        for (file, cause) in [
            (file(LFS_POINTER), "Git LFS pointer"),
            (file("<html><body>Sign in</body></html>"), "HTML page"),
            (file(b"PK\x03\x04\0\0\x08\x08 a zip archive"), "not a safetensors file"),
            (file(b"\x02\0\0\0\0\0\0\0[]"), "invalid safetensors header"),
            (forged(&[a], 5), "trailing bytes"),
            (forged(&[a, ("b", "U8", "[4]", [5, 9])], 9), "gap before tensor \"b\""),
            (forged(&[a, ("b", "U8", "[4]", [3, 7])], 7), "\"a\" and \"b\" overlap"),
            (forged(&[a, ("a", "U8", "[4]", [4, 8])], 8), "\"a\" occurs twice"),
            (forged(&[("a", "BF16", "[4]", [0, 4])], 4), "takes 8 bytes"),
            (forged(&[("a", "U8", "[4]", [4, 0])], 4), "lies at 4..0"),
            (forged(&[("a", "F32", "[4294967296,4294967296]", [0, 0])], 0), "impossible shape"),
            (forged(&[("a", "Q4_K", "[4]", [0, 4])], 4), "tensor \"a\": unknown variant `Q4_K`"),
        ] {
            let error = block_on(read_header(&file)).unwrap_err().to_string();
            assert!(error.starts_with("test-file: ") && error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_file_cut_anywhere_says_so() {
        let bytes = reference_file();
        for length in 0..bytes.len() {
            let error = block_on(read_header(&file(&bytes[..length]))).unwrap_err().to_string();
            assert!(error.contains("cut off"), "{error}");
        }
    }

    proptest! {
        #[test]
        fn a_damaged_file_never_yields_a_tensor_outside_it(at: prop::sample::Index, byte: u8) {
            let mut bytes = reference_file();
            *at.get_mut(&mut bytes) = byte;
            for entry in block_on(read_header(&file(&bytes))).unwrap_or_default() {
                prop_assert!(entry.offset + entry.bytes <= bytes.len() as u64);
            }
        }
    }
}
