// Attention for software adapters: an invocation takes one head of one query, all in registers.
// A workgroup walks the keys in step, so their loads are uniform.

#import attention

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let job = find_job(group, THREADS);
    let span = job.span;
    if job.first_row >= row_count(span) {
        return;
    }
    let row = find_row(span, job.kv_head, job.first_row + local);
    let range = key_range(job, THREADS);

    var scales = vec2f(1.0);
#if ROTATES
    scales = vec2f(head_scale(head_start(span, row.head)), head_scale(head_start(span, p.heads + job.kv_head)));
#end
    // Loops fill copies, so that only constants ever index `query` and `weighted` and they can stay in registers.
    var loaded: array<vec4f, QUADS>;
    for (var quad = 0u; quad < QUADS; quad++) {
        loaded[quad] = scaled_query(span, row, quad, scales.x);
    }
    var results: array<vec4f, VALUE_QUADS>;
    var peak = LOWEST;
    var total = 0.0;
#if ROTATES
    if job.split == 0u {
        var products = vec4f();
        for (var quad = 0u; quad < QUADS; quad++) {
            let token = new_token(job, quad, scales.y, job.first_row + local == 0u);
            products = fma(loaded[quad], token[0], products);
            results[quad] = token[1];
        }
        peak = score_of(span, row, span.position, sum4(products)).value;
        total = 1.0;
    }
#end
    let query = loaded;
    var weighted = results;
    for (var key = range.x; key < range.y; key++) {
        let at = key_place(span, job.kv_head, key);
        var products = vec4f();
#unroll quad QUADS
        products = fma(query[quad], key_quad(at.x, quad), products);
#end
        let score = score_of(span, row, key, sum4(products));
        let new_peak = max(peak, score.value);
        let fade = exp_of(peak - new_peak);
        let weight = weight_of(score, new_peak);
        peak = new_peak;
        total = total * fade + weight;
#unroll quad VALUE_QUADS
        weighted[quad] = weighted[quad] * fade + weight * value_quad(at.y, quad);
#end
    }
    if job.first_row + local < row_count(span) {
        results = weighted;
        for (var quad = 0u; quad < VALUE_QUADS; quad++) {
            finish(job, row, quad, results[quad], peak, total);
        }
    }
}
