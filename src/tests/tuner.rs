//! The autotuner and its cache. Which tile is fastest is the adapter's affair, so a slowed shader decides it here.

use std::path::{Path, PathBuf};

use super::*;
use crate::GenerateOptions;
use crate::backend::gpu::PATCH;

/// The first line of the matvec shader's `main`.
const FIRST_LINE: &str = "let column_tiles = ceil_div(p.n, TEAMS * OWNED);";

/// Has matvecs compiled from now on run `code` in place of `line`.
fn replace(line: &'static str, code: String) {
    assert!(include_str!("../../shaders/matmul/matvec.wgsl").contains(line));
    PATCH.set(Some((line, code.leak())));
}

fn open_tuned(folder: &Path) -> Device {
    let options = gpu_options().autotune(true).default_limits(true);
    block_on(Device::with_store(&options, Some(Box::new(folder.to_owned())))).unwrap()
}

/// Runs a small matvec, checks it, and gives its variant and tile.
fn matvec(device: &Device) -> (&'static str, Option<[u16; 2]>) {
    let (x, weight) = (values(256, 1), values(200 * 256, 2));
    let y = upload(device, DType::F32, &x, &[1, 256])
        .linear(&upload(device, DType::BF16, &weight, &[200, 256]), None);
    assert_close(
        &y.unwrap(),
        &weight.chunks(256).map(|row| dot(row, &x)).collect::<Vec<_>>(),
        0.0,
        "a matvec",
    );
    device.counters().product
}

fn entry(folder: &Path) -> PathBuf {
    let entries: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(entries.len(), 1);
    entries[0].clone()
}

/// Has the tile with `columns` first spin for a long while, and then every other tile do `others`.
fn patch(columns: u16, others: &str) {
    let spin = "for (var i = 0u; i < p.k * 40u; i++) { atomicAdd(&status.skipped_steps, p.gated); }";
    let code = format!("if TEAMS * 4u == {columns}u {{ {spin} }} else {{ {others} }} {FIRST_LINE}");
    replace(FIRST_LINE, code);
}

#[test]
fn a_faster_tile_is_chosen_and_kept_and_a_damaged_cache_is_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let untuned = matvec(&open_tuned(folder.path()));
    patch(untuned.1.unwrap()[1], "");
    let device = open_tuned(folder.path());
    assert_eq!(matvec(&device), untuned);
    block_on(device.tune()).unwrap();
    let tuned = matvec(&device);
    assert_ne!(tuned.1, untuned.1);

    PATCH.set(None);
    assert_eq!(matvec(&open_tuned(folder.path())), tuned);
    let (path, text) = (entry(folder.path()), std::fs::read(entry(folder.path())).unwrap());
    // Still JSON, but not what the checksum is of.
    let edited = String::from_utf8_lossy(&text).replace("\"normed\":false", "\"normed\": false").into_bytes();
    assert_ne!(edited, text);
    for damaged in [&edited[..], &text[..text.len() - 3], &text[1..], b"", b"\xff\xfe\n"] {
        std::fs::write(&path, damaged).unwrap();
        assert_eq!(matvec(&open_tuned(folder.path())), untuned);
    }
}

#[test]
fn a_tile_that_is_fast_and_wrong_or_does_not_compile_is_never_chosen() {
    for others in ["return;", "const_assert TEAMS * 4u == COLUMNS_KEPT;"] {
        PATCH.set(None);
        let folder = tempfile::tempdir().unwrap();
        let columns = matvec(&open_tuned(folder.path())).1.unwrap()[1];
        patch(columns, &others.replace("COLUMNS_KEPT", &format!("{columns}u")));
        let device = open_tuned(folder.path());
        matvec(&device);
        block_on(device.tune()).unwrap();
        assert_eq!(matvec(&device).1.unwrap()[1], columns, "{others}");
        entry(folder.path());
    }
}

#[test]
fn a_tile_that_is_fast_and_right_but_rounds_otherwise_is_never_chosen() {
    const SUM: &str = "sums[r].values += x * weights[quad];";
    let columns = matvec(&open_tuned(tempfile::tempdir().unwrap().path())).1.unwrap()[1];
    let spin = "for (var i = 0u; i < 160u; i++) { atomicAdd(&status.skipped_steps, p.gated); }";
    let reordered =
        "for (var j = 4u; j > 0u; j--) { sums[r].values += x[j - 1u] * transpose(weights[quad])[j - 1u]; }";
    // The same sum shows that the slowed tile would lose.
    for (others, stays) in [(reordered, true), (SUM, false)] {
        let folder = tempfile::tempdir().unwrap();
        let code = format!("if TEAMS * 4u == {columns}u {{ {spin} {SUM} }} else {{ {others} }}");
        replace(SUM, code);
        let device = open_tuned(folder.path());
        matvec(&device);
        block_on(device.tune()).unwrap();
        assert_eq!(matvec(&device).1.unwrap()[1] == columns, stays, "{others}");
    }
}

#[test]
fn unasked_tuning_spares_the_first_result_and_small_work() {
    let folder = tempfile::tempdir().unwrap();
    let tuned = || folder.path().read_dir().unwrap().count() > 0;
    let device = open_tuned(folder.path());
    (0..3).for_each(|_| _ = matvec(&device));
    assert!(!tuned());

    let device = open_tuned(folder.path());
    let (x, weight) = (device.ones(&[1, 256]).unwrap(), device.ones(&[256, 256]).unwrap());
    let products: Vec<_> = (0..256).map(|_| x.linear(&weight, None).unwrap()).collect();
    assert_close(&products[0], &[256.0; 256], 0.0, "the first result");
    assert!(!tuned());
    assert_close(&products[255], &[256.0; 256], 0.0, "the second result");
    assert!(tuned());
}

#[test]
fn an_answer_never_waits_for_a_trial() {
    let folder = tempfile::tempdir().unwrap();
    let tuned = || folder.path().read_dir().unwrap().count() > 0;
    let device = open_tuned(folder.path());
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/llama/tied");
    let model = block_on(crate::Model::load(&device, fixture, &Default::default())).unwrap();
    // Enough work that any readback but the first would now be followed by a trial.
    let (x, weight) = (device.ones(&[1, 256]).unwrap(), device.ones(&[256, 256]).unwrap());
    let products: Vec<_> = (0..256).map(|_| x.linear(&weight, None).unwrap()).collect();
    assert_close(&products[0], &[256.0; 256], 0.0, "the first result");

    for options in
        [GenerateOptions::default().temperature(0.0), GenerateOptions::default().temperature(1.0).top_k(0)]
    {
        let mut answer = model.generate(vec![3, 4, 5], &options.max_tokens(4).seed(1)).unwrap();
        assert!(std::iter::from_fn(|| block_on(answer.next()).unwrap()).count() > 2);
        assert!(!tuned());
    }
    assert_close(&products[255], &[256.0; 256], 0.0, "the second result");
    assert!(tuned());
}
