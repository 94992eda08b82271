//! The bookkeeping of a paged cache: which pages are free, and which hold a sequence's tokens.

use std::collections::BTreeSet;

use crate::kernels::PAGE_TOKENS;
use crate::layers::PROMPT_CHUNK;

/// The pages of all layers that have one window. A page has the same number in each of them.
pub(super) struct Pool {
    /// How many keys a query sees, its own included.
    pub window: Option<usize>,
    /// How many pages there are, and the bytes of one in all the layers and in the largest of them.
    pub capacity: usize,
    pub page_bytes: u64,
    pub widest_page_bytes: u64,
    free: BTreeSet<u32>,
}

/// One sequence's pages in one pool. Those before `first` have slid out of the window, and were given back.
#[derive(Clone, Default)]
pub(super) struct PageTable {
    pub first: usize,
    pub pages: Vec<u32>,
}

impl PageTable {
    /// How many more pages it needs to hold `tokens`.
    pub fn missing(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS).saturating_sub(self.first + self.pages.len())
    }
}

impl Pool {
    pub fn new(window: Option<usize>) -> Self {
        Self { window, capacity: 0, page_bytes: 0, widest_page_bytes: 0, free: BTreeSet::new() }
    }

    pub fn used(&self) -> usize {
        self.capacity - self.free.len()
    }

    pub fn grow_to(&mut self, capacity: usize) {
        self.free.extend(self.capacity as u32..capacity as u32);
        self.capacity = capacity;
    }

    /// The most pages that a sequence of `tokens` holds at once.
    pub fn most_pages(&self, tokens: usize) -> usize {
        let whole = tokens.div_ceil(PAGE_TOKENS);
        self.kept().map_or(whole, |kept| whole.min((kept + PROMPT_CHUNK).div_ceil(PAGE_TOKENS) + 1))
    }

    /// How many past tokens a sliding layer keeps. They are more than its window, so that a chat can go back over the
    /// end of its last answer, which the next prompt may spell with other tokens.
    fn kept(&self) -> Option<usize> {
        self.window.map(|window| window + (window / 4).min(PROMPT_CHUNK))
    }

    /// Gives `table` pages for `tokens`. Enough are free.
    pub fn extend(&mut self, table: &mut PageTable, tokens: usize) {
        for _ in 0..table.missing(tokens) {
            table.pages.push(self.free.pop_first().expect("the pool has grown"));
        }
    }

    /// Takes back the pages after the first `tokens`.
    pub fn truncate(&mut self, table: &mut PageTable, tokens: usize) {
        let kept = tokens.div_ceil(PAGE_TOKENS).saturating_sub(table.first).min(table.pages.len());
        self.free.extend(table.pages.drain(kept..));
        table.first = table.first.min(tokens / PAGE_TOKENS);
    }

    /// Takes back the pages that a sequence of `tokens` has left behind.
    pub fn slide(&mut self, table: &mut PageTable, tokens: usize) {
        let first = self.kept().map_or(0, |kept| tokens.saturating_sub(kept) / PAGE_TOKENS);
        if first > table.first {
            self.free.extend(table.pages.drain(..first - table.first));
            table.first = first;
        }
    }

    /// Whether `table` still has every key that a token at `position` sees.
    pub fn reaches(&self, table: &PageTable, position: usize) -> bool {
        let oldest = self.window.map_or(0, |window| (position + 1).saturating_sub(window));
        oldest / PAGE_TOKENS >= table.first
    }
}
