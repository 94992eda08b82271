//! The header of NumPy's `.npy`: a magic string, a version, a length, then a Python dictionary.

use safetensors::Dtype;

use super::safetensors::{Entry, byte_count};
use super::values::type_name;
use super::{File, cut_off, read_start};
use crate::base::{Error, Result};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit. It keeps every header that we write within version 1.
const MAX_RANK: usize = 64;
/// NumPy itself refuses more than 10,000.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// NumPy's type codes. It has no bf16, so ml_dtypes saves that as two untyped bytes.
const TYPES: [(&str, Dtype); 14] = [
    ("V2", Dtype::BF16),
    ("f2", Dtype::F16),
    ("f4", Dtype::F32),
    ("f8", Dtype::F64),
    ("c8", Dtype::C64),
    ("b1", Dtype::BOOL),
    ("u1", Dtype::U8),
    ("u2", Dtype::U16),
    ("u4", Dtype::U32),
    ("u8", Dtype::U64),
    ("i1", Dtype::I8),
    ("i2", Dtype::I16),
    ("i4", Dtype::I32),
    ("i8", Dtype::I64),
];

/// How data departs from little-endian values in row-major order.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Order {
    pub big_endian: bool,
    pub fortran: bool,
}

/// Finds the one array of a file that starts with [`MAGIC`]. It is named after the file.
pub(super) async fn read(file: &dyn File) -> Result<(Entry, Order)> {
    let damaged = |cause: String| Error::format(file.name(), cause);
    let unsupported = |cause: String| Error::unsupported(file.name(), cause);
    let (start, length) = match read_start(file).await?[MAGIC.len()..] {
        [1, 0, a, b, ..] => (10, u64::from(u16::from_le_bytes([a, b]))),
        [2 | 3, 0, a, b, c, d, ..] => (12, u64::from(u32::from_le_bytes([a, b, c, d]))),
        [major, minor, _, _, _, _, ..] => {
            return Err(unsupported(format!("expected npy version 1.0, 2.0 or 3.0, got {major}.{minor}")));
        }
        _ => return Err(damaged(cut_off(file.size(), 12))),
    };
    let offset = start + length;
    if length > MAX_HEADER_BYTES {
        return Err(damaged(format!("invalid npy header: it claims a length of {length} bytes")));
    } else if offset > file.size() {
        return Err(damaged(cut_off(file.size(), offset)));
    }
    let mut text = vec![0; length as usize];
    file.read_at(start, &mut text).await?;
    let (descr, fortran, shape) = Parser(&text)
        .dictionary()
        .map_err(|expected| damaged(format!("invalid npy header: expected {expected}")))?;
    let (dtype, big_endian) = parse_type(descr).map_err(unsupported)?;

    // The largest count is an eighth of the range, so the sum below cannot overflow.
    let bytes =
        byte_count(dtype, &shape).ok_or_else(|| damaged(format!("the shape {shape:?} is impossible")))?;
    match file.size().checked_sub(offset + bytes) {
        Some(0) => {}
        Some(extra) => return Err(damaged(format!("there are trailing bytes after the array ({extra})"))),
        None => return Err(damaged(cut_off(file.size(), offset + bytes))),
    }
    let is_url = file.name().starts_with("http://") || file.name().starts_with("https://");
    let path = file.name().split(|letter| is_url && matches!(letter, '?' | '#')).next().unwrap_or_default();
    let base = path.rsplit(std::path::is_separator).next().unwrap_or_default();
    let name =
        base.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(base).into();
    let order = Order { big_endian, fortran: fortran && shape.len() > 1 && bytes > 0 };
    Ok((Entry { name, dtype, shape, offset, bytes }, order))
}

/// The type that a descriptor such as `<f4` names, and whether it is big-endian.
fn parse_type(descr: Option<&[u8]>) -> Result<(Dtype, bool), String> {
    let descr = descr.ok_or("structured arrays are not supported; save each field as an array of its own")?;
    let descr = String::from_utf8_lossy(descr);
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(&descr);
    match TYPES.iter().find(|(known, _)| *known == code) {
        Some(&(_, dtype)) => Ok((dtype, descr.starts_with('>'))),
        None if code.starts_with('O') => {
            Err("pickled object arrays are not supported; save an array of numbers".into())
        }
        None => Err(format!("the NumPy type {descr:?} is not supported; save the array as float32")),
    }
}

/// The start of a file that holds one array, little-endian and in row-major order.
pub(super) fn header(dtype: Dtype, shape: &[usize]) -> Result<Vec<u8>, String> {
    let Some((code, _)) = TYPES.iter().find(|(_, known)| *known == dtype) else {
        return Err(format!("npy has no type for {}; write a .safetensors file", type_name(dtype)));
    };
    if shape.len() > MAX_RANK || byte_count(dtype, shape).is_none() {
        return Err(format!("the shape {shape:?} is too large for npy"));
    }
    let order = if dtype.bitsize() == 8 { '|' } else { '<' };
    let lengths = shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    let comma = if shape.len() == 1 { "," } else { "" };
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({lengths}{comma}), }}");
    // The data starts on a multiple of 64, after ten bytes, the text and a line break.
    let width = (text.len() + 11).next_multiple_of(64) - 11;
    Ok([MAGIC, &[1, 0], &(width as u16 + 1).to_le_bytes(), format!("{text:width$}\n").as_bytes()].concat())
}

/// What is left of a header. An error is what was expected next.
struct Parser<'a>(&'a [u8]);

/// The descriptor (none for a structured array), whether the order is Fortran's, and the shape.
type Fields<'a> = (Option<&'a [u8]>, bool, Vec<usize>);

impl<'a> Parser<'a> {
    fn dictionary(mut self) -> Result<Fields<'a>, &'static str> {
        const KEYS: &str = "the keys 'descr', 'fortran_order' and 'shape', once each";
        let (mut descr, mut fortran, mut shape) = (None, None, None);
        self.expect("{")?;
        while !self.eat("}") {
            let key = self.string()?;
            self.expect(":")?;
            match key {
                b"descr" if self.eat("[") => return Ok((None, false, Vec::new())),
                b"descr" if descr.is_none() => descr = Some(self.string()?),
                b"fortran_order" if fortran.is_none() => fortran = Some(self.boolean()?),
                b"shape" if shape.is_none() => shape = Some(self.shape()?),
                _ => return Err(KEYS),
            }
            if !self.eat(",") {
                self.expect("}")?;
                break;
            }
        }
        if !self.0.trim_ascii().is_empty() {
            return Err("nothing after the dictionary");
        }
        Ok((Some(descr.ok_or(KEYS)?), fortran.ok_or(KEYS)?, shape.ok_or(KEYS)?))
    }

    fn shape(&mut self) -> Result<Vec<usize>, &'static str> {
        let mut shape = Vec::new();
        self.expect("(")?;
        while !self.eat(")") {
            if shape.len() == MAX_RANK {
                return Err("at most 64 axes");
            }
            let digits = str::from_utf8(self.take_while(u8::is_ascii_digit)).unwrap_or_default();
            shape.push(digits.parse().map_err(|_| "the length of an axis")?);
            // Python 2 marked long integers.
            self.eat("L");
            if !self.eat(",") {
                self.expect(")")?;
                break;
            }
        }
        Ok(shape)
    }

    fn boolean(&mut self) -> Result<bool, &'static str> {
        let value = self.eat("True");
        if value || self.eat("False") { Ok(value) } else { Err("True or False") }
    }

    fn string(&mut self) -> Result<&'a [u8], &'static str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote)).ok_or("a string")?;
        let text = self.take_while(|&byte| [byte] != quote.as_bytes());
        self.expect(quote)?;
        Ok(text)
    }

    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        taken
    }

    fn expect(&mut self, token: &'static str) -> Result<(), &'static str> {
        if self.eat(token) { Ok(()) } else { Err(token) }
    }

    /// Skips white space, and then `token` if it is next.
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_ascii_start();
        self.0.strip_prefix(token.as_bytes()).map(|rest| self.0 = rest).is_some()
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use pollster::block_on;

    use super::*;
    use crate::formats::testing::{Sparse, file};

    fn forged(header: &str, data: usize) -> Sparse {
        file(
            [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes(), &vec![0; data]]
                .concat(),
        )
    }

    fn array(descr: &str, shape: &str, data: usize) -> Sparse {
        forged(&format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}"), data)
    }

    #[test]
    fn reads_headers_that_other_writers_spell_differently() {
        let header = "{ \"shape\" : (2L,3L),\r\n\"fortran_order\":True,\"descr\":\"=f4\"}";
        let (entry, order) = block_on(read(&forged(header, 24))).unwrap();
        assert_eq!((entry.dtype, entry.shape, order.fortran), (Dtype::F32, vec![2, 3], true));
        assert_eq!(entry.offset, 10 + header.len() as u64);
    }

    #[test]
    fn errors_name_the_file_and_the_cause() {
        for (file, cause) in [
            (array("<f4", "(2,)", 7), "cut off"),
            (array("<f4", "(1099511627776,)", 8), "cut off"),
            (array("<f4", "(2,)", 9), "trailing bytes"),
            (array("<f4", "(4294967296, 4294967296)", 0), "impossible"),
            (array("<f4", "(-1,)", 0), "the length of an axis"),
            (array("<f4", &format!("({})", "1,".repeat(65)), 4), "at most 64 axes"),
            (array("<U3", "()", 12), "\"<U3\" is not supported"),
            (forged("{'descr': '<f4', 'shape': ()}", 4), "'fortran_order'"),
            (file(b"\x93NUMPY\x04\0\0\0\0\0"), "got 4.0"),
            (file(b"\x93NUMPY\x02\0\xFF\xFF\xFF\xFF"), "claims a length"),
            (file(MAGIC), "cut off"),
        ] {
            let error = block_on(read(&file)).unwrap_err().to_string();
            assert!(error.starts_with("test-file: ") && error.contains(cause), "{error}");
        }
    }
}
