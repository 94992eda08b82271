// Folds one value into another, as `CombineOp` says. Both are the bits of an i32 with INTEGERS, or else of an f32.

#import lookup
#import integers

fn combine(so_far: u32, next: u32) -> u32 {
    let a = vec4u(so_far);
    let b = vec4u(next);
    switch OP {
#if INTEGERS
        case Sum: { return i32_Add(a, b).x; }
        case Product: { return i32_Mul(a, b).x; }
        case Max: { return i32_Maximum(a, b).x; }
        case Min: { return i32_Minimum(a, b).x; }
#else
        case Sum: { return ieee_add(a, b).x; }
        case Product: { return ieee_mul(a, b).x; }
        case Max: { return larger(a, b).x; }
        case Min: { return smaller(a, b).x; }
#end
        case Last, default: { return next; }
    }
}
