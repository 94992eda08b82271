//! Reverse-mode differentiation. Ops attach their own rules; this file only keeps the graph and walks it.
//!
//! Gradients flow in f32 whatever the tensors' types, and are rounded once, at the leaves.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::LocalKey;

use super::Tensor;
use crate::base::{DType, Error, Result};

thread_local! {
    static RECORDING: Cell<bool> = const { Cell::new(true) };
    /// While a node's rules run, its id. What they read must not have changed since.
    static REPLAYED: Cell<u64> = const { Cell::new(u64::MAX) };
}

/// The graph's time: a number above every earlier one, and above zero.
fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    CLOCK.fetch_add(1, Relaxed)
}

fn outdated() -> Error {
    let got = "one from before an optimiser's step or a `copy_from`; compute the loss again";
    Error::argument("backward", "a loss of the current weights", got)
}

/// Whether this thread is within a backward pass, as the second run of a checkpoint is.
pub(crate) fn is_replaying() -> bool {
    REPLAYED.get() != u64::MAX
}

/// Runs `work` without recording gradients on this thread.
pub fn no_grad<T>(work: impl FnOnce() -> T) -> T {
    with_local(&RECORDING, false, work)
}

/// Runs `work` with `local` set to `value`, and restores it afterwards, also after a panic.
fn with_local<V: Copy, T>(local: &'static LocalKey<Cell<V>>, value: V, work: impl FnOnce() -> T) -> T {
    struct Restore<V: Copy + 'static>(&'static LocalKey<Cell<V>>, V);
    impl<V: Copy> Drop for Restore<V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(local, local.replace(value));
    work()
}

/// From an output's gradient to one for each edge. They may still have the axes that were broadcast.
type Backward = Box<dyn Fn(&Tensor) -> Result<Vec<Tensor>> + Send + Sync>;
type Rule = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

pub(super) struct Node {
    /// Grows with time, so an op's id is above its inputs'.
    id: u64,
    /// How often an optimiser has changed this leaf in place.
    version: AtomicU64,
    dtype: DType,
    edges: Vec<Edge>,
    /// `None` for a leaf.
    backward: Option<Backward>,
}

struct Edge {
    input: Arc<Node>,
    shape: Vec<usize>,
    version: u64,
}

impl Edge {
    fn to(input: &Tensor) -> Option<Self> {
        let node = input.0.node.clone().filter(|_| RECORDING.get())?;
        Some(Self { shape: input.shape().to_vec(), version: node.version.load(Relaxed), input: node })
    }
}

impl Drop for Node {
    /// A loop, since recursion would overflow the stack on a deep graph.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.edges);
        // The rule may hold the inputs too. While the edges do, dropping it frees none of them.
        self.backward = None;
        while let Some(edge) = orphans.pop() {
            if let Some(mut node) = Arc::into_inner(edge.input) {
                orphans.append(&mut node.edges);
            }
        }
    }
}

/// The gradient rules of one op, one for each input. A rule for an input that needs no gradient is dropped at
/// once, with all that it captured.
#[derive(Default)]
pub(crate) struct Rules(Vec<(Edge, Rule)>);

impl Rules {
    pub fn on(
        mut self,
        input: &Tensor,
        rule: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        self.0.extend(Edge::to(input).map(|edge| (edge, Box::new(rule) as Rule)));
        self
    }

    pub fn attach(self, output: Tensor) -> Tensor {
        if self.0.is_empty() || !output.dtype().is_float() {
            return output;
        }
        let (edges, rules): (Vec<_>, Vec<_>) = self.0.into_iter().unzip();
        output.with_node(
            edges,
            Some(Box::new(move |gradient| rules.iter().map(|rule| rule(gradient)).collect())),
        )
    }
}

/// Runs `forward` without keeping what it computes on the way, and runs it again when its gradient is needed.
///
/// `forward` must be repeatable, and must get every tensor that needs a gradient through `inputs`.
pub fn checkpoint(
    inputs: &[&Tensor],
    forward: impl Fn(&[Tensor]) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    let edges: Vec<_> = inputs.iter().filter_map(|input| Edge::to(input)).collect();
    let inputs: Vec<_> = inputs.iter().map(|input| (input.detach(), input.requires_grad())).collect();
    // The inputs are outside the graph, so a result inside it has come by a tensor that `forward` captured.
    let output = forward(&inputs.iter().map(|input| input.0.clone()).collect::<Vec<_>>())?;
    if output.requires_grad() {
        return Err(Error::argument(
            "checkpoint",
            "every tensor that needs a gradient in `inputs`",
            "one outside",
        ));
    }
    if edges.is_empty() || !output.dtype().is_float() {
        return Ok(output);
    }
    let backward = move |gradient: &Tensor| {
        let leaf = |(input, tracked): &(Tensor, bool)| match tracked {
            true => input.clone().into_leaf(),
            false => input.clone(),
        };
        let leaves: Vec<_> = inputs.iter().map(leaf).collect();
        let found = with_local(&RECORDING, true, || forward(&leaves))?.propagate(gradient.clone())?;
        let of_leaf = |leaf: &Tensor| match found.find(leaf) {
            Some(gradient) => Ok(gradient.clone()),
            None => leaf.home().with_dtype(DType::F32).zeros(leaf.shape()),
        };
        leaves.iter().filter(|leaf| leaf.requires_grad()).map(of_leaf).collect()
    };
    Ok(output.with_node(edges, Some(Box::new(backward))))
}

/// What [`Tensor::backward`] found.
#[derive(Debug)]
pub struct Gradients(Vec<Reached>);

/// A node's gradient. Lists of these are sorted by id.
struct Reached {
    node: Arc<Node>,
    gradient: Tensor,
}

/// Where `node` is in a list, or else where it belongs.
fn place(list: &[Reached], node: &Node) -> Result<usize, usize> {
    list.binary_search_by_key(&node.id, |reached| reached.node.id)
}

impl std::fmt::Debug for Reached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {:?}", self.node.id, self.gradient)
    }
}

impl Gradients {
    /// The gradient of a tensor from [`Tensor::with_grad`], in its shape and type. It is an error if the loss
    /// does not depend on that tensor.
    pub fn get(&self, leaf: &Tensor) -> Result<&Tensor> {
        self.find(leaf).ok_or_else(|| {
            let got = if leaf.is_leaf() { "one that the loss does not depend on" } else { "another tensor" };
            Error::argument("gradients", "a tensor from `with_grad` that the loss depends on", got)
        })
    }

    /// The gradients of the sum of two losses.
    pub(crate) fn add(mut self, other: Self) -> Result<Self> {
        for reached in other.0 {
            match place(&self.0, &reached.node) {
                Ok(at) => self.0[at].gradient = self.0[at].gradient.add(reached.gradient)?,
                Err(at) => self.0.insert(at, reached),
            }
        }
        Ok(self)
    }

    fn find(&self, leaf: &Tensor) -> Option<&Tensor> {
        Some(&self.0[place(&self.0, leaf.0.node.as_ref()?).ok()?].gradient)
    }
}

/// Autograd.
impl Tensor {
    /// A copy that is a leaf of the graph: `backward` finds its gradient, and an optimiser can update it.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// # let device = brainfloat::Device::new(&Default::default()).await?;
    /// let x = device.tensor(&[1.0, 2.0, 3.0], &[3])?.with_grad()?;
    /// let gradients = x.mul(&x)?.sum(None)?.backward()?;
    /// assert_eq!(gradients.get(&x)?.to_vec().await?, [2.0, 4.0, 6.0]);
    /// # Ok::<_, brainfloat::Error>(()) }).unwrap();
    /// ```
    pub fn with_grad(&self) -> Result<Self> {
        self.expect_float("with_grad")?;
        Ok(self.copied("with_grad", self.dtype())?.into_leaf())
    }

    pub(crate) fn into_leaf(self) -> Self {
        self.with_node(Vec::new(), None)
    }

    /// Whether gradients flow through this tensor.
    pub fn requires_grad(&self) -> bool {
        self.0.node.is_some()
    }

    /// The same values, outside the graph.
    #[must_use]
    pub fn detach(&self) -> Self {
        if self.0.node.is_none() { self.clone() } else { self.view(self.layout().clone()) }
    }

    /// The gradients of this one value with respect to every leaf that it depends on.
    /// The graph lives for as long as its tensors do, so this may be called again.
    pub fn backward(&self) -> Result<Gradients> {
        if self.numel() != 1 {
            return Err(self.wrong_shape("backward", "one value"));
        }
        if !self.requires_grad() {
            return Err(Error::argument(
                "backward",
                "a result of tensors from `with_grad`",
                "one outside the graph",
            ));
        }
        let mut found = self.propagate(self.home().with_dtype(DType::F32).ones(self.shape())?)?;
        for Reached { node, gradient } in &mut found.0 {
            *gradient = gradient.to(node.dtype)?.contiguous()?;
        }
        Ok(found)
    }

    /// The values as they are now, for a read in several slices. While that waits for a GPU, JavaScript can run
    /// an optimiser's step or a `copy_from`, so they are copied. The CPU never lets go of the thread.
    #[cfg(all(feature = "js", target_arch = "wasm32"))]
    pub(crate) fn snapshot(&self, op: &'static str) -> Result<Self> {
        if self.home().is_gpu() { self.copied(op, self.dtype()) } else { Ok(self.detach()) }
    }

    /// Whether an op on this tensor would record its gradient now.
    pub(crate) fn records_gradient(&self) -> bool {
        self.requires_grad() && RECORDING.get()
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.0.node.as_ref().is_some_and(|node| node.backward.is_none())
    }

    /// Whether two tensors are the same node of the graph.
    pub(crate) fn is_same_node(&self, other: &Self) -> bool {
        self.0.node.as_ref().zip(other.0.node.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// Notes that this tensor was changed in place, which outdates the graphs that were built on it.
    pub(crate) fn mark_changed(&self) {
        self.0.node.iter().for_each(|node| _ = node.version.fetch_add(1, Relaxed));
        self.0.storage.changed_at.store(now(), Relaxed);
    }

    /// When its buffer was last changed in place.
    pub(crate) fn changed_at(&self) -> u64 {
        self.0.storage.changed_at.load(Relaxed)
    }

    /// Fails if a gradient rule reads this tensor, and its buffer has changed since the rule was recorded. Edges
    /// cannot tell that of a tensor outside the graph, such as a detached weight.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        if self.changed_at() > REPLAYED.get() { Err(outdated()) } else { Ok(()) }
    }

    /// Attaches the rule of an op that has one input.
    pub(crate) fn with_rule(
        self,
        input: &Self,
        rule: impl Fn(&Self) -> Result<Self> + Send + Sync + 'static,
    ) -> Self {
        Rules::default().on(input, rule).attach(self)
    }

    /// Attaches the rule of an op whose inputs' gradients share their work. The rule gives one for each input
    /// that requires it, in order.
    pub(crate) fn with_joint_rule(
        self,
        inputs: &[&Self],
        rule: impl Fn(&Self) -> Result<Vec<Self>> + Send + Sync + 'static,
    ) -> Self {
        let edges: Vec<_> = inputs.iter().filter_map(|input| Edge::to(input)).collect();
        if edges.is_empty() { self } else { self.with_node(edges, Some(Box::new(rule))) }
    }

    fn with_node(mut self, edges: Vec<Edge>, backward: Option<Backward>) -> Self {
        let node = Node { id: now(), version: AtomicU64::new(0), dtype: self.dtype(), edges, backward };
        Arc::make_mut(&mut self.0).node = Some(Arc::new(node));
        self
    }

    /// The f32 gradient that reaches each leaf, if `gradient` is this tensor's.
    pub(crate) fn propagate(&self, gradient: Self) -> Result<Gradients> {
        let mut pending = Vec::new();
        let mut leaves = Vec::new();
        pending.extend(self.0.node.clone().map(|node| Reached { node, gradient }));
        no_grad(|| {
            // The latest node has had all its uses, so its gradient is complete.
            while let Some(reached) = pending.pop() {
                let Some(backward) = &reached.node.backward else {
                    leaves.push(reached);
                    continue;
                };
                // A checkpoint's second run makes new nodes, which stand for its own older one.
                let recorded = reached.node.id.min(REPLAYED.get());
                let shares = with_local(&REPLAYED, recorded, || backward(&reached.gradient))?;
                for (edge, share) in reached.node.edges.iter().zip(shares) {
                    if edge.input.version.load(Relaxed) != edge.version {
                        return Err(outdated());
                    }
                    let gradient = share.sum_to(&edge.shape)?;
                    match place(&pending, &edge.input) {
                        Ok(at) => pending[at].gradient = pending[at].gradient.add(gradient)?,
                        Err(at) => pending.insert(at, Reached { node: edge.input.clone(), gradient }),
                    }
                }
            }
            leaves.reverse();
            Ok(Gradients(leaves))
        })
    }
}
