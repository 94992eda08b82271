// One step of a product's depth: adds `factors[j] · values` to column `j` of `sums`.
fn add_outer(sums: mat4x4f, factors: vec4f, values: vec4f) -> mat4x4f {
    return mat4x4f(
        fma(factors.xxxx, values, sums[0]),
        fma(factors.yyyy, values, sums[1]),
        fma(factors.zzzz, values, sums[2]),
        fma(factors.wwww, values, sums[3]),
    );
}
