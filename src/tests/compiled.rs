//! What a real GPU's compiler makes of the hardware variants.

use super::assembly::{Turn, inner_loops};
use super::occupancy::launches;
use super::radv::with_radv;
use crate::backend::gpu::{Shader, on_amd};

#[test]
#[ignore = "needs Mesa's driver for AMD; `scripts/test --full` installs it and runs this"]
fn the_main_loops_of_a_model_meet_their_targets() {
    with_radv(|radv| {
        let mut seen = Vec::new();
        let mut misses = Vec::new();
        for (head, subgroups) in [64, 128, 256].into_iter().flat_map(|head| [(head, true), (head, false)]) {
            let sizes = serde_json::json!({
                "model_type": "qwen3", "vocab_size": 32768, "hidden_size": 2048, "intermediate_size": 6144,
                "num_hidden_layers": 1, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": head,
            });
            for launch in launches(&sizes, &[(256, 1), (1, 50)]) {
                let (shader, _) = on_amd::plan(&launch, subgroups);
                if seen.contains(&shader) {
                    continue;
                }
                let compiled = radv.compile(&shader);
                let figures = figures(&shader, &compiled.assembly);
                let name = format!("{} with heads of {head}", shader.file);
                let [registers, waves] = ["VGPRs", "Subgroups per SIMD"].map(|key| compiled.statistics[key]);
                println!("{name}: {registers} registers, {waves} waves, {figures:.2?}");
                if compiled.statistics["Scratch size"] > 0 {
                    misses.push(format!("{name} spills"));
                }
                for (what, figure, target) in figures {
                    if !(figure.is_finite() && target.contains(&figure)) {
                        misses.push(format!("{name}: {what} is {figure:.2}, not in {target:?}"));
                    }
                }
                seen.push(shader);
            }
        }
        assert_eq!(misses, [""; 0]);
        for file in ["matmul_tiled", "matvec", "attention_tiled", "attention_workgroup"] {
            assert!(seen.iter().any(|shader| shader.file == file), "{file} was not used");
        }
    });
}

/// What is measured of a shader, its figure and its target.
fn figures(shader: &Shader, assembly: &str) -> Vec<(&'static str, f64, std::ops::Range<f64>)> {
    let loops = inner_loops(assembly);
    let at_least = |least| least..f64::INFINITY;
    let reuse = |turn: &Turn, least| {
        ("multiply-adds for 16 bytes", turn.multiply_adds_for_16_workgroup_bytes(), at_least(least))
    };
    match shader.file {
        "matmul_tiled" => {
            vec![
                ("multiply-adds' share", loops[0].multiply_add_share(), at_least(0.9)),
                reuse(&loops[0], 12.0),
            ]
        }
        // An invocation has 16 scores of each tile, and fades each of its four rows once.
        "attention_tiled" => {
            let exponentials = f64::from(Turn::of(assembly).exponentials - 4) / 16.0;
            vec![
                reuse(&loops[0], 6.0),
                reuse(&loops[1], 6.0),
                ("exponentials a score", exponentials, 1.0..1.01),
            ]
        }
        "matvec" | "attention_workgroup" => vec![("bytes a load", loops[0].bytes_a_load(), at_least(14.0))],
        _ => Vec::new(),
    }
}

#[test]
#[ignore = "needs Mesa's driver for AMD; `scripts/test --full` installs it and runs this"]
fn no_shader_spills() {
    with_radv(|radv| {
        let launches = super::shaders::all_launches();
        let shaders: std::collections::HashSet<_> = on_amd::with_every_tile(&launches).into_iter().collect();
        println!("{} shaders", shaders.len());
        let spills = |shader: &&Shader| radv.compile(shader).statistics["Scratch size"] > 0;
        let describe = |shader: &Shader| format!("{} {:?}", shader.file, shader.constants);
        let spilling: Vec<_> = shaders.iter().filter(spills).map(describe).collect();
        assert!(spilling.is_empty(), "these spill:\n{}", spilling.join("\n"));
    });
}
