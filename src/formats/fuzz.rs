//! Damages valid files at random, and checks what the readers and writers make of them.
//! `BRAINFLOAT_FUZZ_CASES` sets how many.

use pollster::block_on;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use safetensors::{Dtype, SafeTensors};

use super::testing::{Memory, file};
use super::{TensorFile, npy};
use crate::base::DType;

/// What a blind change of bytes would hardly ever spell.
const WORDS: &str = r#"0 1 2 3 -1 1e3 0, 1, 4294967296 2305843009213693951 18446744073709551615 ( ) [ ] { } , : ' "
    True null \n \u001b __metadata__ "a" U8 F4 F6_E2M3 C64 F64 BOOL < > |O V2 c8 f8 b1 L shape descr"#;

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }

    fn damage(&mut self, text: &mut Vec<u8>, words: &[&str]) {
        let at = self.below(text.len() + 1);
        let token = text[at..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let (removed, added) = match self.below(6) {
            0 => (1, vec![self.below(256) as u8]),
            1 => (self.below(8), Vec::new()),
            2 => (0, text.iter().skip(self.below(text.len() + 1)).take(self.below(60)).copied().collect()),
            choice => (if choice == 3 { 0 } else { token }, words[self.below(words.len())].into()),
        };
        text.splice(at..text.len().min(at + removed), added);
    }
}

/// What comes before a header's length, the width of that length, the header, and the size of the data.
const SEEDS: [(&[u8], usize, &str, usize); 5] = [
    (b"\x93NUMPY\x01\0", 2, "{'descr': '<V2', 'fortran_order': True, 'shape': (2, 1, 3), }\n", 12),
    (b"\x93NUMPY\x02\0", 4, "{'descr':'>f8','fortran_order':True,'shape':(0,3,1)}", 0),
    (b"\x93NUMPY\x03\0", 4, "{'descr':'|u1','fortran_order':False,'shape':()}", 1),
    (b"", 8, r#"{"__metadata__":{"k":"v"},"a":{"dtype":"F32","shape":[1,0,1],"data_offsets":[0,0]}}"#, 0),
    (
        b"",
        8,
        r#"{"a":{"dtype":"U8","shape":[3],"data_offsets":[4,7]},"b":{"dtype":"F16","shape":[2],"data_offsets":[0,4]}}"#,
        7,
    ),
];

/// Whether the file is accepted. If it is, everything else must work on it.
fn check(bytes: &[u8]) -> bool {
    let open = |bytes: &[u8]| block_on(TensorFile::new(Box::new(file(bytes))));
    let input = match open(bytes) {
        Ok(input) => input,
        Err(error) => {
            let message = error.to_string();
            assert!(message.starts_with("test-file: ") && !message.contains(char::is_control), "{message:?}");
            return false;
        }
    };
    assert!(input.entries.iter().map(|entry| entry.bytes).sum::<u64>() < bytes.len() as u64);
    let report = block_on(input.inspect(&|_, _| Ok(()))).unwrap();
    for (name, dtype) in
        [("a.safetensors", None), ("a.safetensors", Some(DType::F32)), ("test-file.npy", None)]
    {
        let mut output = Memory { name, bytes: Vec::new() };
        if let Err(error) = block_on(input.convert(&mut output, dtype)) {
            assert!(matches!(error, crate::base::Error::Unsupported { .. }), "{error}");
            continue;
        }
        if !output.bytes.starts_with(npy::MAGIC) {
            SafeTensors::deserialize(&output.bytes).unwrap();
        }
        let again = block_on(open(&output.bytes).unwrap().inspect(&|_, _| Ok(()))).unwrap();
        assert_eq!(again.tensors.len(), report.tensors.len());
        for ((new, old), entry) in again.tensors.iter().zip(&report.tensors).zip(&input.entries) {
            assert_eq!((&new.shape, new.nan), (&old.shape, old.nan));
            assert!(entry.dtype == Dtype::F64 || (new.min, new.max) == (old.min, old.max));
        }
    }
    true
}

#[test]
fn a_damaged_file_is_refused_in_one_line_or_works_throughout() {
    let cases = std::env::var("BRAINFLOAT_FUZZ_CASES").map_or(50_000, |cases| cases.parse().unwrap());
    let words: Vec<_> = WORDS.split_whitespace().collect();
    let mut dice = Dice(TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let mut accepted = 0;
    for case in 0..cases {
        let (magic, width, header, data) = SEEDS[case % SEEDS.len()];
        let mut header = header.as_bytes().to_vec();
        (0..=dice.below(3)).for_each(|_| dice.damage(&mut header, &words));
        let mut bytes = [magic, &header.len().to_le_bytes()[..width], &header].concat();
        let data = if dice.below(4) == 0 { dice.below(25) } else { data };
        bytes.extend((0..data).map(|_| dice.below(256) as u8));
        match dice.below(16) {
            0 => dice.damage(&mut bytes, &words),
            1 => bytes.truncate(dice.below(bytes.len())),
            _ => {}
        }
        let outcome = std::panic::catch_unwind(|| check(&bytes));
        accepted += usize::from(outcome.unwrap_or_else(|_| panic!("on b\"{}\"", bytes.escape_ascii())));
    }
    println!("{accepted} of {cases} were accepted");
    assert!(accepted > cases / 200, "too few files get past the header to test anything else");
}
