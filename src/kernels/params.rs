//! The kernels' parameters. Lengths, offsets and strides count values.

use super::code::Code;
use super::declare::{Field, Params, ops, params};

ops! {
    /// What a term of `map` computes from `a`, `b` and `c`.
    enum MapOp {
        Copy,
        Add, Sub, Mul,
        /// Integers divide towards zero.
        Div,
        Pow, Maximum, Minimum,
        /// What is left of a division towards zero.
        Rem,
        And, Or, Xor, CopySign, Atan2,
        /// a · b + c
        MulAdd,
        /// a, held between b and c
        Clamp,
        /// b where a is not zero, otherwise c
        Where,
        Eq, Ne, Lt, Le, IsNan, IsFinite,
        Neg, Abs, Sign, Floor, Ceil, Round,
        Exp, Expm1, Log, Log1p, Sqrt, Rsqrt, Sin, Cos, Erf, Erfc,
        Tanh, Sigmoid, Silu, Gelu, GeluTanh,
        /// b times the function's slope at a, here and in the next four
        TanhGrad,
        SigmoidGrad, SiluGrad, GeluGrad, GeluTanhGrad,
        /// silu(a) · b
        Swiglu,
        /// exp(a − b) / c
        Softmax,
        /// a − b − ln c
        LogSoftmax,
    }

    /// How `reduce` folds an axis. NaN wins an extreme, and of equal values the earliest does.
    enum ReduceOp {
        Sum,
        /// Σ (x − center)²
        SumSquares,
        /// Σ exp(x − center)
        SumExp,
        Max, Min,
    }

    /// How `scan` and `scatter` fold one value into another. NaN wins an extreme.
    enum CombineOp {
        Sum, Product, Max, Min,
        /// The later value replaces the earlier.
        Last,
    }

    /// Whose gradient `row_grad` computes. It reads a norm's input, and a softmax's result.
    enum RowOp {
        LayerNorm, RmsNorm, Softmax, LogSoftmax,
    }

    /// Which of attention's gradients a launch computes.
    enum GradientOf {
        Queries,
        /// The keys' and the values'.
        Keys,
        /// The scores', which is also the mask's.
        Scores,
    }

    /// What `fill` writes.
    enum FillOp {
        /// The stored bits `a`.
        Full,
        /// a + i · b, on integers if the output holds them.
        Arange,
        /// a + b · uniform[0, 1), but no more than `ceiling`.
        Uniform,
        /// a + b · normal(0, 1).
        Normal,
    }
}

params! {
    /// What every dispatch on a GPU finds before its kernel's parameters.
    struct Header {
        /// A large kernel runs as several dispatches, each starting at a later workgroup.
        first_group: u32,
        /// The number of the submission that wrote these parameters.
        submission: u32,
        /// A zero that no compiler can see through.
        zero: u32,
        unused: u32,
    }

    /// What only the device can notice. The counters only ever grow.
    struct Status {
        overflows: u32,
        skipped_steps: u32,
        submissions: u32,
        /// How many launches have found an index out of range, and the serial number of the latest.
        bad_lookups: u32,
        last_bad_lookup: u32,
        /// How often an optimiser has skipped too many steps in a row, and the serial number of the latest.
        stalls: u32,
        last_stall: u32,
        /// Accesses past a buffer's end, which only the crate's own tests count.
        stray_accesses: u32,
    }

    /// An entry in the ring of [`LOGGED_LOOKUPS`](super::LOGGED_LOOKUPS) that follows the status.
    struct BadLookup {
        serial: u32,
        /// One index that was out of range, and the length that it was for; but see
        /// [`OVERFLOWED`](super::OVERFLOWED).
        index: u32,
        limit: u32,
    }

    /// Where `map` finds the values of each input, and then of its output. Axes count from the innermost.
    struct Walk {
        lens: [u32; 8],
        strides: [[u32; 8]; 7],
        offsets: [u32; 8],
        /// The bits of the formula's numbers.
        numbers: [u32; 8],
        rank: u32,
        len: u32,
        /// Whether the output is contiguous and is all of its buffer.
        fills: u32,
        /// Which half of each word a GPU writes, where it stores packed values one by one.
        half: u32,
        /// Names this launch if an integer overflows. The device sets it.
        serial: u32,
    }

    struct Fill {
        len: u32,
        /// Bits; see [`FillOp`].
        a: u32,
        b: u32,
        ceiling: f32,
        seed_low: u32,
        seed_high: u32,
    }

    struct Reduce {
        outer: u32,
        len: u32,
        inner: u32,
        /// The most values in a part. Back ends may deal the values to the parts in any way.
        span: u32,
        /// A multiple of `lanes`; some may be empty.
        parts: u32,
        /// How many neighbouring parts interleave their loads.
        lanes: u32,
        /// Multiplies a sum.
        scale: f32,
    }

    struct Scan {
        outer: u32,
        len: u32,
        inner: u32,
        /// The values in each part but the last.
        span: u32,
        parts: u32,
        /// Names this launch if an integer overflows. The device sets it.
        serial: u32,
    }

    struct Sort {
        rows: u32,
        len: u32,
        /// The length of the runs that are in order after this pass.
        run: u32,
        descending: u32,
    }

    struct Gather {
        /// For `unpack` alone.
        code: Code,
        outer: u32,
        count: u32,
        inner: u32,
        /// The index's strides.
        index_outer: u32,
        index_count: u32,
        index_inner: u32,
        /// The range of this pass: of the table's rows for `gather`, of the indices for `scatter`.
        first: u32,
        rows: u32,
        /// The whole table's rows.
        total: u32,
        /// Which half of each word a GPU's `scatter` writes, if the values are packed.
        half: u32,
        /// Names this launch if it finds an index out of range. The device sets it.
        serial: u32,
    }

    /// Sliding windows over images. Pairs are (height, width).
    struct Windows {
        size: [u32; 2],
        kernel: [u32; 2],
        stride: [u32; 2],
        /// Its arithmetic wraps, so it can be negative.
        padding: [u32; 2],
        dilation: [u32; 2],
        out: [u32; 2],
        planes: u32,
        /// The stored bits of the padding.
        fill: u32,
    }

    /// y[batch, m, n] = Σ a[batch, m, k] · b[batch, n, k].
    struct Matmul {
        /// Offset, then the strides of batch, row and depth.
        a: [u32; 4],
        b: [u32; 4],
        /// If `b` is compressed, this says how, and its strides are unused.
        code: Code,
        batch: u32,
        m: u32,
        n: u32,
        k: u32,
        /// The result fills `n` columns from `y_offset` on, of rows `y_stride` long. Bias and residual
        /// have those longer rows too.
        y_offset: u32,
        y_stride: u32,
        /// For `matvec` alone: whether to apply SwiGLU, the fused norm's epsilon, and the adapter's rank.
        gated: u32,
        eps: f32,
        rank: u32,
        /// With `routes`: the number of the first matrix in `b`, and how many it has. The batch stride of a compressed
        /// `b` counts rows.
        first_matrix: u32,
        matrices: u32,
    }

    struct Group {
        /// All rows' choices, and those of one row.
        len: u32,
        chosen: u32,
        experts: u32,
        tiles: u32,
        tile_rows: u32,
    }

    /// Some rows of one sequence in a recurrent layer. A table of these is on the device, and after them each row's
    /// number in it.
    struct Stretch {
        first_row: u32,
        rows: u32,
        /// The slots of its state before and after these rows. At a sequence's start, the first is `NONE`.
        before: u32,
        after: u32,
    }

    struct ShortConv {
        rows: u32,
        stretches: u32,
        channels: u32,
        taps: u32,
        pitch: u32,
        state_len: u32,
        /// If set, a row is [b, c, x] and its result c · conv(b · x). Otherwise it starts with x, for silu(conv(x)).
        gated: u32,
    }

    struct Delta {
        rows: u32,
        stretches: u32,
        heads: u32,
        key_heads: u32,
        key_dim: u32,
        value_dim: u32,
        gates_at: u32,
        gates_pitch: u32,
        state_at: u32,
        state_len: u32,
        /// For `delta_rule` alone: it takes up to `range` rows of each stretch, from this one on. After the first
        /// launch it continues the state in the slot `after`.
        first: u32,
        range: u32,
    }

    struct Norm {
        rows: u32,
        len: u32,
        eps: f32,
    }

    struct Rope {
        rows: u32,
        heads: u32,
        kv_heads: u32,
        head_dim: u32,
        /// How many of a head's first values turn.
        rotary: u32,
        /// Where each row's span and position start in the table of spans.
        rows_at: u32,
        /// Whether to turn the other way, as the gradient does.
        backwards: u32,
        /// The epsilon of the heads' norms.
        eps: f32,
    }

    /// Some queries of one sequence, and the keys that they attend to. A table of these is on the device.
    struct Span {
        /// Where its queries start among the rows of the result.
        first_row: u32,
        queries: u32,
        /// The first query's position. A key's position is its number.
        position: u32,
        keys: u32,
        /// What the operands' item strides multiply.
        item: u32,
        /// In a paged cache, where its page numbers start in the table. Otherwise, its first row among all keys.
        keys_at: u32,
    }

    struct Attention {
        /// Each operand's offset, and then its strides by item, head and row. In a paged cache the item is the page.
        q: [u32; 4],
        k: [u32; 4],
        v: [u32; 4],
        /// The mask's row is the query's position. Its arithmetic wraps, so a stride can be negative.
        mask: [u32; 4],
        mask_key: u32,
        paged: u32,
        heads: u32,
        kv_heads: u32,
        head_dim: u32,
        value_dim: u32,
        /// A query sees the keys from `behind` before its position to `ahead` after it. Both are below 2^31.
        behind: u32,
        ahead: u32,
        scale: f32,
        /// Unless it is zero, a score becomes cap · tanh(score / cap). There is then no mask.
        cap: f32,
        /// For `rope_attention` alone: the epsilon of the heads' norms, and how many of a head's first values turn.
        eps: f32,
        rotary: u32,
        /// The launch takes these spans, and of each up to `queries` from `first_query` on.
        first_span: u32,
        spans: u32,
        first_query: u32,
        queries: u32,
        /// The most keys that one span's queries see. They are taken in `splits` ranges of `range`.
        keys: u32,
        splits: u32,
        range: u32,
        /// For the gradient alone: the launch adds the `range` keys, or rows of queries, from this one on.
        first_other: u32,
        /// For profiles alone: how many keys a query sees on average.
        mean_keys: u32,
    }

    struct Pick {
        /// The row of the result, and where its `k` candidates start.
        row: u32,
        first: u32,
        k: u32,
        /// From 1e-30 to 1e30.
        temperature: f32,
        top_p: f32,
        /// The least probability, as a share of the likeliest token's.
        min_p: f32,
        /// Uniform in [0, 1).
        random: f32,
    }

    struct Peak {
        /// A multiple of [`PEAK_BLOCK`](super::PEAK_BLOCK).
        len: u32,
        /// A multiple of four.
        turns: u32,
        factor: f32,
        term: f32,
    }

    struct TopK {
        rows: u32,
        len: u32,
        k: u32,
        /// Part `i` of a row starts at `i · len / parts`, and has at least `k` values.
        parts: u32,
    }

    struct Step {
        len: u32,
        learning_rate: f32,
        weight_decay: f32,
        momentum: f32,
        /// 1 − β₁ and 1 − β₂, which f32 holds better than the betas.
        rate1: f32,
        rate2: f32,
        eps: f32,
        /// Zero turns clipping off.
        max_norm: f32,
        stochastic: u32,
        seed_low: u32,
        seed_high: u32,
        stream: u32,
        /// For `begin_step` alone: names this launch if it is one skip too many. The device sets it.
        serial: u32,
    }
}
