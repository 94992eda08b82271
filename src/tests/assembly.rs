//! Counts what the main loop of a shader does, in the assembly of AMD's GPUs.

/// For one turn of a loop.
#[derive(Debug, Default)]
pub(super) struct Turn {
    pub vector_instructions: u32,
    pub multiply_adds: u32,
    pub exponentials: u32,
    pub workgroup_bytes: u32,
    pub loads: u32,
    pub loaded_bytes: u32,
}

impl Turn {
    pub fn multiply_add_share(&self) -> f64 {
        f64::from(self.multiply_adds) / f64::from(self.vector_instructions)
    }

    pub fn multiply_adds_for_16_workgroup_bytes(&self) -> f64 {
        16.0 * f64::from(self.multiply_adds) / f64::from(self.workgroup_bytes)
    }

    pub fn bytes_a_load(&self) -> f64 {
        f64::from(self.loaded_bytes) / f64::from(self.loads)
    }

    /// Everything in `assembly`, once each.
    pub fn of(assembly: &str) -> Self {
        let mut turn = Self::default();
        for name in assembly.lines().filter_map(|line| line.split_whitespace().next()) {
            let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
            turn.vector_instructions += u32::from(starts(&["v_"]));
            turn.multiply_adds += u32::from(starts(&["v_fma", "v_mac", "v_mad_f32", "v_mul_f32"]));
            turn.exponentials += u32::from(starts(&["v_exp_f32"]));
            if starts(&["ds_read"]) {
                turn.workgroup_bytes += bytes_moved(name) << u32::from(starts(&["ds_read2"]));
            }
            if starts(&["buffer_load"]) {
                turn.loads += 1;
                turn.loaded_bytes += bytes_moved(name);
            }
        }
        turn
    }
}

fn bytes_moved(instruction: &str) -> u32 {
    match instruction.rsplit('_').next() {
        Some("b128" | "dwordx4") => 16,
        Some("b96" | "dwordx3") => 12,
        Some("b64" | "dwordx2") => 8,
        _ => 4,
    }
}

/// The loops that do arithmetic and have no other such loop inside, the one with the most multiply-adds first.
pub(super) fn inner_loops(assembly: &str) -> Vec<Turn> {
    let mut loops: Vec<(std::ops::Range<usize>, Turn)> = Vec::new();
    let mut end = 0;
    for line in assembly.split_inclusive('\n') {
        end += line.len();
        let words: Vec<_> = line.split_whitespace().collect();
        let [jump, label, ..] = words[..] else { continue };
        // A jump to a label above it closes a loop.
        let start = jump.contains("branch").then(|| assembly[..end].find(&format!("\n{label}:"))).flatten();
        let Some(start) = start else { continue };
        let turn = Turn::of(&assembly[start..end]);
        if turn.multiply_adds >= 8 && loops.iter().all(|(inner, _)| inner.start < start) {
            loops.push((start..end, turn));
        }
    }
    let mut turns: Vec<_> = loops.into_iter().map(|entry| entry.1).collect();
    turns.sort_by_key(|turn| std::cmp::Reverse(turn.multiply_adds));
    turns
}

#[test]
fn only_the_innermost_loop_is_counted() {
    let products = "\tv_fmac_f32_e32 v1, v2, v3\n".repeat(9);
    let assembly = format!(
        "BB0:\n\tv_mul_f32_e32 v0, v0, v0\nBB1:\n\tv_fma_f32 v0, v0, v0, v0\nBB2:\n\
         \tbuffer_load_dwordx4 v[0:3], v0\n\tbuffer_load_dword v0, v0\n\tds_read2_b64 v[0:3], v0\n\tds_read_b64 v[0:1], v0\n\
         \ts_cbranch_execz BB3\n{products}\tv_add_nc_u32_e32 v0, 4, v0\n\ts_branch BB2\nBB3:\n\ts_cbranch_scc1 BB1\n"
    );
    let [turn] = &inner_loops(&assembly)[..] else { panic!("there is one inner loop") };
    let figures =
        [turn.multiply_add_share(), turn.multiply_adds_for_16_workgroup_bytes(), turn.bytes_a_load()];
    assert_eq!(figures, [0.9, 6.0, 10.0]);
}
