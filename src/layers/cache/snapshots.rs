//! The states that one sequence has in its recurrent layers.
//!
//! A state cannot be taken back by a token, as keys can. A sequence can only return to a length at which it kept one.
//! It keeps that of its settled tokens, those of steps that may yet be undone, and one more at a mark.

use super::pages::Pool;
use crate::kernels::NONE;

/// The most slots that a sequence holds: at its mark, at its settled tokens, and for two steps.
pub(super) const MOST_SLOTS: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Snapshots {
    /// The sequence's length and the slot of its state then, shortest first.
    kept: Vec<(usize, u32)>,
    /// The slot that its next step will write.
    spare: Option<u32>,
    /// The last state up to this length outlives those after it.
    pub mark: usize,
}

impl Snapshots {
    /// The longest length up to `len` that it can return to.
    pub fn reach(&self, len: usize) -> usize {
        self.kept.iter().map(|&(at, _)| at).rfind(|&at| at <= len).unwrap_or(0)
    }

    /// How many free slots its next step takes.
    pub fn missing(&self) -> usize {
        self.spare.is_none().into()
    }

    /// Takes those. The pool has them.
    pub fn reserve(&mut self, pool: &mut Pool) {
        self.spare.get_or_insert_with(|| pool.take());
    }

    /// Starts the step that was reserved, which ends at `len`. Gives the slot that it reads, and the one that it writes.
    pub fn step(&mut self, len: usize) -> [u32; 2] {
        let before = self.kept.last().map_or(NONE, |&(_, slot)| slot);
        let after = self.spare.take().expect("the step was reserved");
        self.kept.push((len, after));
        [before, after]
    }

    /// The same states, for another sequence.
    pub fn share(&self, pool: &mut Pool) -> Self {
        pool.hold(self.kept.iter().map(|&(_, slot)| slot));
        Self { spare: None, ..self.clone() }
    }

    /// Gives back the states past `len`.
    pub fn truncate(&mut self, pool: &mut Pool, len: usize) {
        pool.give_back(self.spare.take());
        self.keep(pool, |at| at <= len);
    }

    /// Gives back the states before `len`, but for that of the mark.
    pub fn settle(&mut self, pool: &mut Pool, len: usize) {
        let marked = self.reach(self.mark.min(len));
        self.keep(pool, |at| at >= len || at == marked);
    }

    fn keep(&mut self, pool: &mut Pool, is_wanted: impl Fn(usize) -> bool) {
        pool.give_back(self.kept.extract_if(.., |&mut (at, _)| !is_wanted(at)).map(|(_, slot)| slot));
    }
}
