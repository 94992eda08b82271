//! The safetensors header: a little-endian `u64` length, then JSON that places each tensor in the data.
//!
//! The `safetensors` crate wants the whole file in memory and counts in `usize`, which stops at 4 GiB on
//! the web, so only its list of types is used here.

use std::cmp::Ordering;

use safetensors::Dtype;
use serde::Deserialize;
use serde::de::{Deserializer, Error as _, MapAccess, Visitor};

use super::{File, Metadata, cut_off, placeholder, read_start};
use crate::base::{Error, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const METADATA_KEY: &str = "__metadata__";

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

/// The name, type and shape of a tensor that is about to be written.
pub(crate) type Declared<'a> = (&'a str, Dtype, &'a [usize]);

/// Lists a file's tensors in the order of their data, having checked that they tile it exactly.
pub(crate) async fn read_header(file: &dyn File) -> Result<Vec<Entry>> {
    let (entries, _) = read(file).await?;
    Ok(data_order(&entries).into_iter().map(|i| entries[i].clone()).collect())
}

fn data_order(entries: &[Entry]) -> Vec<usize> {
    order_by(entries.len(), &|i| (entries[i].offset, entries[i].bytes))
}

/// The numbers below `count`, sorted stably. The key is dynamic, so that the npm package holds this sort once.
fn order_by(count: usize, key: &dyn Fn(usize) -> (u64, u64)) -> Vec<usize> {
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_unstable_by_key(|&i| (key(i), i));
    order
}

/// A file's tensors in the order of its header, and its metadata.
pub(super) async fn read(file: &dyn File) -> Result<(Vec<Entry>, Metadata)> {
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
    let Header { tensors, metadata } = serde_json::from_slice(&json).map_err(|cause| {
        // serde quotes an unknown type as it stands in the file.
        let cause: String = cause.to_string().replace(char::is_control, "\u{FFFD}");
        damaged(format!("invalid safetensors header: {cause}"))
    })?;
    Ok((place(tensors, 8 + length, file.size()).map_err(damaged)?, metadata))
}

/// The start of a file that holds `tensors`, and the offset of each. The header keeps their order, but the
/// widest types come first in the data, which aligns every tensor for readers that map the file.
pub(super) fn lay_out(tensors: &[Declared], metadata: &Metadata) -> Result<(Vec<u8>, Vec<u64>), String> {
    check_names(tensors.iter().map(|tensor| tensor.0))?;
    let order = order_by(tensors.len(), &|i| (u64::MAX - tensors[i].1.bitsize() as u64, 0));
    let encoded = encode(tensors, order, metadata).ok_or("the tensors are too large for a file")?;
    if encoded.0.len() as u64 > 8 + MAX_HEADER_BYTES {
        return Err(format!(
            "the names and metadata are past the format's limit of {MAX_HEADER_BYTES} bytes"
        ));
    }
    Ok(encoded)
}

fn encode(
    tensors: &[Declared],
    data_order: impl IntoIterator<Item = usize>,
    metadata: &Metadata,
) -> Option<(Vec<u8>, Vec<u64>)> {
    let mut spans = vec![(0, 0); tensors.len()];
    let mut end = 0_u64;
    for i in data_order {
        let (begin, (_, dtype, shape)) = (end, tensors[i]);
        end = begin.checked_add(byte_count(dtype, shape)?)?;
        spans[i] = (begin, end);
    }
    let mut fields = Vec::new();
    if !metadata.is_empty() {
        fields.push(format!(r#""{METADATA_KEY}":{}"#, serde_json::to_string(metadata).ok()?));
    }
    for ((name, dtype, shape), (begin, end)) in tensors.iter().zip(&spans) {
        let name = serde_json::json!(name);
        let shape = serde_json::json!(shape);
        fields
            .push(format!(r#"{name}:{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{begin},{end}]}}"#));
    }
    let mut json = format!("{{{}}}", fields.join(",")).into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    let header = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
    let offsets = spans.iter().map(|span| span.0.checked_add(header.len() as u64)).collect::<Option<_>>()?;
    Some((header, offsets))
}

#[derive(Deserialize)]
struct Info {
    dtype: Dtype,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

#[derive(Default)]
struct Header {
    /// A list and not a map, which would hide a name that occurs twice.
    tensors: Vec<(String, Info)>,
    metadata: Metadata,
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Header::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a map of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA_KEY {
                let metadata: Option<_> =
                    map.next_value().map_err(|e| A::Error::custom(format!("metadata: {e}")))?;
                self.metadata = metadata.unwrap_or_default();
            } else {
                let info = map.next_value().map_err(|e| A::Error::custom(format!("tensor {name:?}: {e}")))?;
                self.tensors.push((name, info));
            }
        }
        Ok(self)
    }
}

fn check_names<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    // A type of map that is compiled anyway.
    let mut seen = Metadata::new();
    match names.find(|&name| name == METADATA_KEY || seen.insert(name.into(), String::new()).is_some()) {
        None => Ok(()),
        Some(METADATA_KEY) => Err(format!("the format reserves the name {METADATA_KEY:?}")),
        Some(name) => Err(format!("tensor {name:?} occurs twice")),
    }
}

/// Turns offsets in the data, which begins at `data_start`, into offsets in a file of `size` bytes.
fn place(tensors: Vec<(String, Info)>, data_start: u64, size: u64) -> Result<Vec<Entry>, String> {
    check_names(tensors.iter().map(|(name, _)| name.as_str()))?;
    let entry = |(name, Info { dtype, shape, data_offsets: (begin, end) }): (String, Info)| {
        let Some(bytes) = byte_count(dtype, &shape) else {
            return Err(format!("tensor {name:?} has the impossible shape {shape:?} for {dtype}"));
        };
        if end.checked_sub(begin) != Some(bytes) || end.checked_add(data_start).is_none() {
            return Err(format!(
                "tensor {name:?} is {dtype} {shape:?}, which takes {bytes} bytes, but lies at {begin}..{end}"
            ));
        }
        Ok(Entry { name, dtype, shape, offset: data_start + begin, bytes })
    };
    let entries: Vec<_> = tensors.into_iter().map(entry).collect::<Result<_, _>>()?;
    let (mut offset, mut last) = (data_start, "");
    for i in data_order(&entries) {
        let Entry { name, offset: begin, bytes, .. } = &entries[i];
        match begin.cmp(&offset) {
            Ordering::Equal => (offset, last) = (begin + bytes, name),
            Ordering::Less => return Err(format!("tensors {last:?} and {name:?} overlap")),
            Ordering::Greater => return Err(format!("there is a gap before tensor {name:?}")),
        }
    }
    match size.checked_sub(offset) {
        Some(0) => Ok(entries),
        Some(extra) => Err(format!("there are trailing bytes after the last tensor ({extra})")),
        None => Err(cut_off(size, offset)),
    }
}

/// `None` on overflow, or if a type narrower than a byte does not fill its last one.
pub(super) fn byte_count(dtype: Dtype, shape: &[usize]) -> Option<u64> {
    let bits = shape.iter().try_fold(dtype.bitsize() as u64, |bits, &n| bits.checked_mul(n as u64))?;
    bits.is_multiple_of(8).then_some(bits / 8)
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
        let declared = TENSORS.map(|(name, dtype, shape, _)| (name, dtype, shape));
        let (mut bytes, offsets) = lay_out(&declared, &Metadata::new()).unwrap();
        assert_eq!(bytes.len() % 8, 0);
        bytes.resize(bytes.len() + TENSORS.iter().map(|tensor| tensor.3.len()).sum::<usize>(), 0);
        for (tensor, offset) in TENSORS.iter().zip(offsets) {
            bytes[offset as usize..][..tensor.3.len()].copy_from_slice(tensor.3);
        }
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
            (forged(&[("a", r"F32\n\u001b", "[1]", [0, 4])], 4), "`F32\u{FFFD}\u{FFFD}`"),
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
