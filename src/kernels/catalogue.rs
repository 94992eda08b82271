//! Every kernel, with its parameters and its slots. `I` is an input and `O` an output.
//!
//! This is the only place that lists a kernel's slots. Ops fill them by name, the CPU twin takes them by name, and
//! the shader finds each bound under that name. Tensors are contiguous unless the parameters give strides.

use super::declare::kernels;
use super::formula::Formula;
use super::params::*;

kernels! {
    /// softmax(q · keysᵀ · scale + mask) · values, within each span.
    "attention" Attention(p: Attention) {
        /// These three are strided, with a contiguous last axis.
        q: I,
        keys: I,
        values: I,
        /// u32, the table of spans.
        spans: I,
        /// Strided. A float is added to the score, and an integer of zero hides the key.
        mask: Option<I>,
    } -> {
        /// [rows, heads, value_dim], or with several splits [splits, spans, queries, heads, value_dim].
        y: O,
        /// As `y` with a last axis of two, f32: the largest score, and the sum of the weights relative to it.
        stats: Option<O>,
    }

    /// One of attention's gradients, or one range's share of it.
    "attention_grad" AttentionGrad(op: GradientOf, p: Attention) {
        q: I,
        keys: I,
        values: I,
        spans: I,
        mask: Option<I>,
        /// [rows, heads, value_dim + 4], f32: the result's gradient, the two `stats`, the product of the result
        /// with its gradient, and padding.
        upstream: I,
    } -> {
        /// f32: [rows, heads, head_dim], [keys, kv_heads, head_dim + value_dim] or, zeroed, [rows, heads, keys].
        y: O,
    }

    /// Joins the results that attention gave for several ranges of keys.
    "attention_merge" AttentionMerge(p: Attention) {
        partial: I,
        partial_stats: I,
        spans: I,
    } -> {
        y: O,
        stats: Option<O>,
    }

    /// Decides whether an optimiser step is taken, and how far its gradients are clipped.
    "begin_step" BeginStep(p: Step) {
        /// [1], the sum of all squared gradients.
        squares: I,
    } -> {
        /// [4], f32; see [`STEP_CLOCK`](super::STEP_CLOCK).
        clock: O,
    }

    /// Works out, for each chunk of a delta rule, all that does not depend on the state.
    "delta_gates" DeltaGates(p: Delta) {
        /// f32 [rows, 2 · key_heads · key_dim + heads · value_dim]: the queries, the keys and the values.
        qkv: I,
        /// [rows, gates_pitch]. From `gates_at` on, a row has each head's logit of β, and then of its time step.
        gates: I,
        /// [2, heads]: the logarithm of each head's rate of decay, and the bias of its time step.
        rates: I,
        /// u32, the table of stretches.
        stretches: I,
    } -> {
        /// f32 [rows, heads, DELTA_TERMS], written at the first row of each chunk. `ops/recurrent.rs` has the terms.
        y: O,
    }

    /// The gated delta rule, a chunk of tokens at a time.
    "delta_rule" DeltaRule(p: Delta) {
        qkv: I,
        /// As `delta_gates` gives them.
        terms: I,
        stretches: I,
    } -> {
        /// f32 [rows, heads, value_dim]
        y: O,
        /// f32 [slots, state_len]. From `state_at` on, a slot holds [heads, key_dim, value_dim].
        states: O,
    }

    /// Makes values from nothing.
    "fill" Fill(op: FillOp, p: Fill) {} -> {
        y: O,
    }

    /// The gradient of `unfold`: each pixel sums its copies in all windows.
    "fold" Fold(p: Windows) {
        /// [planes, kernel height, kernel width, out height, out width]
        x: I,
    } -> {
        /// [planes, height, width]
        y: O,
    }

    /// Looks rows up by index. A table in several blocks takes one launch for each.
    "gather" Gather(p: Gather) {
        /// [outer, rows, inner]: the rows from `first` to `first + rows` of a table of `total`.
        x: I,
        /// Strided, u32.
        index: I,
        /// What the launches for earlier blocks found, shaped as `y`.
        earlier: Option<I>,
    } -> {
        /// [outer, count, inner]
        y: O,
    }

    /// Sorts the rows' choices of experts into tiles, each of which has one expert.
    "group" Group(p: Group) {
        /// u32 [rows, chosen]
        choices: I,
    } -> {
        /// u32 [rows, chosen]: where each choice lies among the tiles' rows.
        places: O,
        /// u32 [tiles, tile_rows]: the row that lies there, or zero.
        sources: O,
        /// u32 [tiles]: each tile's expert, or `NONE`.
        routes: O,
    }

    /// Normalises each row to a mean of zero and a variance of one, then scales and shifts it.
    "layer_norm" LayerNorm(p: Norm) {
        /// [rows, len]
        x: I,
        /// [len]
        weight: Option<I>,
        /// [len]
        bias: Option<I>,
    } -> {
        y: O,
        /// [rows, 2], f32: each row's mean, and the factor that gives it a variance of one.
        stats: Option<O>,
    }

    /// Computes, casts or moves value by value. Every slot is strided, and the rest of the output's buffer stays.
    "map" Map(formula: Formula, p: Walk) {
        x0: Option<I>,
        x1: Option<I>,
        x2: Option<I>,
        x3: Option<I>,
        x4: Option<I>,
        x5: Option<I>,
    } -> {
        y: O,
    }

    /// Multiplies matrices, adds the bias and the residual, and rounds once.
    "matmul" Matmul(p: Matmul) {
        /// [batch, m, k], strided.
        a: I,
        /// [batch, n, k], strided; or the tiles of one compressed matrix.
        b: I,
        /// Those of a lossless `b`.
        exceptions: Option<I>,
        /// [y_stride]
        bias: Option<I>,
        /// Shaped as `y`.
        residual: Option<I>,
        /// u32 [batch]: the matrix of `b` that each matrix of `a` meets. One that `b` lacks leaves its result as it is.
        routes: Option<I>,
    } -> {
        /// [batch, m, y_stride]
        y: O,
    }

    /// As `matmul`, for so few rows of `a` that reading `b` is the cost.
    "matvec" Matvec(p: Matmul) {
        a: I,
        b: I,
        exceptions: Option<I>,
        bias: Option<I>,
        residual: Option<I>,
        /// [k], the weight of an RMS norm that `a` goes through first.
        norm: Option<I>,
        /// f32 [m, rank] and [rows of the whole weight, rank]. Their product, an adapter's, is added before the gate.
        /// With them there is room for only two of the four optional inputs above.
        low: Option<I>,
        up: Option<I>,
        routes: Option<I>,
    } -> {
        y: O,
    }

    /// Work that only the hardware limits, for benchmarks to measure against.
    "peak" Peak(p: Peak) {
        /// [len · PEAK_READS], u32. Without it the kernel computes and reads nothing.
        x: Option<I>,
    } -> {
        /// [len]
        y: O,
    }

    /// Draws one row's token from its largest logits.
    "pick" Pick(p: Pick) {
        /// As `top_k` gives them.
        values: I,
        indices: I,
    } -> {
        /// [rows, 3], u32: the token, then the bits of the largest and the smallest logit.
        y: O,
    }

    /// One stage of a reduction along the middle axis.
    "reduce" Reduce(op: ReduceOp, p: Reduce) {
        /// [outer, len, inner]
        x: I,
        /// [outer, inner], which `SumSquares` and `SumExp` subtract first.
        center: Option<I>,
        /// Where each value of `x` stood before the first stage.
        origins: Option<I>,
    } -> {
        /// [outer, parts, inner]
        y: O,
        /// Where each extreme in `y` stood.
        indices: Option<O>,
    }

    /// Divides each row by its root mean square, then scales it.
    "rms_norm" RmsNorm(p: Norm) {
        /// [rows, len]
        x: I,
        /// [len]
        weight: I,
    } -> {
        y: O,
    }

    /// Rotates queries and keys by their positions, and stores keys and values.
    "rope" Rope(p: Rope) {
        /// [rows, heads + 2 kv_heads, head_dim]
        qkv: I,
        /// [rows, rotary], f32: cosines and then sines. Without it nothing turns.
        table: Option<I>,
        /// [2, head_dim], the weights of RMS norms of each query and each key. They need a table.
        norms: Option<I>,
        /// The table of spans, which a cache needs.
        spans: Option<I>,
    } -> {
        /// As `qkv`, or with a cache only the queries.
        y: O,
        /// [pages, 2, kv_heads, PAGE_TOKENS, head_dim]
        cache: Option<O>,
    }

    /// `rope` and `attention` in one launch, for a batch with one new token in each span.
    "rope_attention" RopeAttention(p: Attention) {
        qkv: I,
        table: I,
        norms: Option<I>,
        spans: I,
    } -> {
        y: O,
        stats: Option<O>,
        cache: O,
    }

    /// The gradient of a norm or a softmax of each row.
    "row_grad" RowGrad(op: RowOp, p: Norm) {
        /// [rows, len]
        x: I,
        /// The gradient of the result.
        g: I,
        /// [len], a norm's.
        weight: Option<I>,
        /// [rows], the factors of a norm. Without them they are computed from the epsilon.
        factors: Option<I>,
    } -> {
        y: O,
    }

    /// One stage of a running fold along the middle axis. All slots are f32, or all are i32.
    "scan" Scan(op: CombineOp, p: Scan) {
        /// [outer, len, inner]
        x: I,
        /// [outer, parts, inner], the running fold of `totals`. Without it each part starts afresh.
        before: Option<I>,
    } -> {
        y: Option<O>,
        /// [outer, parts, inner], the last result of each part.
        totals: Option<O>,
    }

    /// Folds each value into the row that its index names. Only `Last` takes other types than f32 and i32.
    "scatter" Scatter(op: CombineOp, p: Gather) {
        /// [outer, count, inner]
        x: I,
        /// Strided, u32.
        index: I,
    } -> {
        /// [outer, total, inner], of the type of `x`.
        y: O,
    }

    /// A causal convolution of each channel by itself, which keeps each sequence's last inputs.
    "short_conv" ShortConv(p: ShortConv) {
        /// [rows, pitch]
        x: I,
        /// [channels, taps]
        weight: I,
        bias: Option<I>,
        stretches: I,
    } -> {
        /// f32 [rows, channels]
        y: O,
        /// f32 [slots, state_len]. A slot starts with [taps − 1, channels].
        states: O,
    }

    /// The softmax of each row, or its logarithm.
    "softmax" Softmax(log: bool, p: Norm) {
        /// [rows, len]
        x: I,
    } -> {
        y: O,
    }

    /// One pass of a stable sort of each row, in which NaN is largest.
    "sort" Sort(p: Sort) {
        /// [rows, len]
        x: I,
        /// The pass before, whose runs are half as long.
        order: Option<I>,
    } -> {
        /// [rows, len], u32: where each value stands in its row of `x`.
        y: O,
    }

    /// One optimiser step on one parameter, in place.
    "step" Step(p: Step) {
        gradient: I,
        /// As `begin_step` left it.
        clock: I,
    } -> {
        weight: O,
        /// The weight in f32, if that is kept.
        master: Option<O>,
        /// AdamW's first moment or SGD's momentum, in f32.
        first: Option<O>,
        /// AdamW's second moment, in f32.
        second: Option<O>,
    }

    /// Finds the largest values in each part of each row.
    "top_k" TopK(p: TopK) {
        /// [rows, len]
        x: I,
        /// u32: where each value of `x` stood before an earlier stage.
        origins: Option<I>,
    } -> {
        /// [rows, parts, k], f32, largest first.
        values: O,
        /// [rows, parts, k], u32: where each stands in its row.
        indices: O,
    }

    /// Lays out every sliding window of an image as a column.
    "unfold" Unfold(p: Windows) {
        /// [planes, height, width]
        x: I,
    } -> {
        /// [planes, kernel height, kernel width, out height, out width]
        y: O,
    }

    /// As `gather`, for whole rows of a compressed matrix.
    "unpack" Unpack(p: Gather) {
        /// Its tiles.
        x: I,
        exceptions: Option<I>,
        /// [count], u32.
        index: I,
        earlier: Option<I>,
    } -> {
        /// [count, inner]
        y: O,
    }
}
