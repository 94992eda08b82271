//! Quantised checkpoints on their way to mlx-lm and back.

use std::ffi::OsStr;

use brainfloat::QuantizeOptions;

use super::*;

const IDS: [u32; 12] = [1, 50, 5, 40, 17, 17, 28, 0, 31, 32, 9, 48];
const FAMILIES: [&str; 10] = [
    "gemma2",
    "gemma4",
    "gemma4_large",
    "granite",
    "granite4",
    "lfm2",
    "phi3",
    "qwen3_5",
    "qwen3_moe",
    "smollm3",
];

fn script(python: &str, file: &str) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(root.join("scripts").join(python));
    command.arg(root.join("tests").join(file));
    command
}

/// Our logits for the checkpoint in `ours` are those of mlx-lm for `theirs`. `more` goes to `with_mlx.py`.
fn assert_same_logits(ours: &Path, theirs: &Path, more: &[&OsStr]) {
    let out = tempfile::tempdir().unwrap();
    let saved = out.path().join("logits.safetensors");
    let mut mlx = script("mlx-python", "models/with_mlx.py");
    mlx.arg(theirs).arg(IDS.map(|id| id.to_string()).join(",")).arg(&saved).args(more);
    assert!(mlx.status().unwrap().success(), "{theirs:?}");
    let expected = block_on(tensors(saved)[0].1.to_vec()).unwrap();
    for device in devices() {
        let difference = largest_difference(&expected, &logits(&load(&wide(device), ours), &IDS));
        assert!(difference < 1e-3, "{ours:?}: {difference}");
    }
}

#[test]
#[ignore = "installs mlx-lm; `scripts/test --full` runs it"]
fn mlx_lm_loads_what_quantize_writes() {
    let scratch = compress::wider();
    for (bits, group_size) in [(4, 64), (8, 32)] {
        let out = tempfile::tempdir().unwrap();
        let options = QuantizeOptions::default().bits(bits).group_size(group_size);
        block_on(brainfloat::quantize(scratch.path(), out.path(), &options, |_| ())).unwrap();
        assert_same_logits(out.path(), out.path(), &[]);
    }
}

#[test]
#[ignore = "installs mlx-lm and PyTorch; `scripts/test --full` runs it"]
fn each_family_goes_to_mlx_lm_and_comes_from_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut make = script("reference-python", "fixtures/make_wide.py");
    assert!(make.arg(folder.path()).args(FAMILIES).status().unwrap().success());
    for family in FAMILIES {
        let [plain, ours, theirs] =
            ["", "-ours", "-theirs"].map(|end| folder.path().join(format!("{family}{end}")));
        block_on(brainfloat::quantize(plain.to_str().unwrap(), &ours, &Default::default(), |_| ())).unwrap();
        assert_same_logits(&ours, &ours, &[]);
        assert_same_logits(&theirs, &plain, &["4".as_ref(), theirs.as_ref()]);
    }
}
