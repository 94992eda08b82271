//! Tensor files, against those that NumPy, ml_dtypes and PyTorch write and the `safetensors` crate reads.

mod common;

use std::collections::BTreeMap;
use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use brainfloat::{
    AdamWOptions, ConvertOptions, DType, Device, Optimizer, Result, Rounding, Tensor, TensorFile,
    TensorWriter, convert, convert_with, inspect, save, save_with_metadata,
};
use common::{FLOATS, block_on, devices};
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::tempdir;

fn fixture(name: &str) -> PathBuf {
    common::fixture("files").join(name)
}

fn on_each_device(test: impl AsyncFn(&Device, &Path) -> Result<()>) {
    for device in devices() {
        println!("on {device:?}");
        block_on(test(device, tempdir().unwrap().path())).unwrap();
    }
}

/// A tensor's type and data, as the reference reader sees them.
fn stored(path: &Path, name: &str) -> (Dtype, Vec<u8>) {
    let bytes = fs::read(path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let tensor = file.tensor(name).unwrap();
    let offset = tensor.data().as_ptr().addr() - bytes.as_ptr().addr();
    assert_eq!(offset % (tensor.dtype().bitsize() / 8), 0, "{name} is not aligned");
    (tensor.dtype(), tensor.data().to_vec())
}

/// Writes an npy file whose data is not aligned.
fn write_npy(path: &Path, descr: &str, fortran: &str, shape: &str, data: &[u8]) {
    let mut header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}}}\n");
    header.insert_str(1, &" ".repeat(1 - header.len() % 2));
    fs::write(path, [b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), data].concat())
        .unwrap();
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn numpy_arrays_load_and_convert() {
    on_each_device(async |device, folder| {
        for (name, dtype, shape) in [
            ("bf16", DType::BF16, &[2, 3][..]),
            ("bf16_fortran", DType::BF16, &[3, 5, 7]),
            ("bf16_untyped", DType::BF16, &[2, 3]),
            ("f16_version2", DType::F16, &[2, 3]),
            ("f32_empty", DType::F32, &[0, 3]),
            ("f32_fortran", DType::F32, &[2, 3]),
            ("f32_scalar", DType::F32, &[]),
            ("f32_version3", DType::F32, &[5]),
            ("f64_big_endian", DType::F32, &[2, 3]),
            ("i16_big_endian", DType::U32, &[2, 3]),
            ("u8", DType::U32, &[2, 3]),
        ] {
            let paths = [fixture(&format!("arrays/{name}.npy")), folder.join(format!("{name}.safetensors"))];
            convert(&paths[0], &paths[1], None)?;
            for path in paths {
                let tensor = TensorFile::open(path)?.load(device, name).await?;
                assert_eq!((tensor.dtype(), tensor.shape()), (dtype, shape), "{name}");
                let expected: Vec<_> = (1..=tensor.numel()).map(|n| n as f32).collect();
                assert_eq!(tensor.to_vec().await?, expected, "{name}");
            }
        }
        Ok(())
    });
}

#[test]
fn our_npy_is_numpys_byte_for_byte() {
    on_each_device(async |device, folder| {
        for name in ["bf16", "f32", "f32_empty", "f32_scalar"] {
            let (theirs, ours) = (fixture(&format!("arrays/{name}.npy")), folder.join("OURS.NPY"));
            save(&ours, &device.load(&theirs).await?).await?;
            assert_eq!(fs::read(ours).unwrap(), fs::read(theirs).unwrap(), "{name}");
        }
        Ok(())
    });
}

#[test]
fn every_16_bit_pattern_survives_upload_transpose_save_and_load() {
    let patterns: Vec<u16> = (0..=u16::MAX).collect();
    let transposed: Vec<_> = patterns.iter().map(|bits| bits.swap_bytes()).collect();
    on_each_device(async |device, folder| {
        for dtype in [DType::BF16, DType::F16] {
            let tensor = device.from_bits(&patterns, &[256, 256], dtype)?.transpose(0, 1)?;
            for path in ["all.npy", "all.safetensors"].map(|name| folder.join(name)) {
                save(&path, &[("all", tensor.clone())]).await?;
                assert!(fs::read(&path).unwrap().ends_with(bytemuck::cast_slice(&transposed)));
                let (_, loaded) = &device.load(&path).await?[0];
                assert!(loaded.dtype() == dtype && loaded.to_bits::<u16>().await? == transposed);
            }
        }
        Ok(())
    });
}

#[test]
fn a_saved_file_keeps_order_and_metadata_and_aligns_its_tensors() {
    on_each_device(async |device, folder| {
        let tensors = [
            ("odd \"é\"\n", device.tensor(&[1.0, 2.0, 3.0, 4.0], &[4])?.slice(0, 1, 4)?),
            ("ids", device.indices(&[u32::MAX], &[])?),
            ("empty", device.zeros(&[0, 3])?),
            ("signalling", device.from_bits(&[0x7F80_0001_u32], &[1], DType::F32)?),
        ];
        let (path, metadata) = (folder.join("a.SafeTensors"), BTreeMap::from([("step".into(), "50".into())]));
        save_with_metadata(&path, &tensors, &metadata).await?;
        assert_eq!(stored(&path, tensors[0].0), (Dtype::BF16, vec![0, 0x40, 0x40, 0x40, 0x80, 0x40]));
        assert_eq!(stored(&path, "ids"), (Dtype::U32, vec![0xFF; 4]));
        assert_eq!(stored(&path, "signalling"), (Dtype::F32, vec![1, 0, 0x80, 0x7F]));
        assert_eq!(TensorFile::open(&path)?.metadata(), &metadata);
        let loaded = device.load(&path).await?;
        assert!(
            loaded.iter().map(|(n, t)| (&**n, t.shape())).eq(tensors.iter().map(|(n, t)| (*n, t.shape())))
        );
        Ok(())
    });
}

#[test]
fn an_unaligned_fortran_array_of_many_slices_keeps_its_values() {
    let (rows, columns) = (1501_u32, 1403);
    let by_column: Vec<_> = (0..columns).flat_map(|j| (0..rows).map(move |i| i * columns + j)).collect();
    on_each_device(async |device, folder| {
        let [input, converted, saved] =
            ["in.npy", "converted.npy", "saved.npy"].map(|name| folder.join(name));
        write_npy(&input, "<u4", "True", &format!("({rows}, {columns})"), bytemuck::cast_slice(&by_column));
        convert(&input, &converted, None)?;
        save(&saved, &device.load(&input).await?).await?;
        let expected: Vec<_> = (0..rows * columns).flat_map(u32::to_le_bytes).collect();
        assert!([converted, saved].iter().all(|path| fs::read(path).unwrap()[128..] == expected));
        Ok(())
    });
}

#[test]
fn tensors_past_two_and_four_gibibytes_load_alone() {
    on_each_device(async |device, folder| {
        let [a, b] = [(1_u64 << 31) + 1, (1 << 32) + 1];
        let filler =
            |begin: u64, end| json!({"dtype": "U8", "shape": [end - begin], "data_offsets": [begin, end]});
        let wanted = |at: u64| json!({"dtype": "BF16", "shape": [3], "data_offsets": [at, at + 6]});
        let header =
            json!({"x": filler(0, a), "a": wanted(a), "y": filler(a + 6, b), "b": wanted(b)}).to_string();
        let path = folder.join("sparse.safetensors");
        let mut file = fs::File::create(&path).unwrap();
        file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
        for (at, bits) in [(a, [0x3F80_u16, 0x4000, 0x4040]), (b, [0x4080, 0x40A0, 0x40C0])] {
            file.seek(SeekFrom::Start(8 + header.len() as u64 + at)).unwrap();
            file.write_all(bytemuck::cast_slice(&bits)).unwrap();
        }
        let file = TensorFile::open(&path)?;
        assert_eq!(file.load(device, "a").await?.to_vec().await?, [1.0, 2.0, 3.0]);
        assert_eq!(file.load(device, "b").await?.to_vec().await?, [4.0, 5.0, 6.0]);
        assert_fails(file.load(device, "x").await, &["sparse.safetensors: tensor \"x\"", "2^31"]);
        Ok(())
    });
}

#[test]
fn other_types_load_exactly_or_not_at_all() {
    on_each_device(async |device, _| {
        let file = TensorFile::open(fixture("types.safetensors"))?;
        for (name, expected) in device.load(fixture("float8.safetensors")).await? {
            let loaded = file.load(device, &name).await?;
            assert_eq!(
                format!("{:?}", loaded.to_vec().await?),
                format!("{:?}", expected.to_vec().await?),
                "{name}"
            );
        }
        for (name, expected) in [("bool", [1, 0, 1]), ("u16", [0, 7, 65_535]), ("u32", [0, 7, u32::MAX])] {
            assert_eq!(file.load(device, name).await?.to_bits::<u32>().await?, expected);
        }
        for (name, expected) in [("i8", [-128, 7, 127]), ("i32", [i32::MIN, 7, i32::MAX])] {
            assert_eq!(
                file.load(device, name).await?.to_bits::<u32>().await?,
                expected.map(i32::cast_unsigned)
            );
        }
        let half = device.with_dtype(DType::F16);
        let wide = file.load(&half, "f64").await?.to_bits::<u32>().await?;
        assert_eq!(bytemuck::cast_slice::<_, u8>(&wide), stored(&fixture("types.safetensors"), "f32").1);
        assert_fails(device.load(fixture("ties.npy")).await, &["ties.npy: ", "1e300 overflows f32"]);
        for (name, cause) in [("i64", "i32"), ("u64", "u32"), ("c64", "cannot hold"), ("absent", "no tensor")]
        {
            assert_fails(file.load(&half, name).await, &["types.safetensors: ", &format!("{name:?}"), cause]);
        }
        Ok(())
    });
}

#[test]
fn f64_is_rounded_once_or_refused() -> Result<()> {
    let folder = tempdir().unwrap();
    let [input, output] = ["in.npy", "out.safetensors"].map(|name| folder.path().join(name));
    let ties = fs::read(fixture("ties.npy")).unwrap();
    for dtype in FLOATS {
        let (_, rounded) = stored(&fixture("ties_rounded.safetensors"), &dtype.to_string());
        let loaded = block_on(
            TensorFile::open(fixture("ties_rounded.safetensors"))?.load(&devices()[1], &dtype.to_string()),
        )?;
        let nearest = block_on(loaded.to_vec())?;
        assert_eq!(nearest.len(), ties[128..].len() / 8);
        for ((tie, bits), nearest) in ties[128..].chunks(8).zip(rounded.chunks(dtype.size())).zip(nearest) {
            write_npy(&input, "<f8", "False", "()", tie);
            let outcome =
                convert_with(&input, &output, &ConvertOptions::default().dtype(dtype).overwrite(true));
            if nearest.is_infinite() {
                assert_fails(outcome, &["in.npy: in tensor \"in\"", &format!("overflows {dtype}")]);
            } else {
                assert_eq!((outcome?.converted, &stored(&output, "in").1[..]), (1, bits));
            }
        }
    }
    Ok(())
}

#[test]
fn inspect_agrees_with_numpy_on_every_type() -> Result<()> {
    let mut report = inspect(fixture("types.safetensors"))?;
    report.tensors.sort_by(|a, b| a.name.cmp(&b.name));
    // Both sides are parsed from text, which may be a last digit off.
    let parse = |text: String| serde_json::from_str::<Value>(&text).unwrap();
    let tensors = parse(fs::read_to_string(fixture("types.json")).unwrap());
    assert_eq!(parse(json!(report).to_string()), json!({"tensors": tensors, "metadata": {"format": "pt"}}));
    let empty = &inspect(fixture("arrays/f32_empty.npy"))?.tensors[0];
    assert_eq!((empty.min, empty.max, empty.nan), (None, None, Some(0)));
    Ok(())
}

#[test]
fn converting_in_place_keeps_the_rest_and_an_overflow_keeps_everything() -> Result<()> {
    let (folder, original) = (tempdir().unwrap(), fixture("types.safetensors"));
    let path = folder.path().join("types.safetensors");
    fs::copy(&original, &path).unwrap();
    assert_fails(
        convert(&path, &path, DType::F16),
        &["types.safetensors: ", "overflows f16; convert it to bf16"],
    );
    assert_eq!(fs::read(&path).unwrap(), fs::read(&original).unwrap());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);

    let expected = json!({
        "converted": 8, "kept": 11, "overflowed": 0, "flushed_to_zero": 0, "metadata_dropped": false
    });
    assert_eq!(json!(convert(&path, folder.path().join("./types.safetensors"), DType::BF16)?), expected);
    assert_eq!(stored(&path, "f64"), stored(&original, "bf16"));
    for name in ["bf16", "bool", "i8", "i64", "u32", "c64"] {
        assert_eq!(stored(&path, name), stored(&original, name));
    }
    assert_eq!(inspect(&path)?.metadata["format"], "pt");

    let replacing = ConvertOptions::default().dtype(DType::BF16).overwrite(true);
    assert_fails(
        convert(fixture("complex.npy"), &path, DType::BF16),
        &["types.safetensors: ", "--overwrite"],
    );
    assert_eq!(stored(&path, "i8"), stored(&original, "i8"));
    convert_with(fixture("complex.npy"), &path, &replacing)?;
    assert_eq!(stored(&path, "complex"), stored(&original, "c64"));
    Ok(())
}

#[test]
fn scales_are_never_ignored_or_rounded() -> Result<()> {
    let folder = tempdir().unwrap();
    for name in ["weight_scale", "weight_scale_inv", "scale_weight", "weight.scale"] {
        let input = fixture(&format!("scaled/{name}.safetensors"));
        let (output, scale) = (folder.path().join(input.file_name().unwrap()), format!("up.{name}"));
        for dtype in FLOATS {
            assert_fails(convert(&input, &output, dtype), &["\"up.weight\" is scaled by", &scale]);
        }
        assert!(!output.exists());
        convert(&input, &output, None)?;
        assert_eq!(stored(&output, &scale), stored(&input, &scale));
    }

    let (input, output) = (fixture("int8.safetensors"), folder.path().join("int8.safetensors"));
    convert(&input, &output, DType::BF16)?;
    assert_eq!(stored(&output, "down.weight_scale"), stored(&input, "down.weight_scale"));
    assert_eq!(stored(&output, "up.weight"), (Dtype::BF16, vec![0x80, 0x3F, 0xE0, 0xC3]));
    assert_eq!(stored(&output, "logit_scale").0, Dtype::BF16);
    Ok(())
}

#[test]
fn other_files_are_refused_by_name() {
    for (name, cause) in [
        ("objects.npy", "pickled object arrays"),
        ("structured.npy", "structured arrays"),
        ("archive.npz", "an npz archive"),
        ("types.json", "this is text; save it as"),
        ("absent.npy", "no such file"),
        ("arrays", "got a folder"),
    ] {
        assert_fails(inspect(fixture(name)), &[name, cause]);
    }
}

#[test]
fn a_failed_write_leaves_the_folder_as_it_was() {
    on_each_device(async |device, folder| {
        let [npy, safetensors] = ["old.npy", "old.safetensors"].map(|name| folder.join(name));
        fs::write(&npy, "old").unwrap();
        let one = device.ones(&[1])?;
        let [a, b, reserved] = ["a", "b", "__metadata__"].map(|name| (name, one.clone()));
        assert_fails(save(&npy, &[a.clone(), b]).await, &["old.npy: ", "exactly one tensor, got 2"]);
        assert_fails(save(&safetensors, &[a.clone(), a.clone()]).await, &["\"a\" occurs twice"]);
        assert_fails(save(&safetensors, &[reserved]).await, &["reserves"]);
        let (a, metadata) = ([a], BTreeMap::from([("k".into(), "v".into())]));
        assert_fails(save_with_metadata(&npy, &a, &metadata).await, &["no metadata"]);
        assert_fails(save(folder.join("a.npz"), &a).await, &["a.npz: ", ".safetensors or .npy"]);
        assert_fails(save(folder.join("absent/a.npy"), &a).await, &["a.npy: "]);
        assert_fails(convert(fixture("ties.npy"), &safetensors, DType::U32), &["bf16, f16 or f32"]);
        let mut writer = TensorWriter::create(&npy, "a", &[2], DType::F32)?;
        writer.write(&[1.0])?;
        assert_fails(writer.write(&[2.0, 3.0]), &["expected 2 values", "got 3"]);
        assert_fails(writer.finish(), &["old.npy", "got 1"]);
        assert_eq!((fs::read_dir(folder).unwrap().count(), fs::read(npy).unwrap()), (1, b"old".into()));
        Ok(())
    });
}

#[test]
fn a_writer_makes_numpys_file_from_pieces() -> Result<()> {
    let folder = tempdir().unwrap();
    let path = folder.path().join("a.npy");
    let mut writer = TensorWriter::create(&path, "a", &[2, 3], DType::BF16)?;
    [&[1.0][..], &[], &[2.0, 3.0, 4.0, 5.0, 6.0]].iter().try_for_each(|values| writer.write(values))?;
    assert!(!path.exists());
    writer.finish()?;
    assert_eq!(fs::read(path).unwrap(), fs::read(fixture("arrays/bf16.npy")).unwrap());
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_new_file_has_the_usual_permissions_and_an_old_one_keeps_its_own() -> Result<()> {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempdir().unwrap();
    let [usual, ours] = ["usual", "ours.npy"].map(|name| folder.path().join(name));
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    fs::write(&usual, "").unwrap();
    convert(fixture("ties.npy"), &ours, None)?;
    assert_eq!(mode(&ours), mode(&usual));
    fs::set_permissions(&ours, fs::Permissions::from_mode(0o640)).unwrap();
    convert(&ours, &ours, None)?;
    assert_eq!(mode(&ours), 0o640);
    Ok(())
}

/// AdamW on three weights that start at 1.
struct Run {
    weight: Tensor,
    optimizer: Optimizer,
}

impl Run {
    fn new(device: &Device, rounding: Rounding) -> Result<Self> {
        let weight = device.ones(&[3])?.with_grad()?;
        let optimizer =
            Optimizer::adamw(&[&weight], &AdamWOptions::default().weight_decay(0.1).rounding(rounding))?;
        Ok(Self { weight, optimizer })
    }

    fn train(&mut self, steps: usize) -> Result<()> {
        let gradient = self.weight.device().tensor(&[2.0, -0.5, 0.0], &[3])?;
        (0..steps).try_for_each(|_| self.optimizer.step(&self.weight.mul(&gradient)?.sum(None)?.backward()?))
    }
}

#[test]
fn a_run_resumed_from_a_file_ends_like_an_unbroken_one() {
    on_each_device(async |device, folder| {
        for rounding in [Rounding::Master, Rounding::Stochastic] {
            let [half_way, unbroken, resumed] =
                ["50", "a", "b"].map(|name| folder.join(format!("{name}.safetensors")));
            let (mut first, mut second) = (Run::new(device, rounding)?, Run::new(device, rounding)?);
            first.train(50)?;
            save(&half_way, &first.optimizer.state()?).await?;
            second.optimizer.load_state(&device.load(&half_way).await?).await?;
            for (run, path) in [(&mut first, &unbroken), (&mut second, &resumed)] {
                run.train(50)?;
                save(path, &run.optimizer.state()?).await?;
            }
            assert_ne!(stored(&resumed, "0.weight"), stored(&half_way, "0.weight"));
            assert_eq!(fs::read(resumed).unwrap(), fs::read(unbroken).unwrap());
        }
        Ok(())
    });
}

/// Both are from 50 steps at the default rate. Version 2 then had its rate set.
#[test]
fn states_saved_by_each_version_resume() {
    on_each_device(async |device, _| {
        for (version, later_rate) in [(1, 0.001), (2, 0.003)] {
            let mut run = Run::new(device, Rounding::Master)?;
            let state = device.load(fixture(&format!("optimizer-v{version}.safetensors"))).await?;
            run.optimizer.load_state(&state).await?;
            run.train(50)?;
            let (_, master) =
                run.optimizer.state()?.into_iter().find(|(name, _)| name == "0.master").unwrap();
            // Under a constant gradient, each step decays the weight and moves it by the learning rate.
            for (got, sign) in master.to_vec().await?.into_iter().zip([1.0, -1.0, 0.0]) {
                let rates = [[0.001; 50], [later_rate; 50]].concat();
                let expected =
                    rates.iter().fold(1.0, |weight, rate| weight * (1.0 - 0.1 * rate) - rate * sign);
                assert!((f64::from(got) - expected).abs() < 1e-5, "{got} is not {expected}");
            }
        }
        Ok(())
    });
}
