// Attention's gradient for software adapters: an invocation takes one owner, all in registers.
// A workgroup walks the others in step, so their loads are uniform.

#import attention_grad

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) local: u32) {
    let job = find_job(group, THREADS);
    let span = job.span;
    if job.first_owner >= owner_count(span) {
        return;
    }
    let owner = owner_side(span, job.kv_head, job.first_owner + local);
    let is_owner = job.first_owner + local < owner_count(span);
    let at = result_place(span, job.kv_head, owner);

    // Loops use copies, so that only constants ever index the arrays of the hot loop and they can stay in registers.
    var front_copy: array<vec4f, QUADS>;
    var back_copy: array<vec4f, VALUE_QUADS>;
    for (var quad = 0u; quad < QUADS; quad++) {
        front_copy[quad] = owner_front(owner, quad);
    }
    for (var quad = 0u; quad < VALUE_QUADS; quad++) {
        back_copy[quad] = owner_back(owner, quad);
    }
    let front = front_copy;
    let back = back_copy;
    var of_front: array<vec4f, QUADS>;
    var of_back: array<vec4f, VALUE_QUADS>;
    for (var i = job.others.x; i < job.others.y; i++) {
        let other = other_side(span, job.kv_head, i);
        var its_front: array<vec4f, QUADS>;
        var its_back: array<vec4f, VALUE_QUADS>;
        var fronts = vec4f();
        var backs = vec4f();
#unroll quad QUADS
        its_front[quad] = other_front(other, quad);
        fronts = fma(front[quad], its_front[quad], fronts);
#end
#unroll quad VALUE_QUADS
        its_back[quad] = other_back(other, quad);
        backs = fma(back[quad], its_back[quad], backs);
#end
        let pair = terms(span, owner, other, sum4(fronts), sum4(backs));
        if OP == Scores && is_owner {
            y_store(at + i, pair.xxxx, 1u);
        }
#unroll quad QUADS
        of_front[quad] += pair.x * its_front[quad];
#end
#if BY_KEY
#unroll quad VALUE_QUADS
        of_back[quad] += pair.y * its_back[quad];
#end
#end
    }
    if OP == Scores || !is_owner {
        return;
    }
    front_copy = of_front;
    for (var quad = 0u; quad < QUADS; quad++) {
        finish_front(at, quad, front_copy[quad]);
    }
#if BY_KEY
    back_copy = of_back;
    for (var quad = 0u; quad < VALUE_QUADS; quad++) {
        finish_back(at, quad, back_copy[quad]);
    }
#end
}
