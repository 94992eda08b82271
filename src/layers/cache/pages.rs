//! The bookkeeping of a paged cache: which pages are free, and which hold a sequence's tokens.
//!
//! Sequences that start alike share pages. One that would write to a shared page gets a copy of it first.

use std::collections::BTreeSet;

use super::snapshots::MOST_SLOTS;
use crate::base::Result;
use crate::kernels::PAGE_TOKENS;
use crate::layers::PROMPT_CHUNK;

/// What the pages of a pool hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    /// Keys and values, of which a query sees `window`, its own included.
    Keys { window: Option<usize> },
    /// Each page is the slot for one state of a recurrent layer.
    States,
}

/// The pages of all layers that keep the same content. A page has the same number in each of them.
pub(super) struct Pool {
    pub content: Content,
    /// How many pages there are, and the bytes of one in all the layers and in the largest of them.
    pub capacity: usize,
    pub page_bytes: u64,
    pub widest_page_bytes: u64,
    free: BTreeSet<u32>,
    /// For each page, how many sequences hold it.
    holders: Vec<u32>,
}

/// One sequence's pages in one pool. Those before `first` have slid out of the window, and were given back.
#[derive(Clone, Default)]
pub(super) struct PageTable {
    pub first: usize,
    pub pages: Vec<u32>,
}

impl PageTable {
    /// How many more pages it needs to reach `tokens`.
    fn short_of(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS).saturating_sub(self.first + self.pages.len())
    }
}

impl Pool {
    pub fn new(content: Content) -> Self {
        Self {
            content,
            capacity: 0,
            page_bytes: 0,
            widest_page_bytes: 0,
            free: BTreeSet::new(),
            holders: Vec::new(),
        }
    }

    pub fn used(&self) -> usize {
        self.capacity - self.free.len()
    }

    pub fn grow_to(&mut self, capacity: usize) {
        self.free.extend(self.capacity as u32..capacity as u32);
        self.holders.resize(capacity, 0);
        self.capacity = capacity;
    }

    /// The most pages that a sequence of `tokens` holds at once.
    pub fn most_pages(&self, tokens: usize) -> usize {
        if self.content == Content::States {
            return MOST_SLOTS;
        }
        let whole = tokens.div_ceil(PAGE_TOKENS);
        self.kept().map_or(whole, |kept| whole.min((kept + PROMPT_CHUNK).div_ceil(PAGE_TOKENS) + 1))
    }

    fn window(&self) -> Option<usize> {
        if let Content::Keys { window } = self.content { window } else { None }
    }

    /// How many past tokens a sliding layer keeps. They are more than its window, so that a chat can go back over the
    /// end of its last answer, which the next prompt may spell with other tokens.
    fn kept(&self) -> Option<usize> {
        self.window().map(|window| window + (window / 4).min(PROMPT_CHUNK))
    }

    /// How many free pages it takes for a sequence of `len` tokens to grow to `tokens`.
    pub fn missing(&self, table: &PageTable, len: usize, tokens: usize) -> usize {
        table.short_of(tokens) + usize::from(self.shared_end(table, len).is_some())
    }

    /// Where in `table` the page of position `len` is, if it has one that is shared.
    fn shared_end(&self, table: &PageTable, len: usize) -> Option<usize> {
        let at = len / PAGE_TOKENS - table.first;
        (self.holders[*table.pages.get(at)? as usize] > 1).then_some(at)
    }

    /// Gives a sequence of `len` tokens its own pages for those up to `tokens`. Enough are free.
    /// If one replaces a shared page, `copy(old, new)` has to fill it.
    pub fn extend(
        &mut self,
        table: &mut PageTable,
        [len, tokens]: [usize; 2],
        copy: impl FnOnce(usize, usize) -> Result<()>,
    ) -> Result<()> {
        if let Some(at) = self.shared_end(table, len) {
            let new = *self.free.first().expect("the pool has grown");
            copy(table.pages[at] as usize, new as usize)?;
            let old = std::mem::replace(&mut table.pages[at], self.take());
            self.give_back([old]);
        }
        for _ in 0..table.short_of(tokens) {
            table.pages.push(self.take());
        }
        Ok(())
    }

    /// Gives each of `pages` one more holder.
    pub fn hold(&mut self, pages: impl IntoIterator<Item = u32>) {
        for page in pages {
            self.holders[page as usize] += 1;
        }
    }

    pub fn take(&mut self) -> u32 {
        let page = self.free.pop_first().expect("the pool has grown");
        self.holders[page as usize] = 1;
        page
    }

    pub fn give_back(&mut self, pages: impl IntoIterator<Item = u32>) {
        for page in pages {
            self.holders[page as usize] -= 1;
            if self.holders[page as usize] == 0 {
                self.free.insert(page);
            }
        }
    }

    /// Takes back the pages after the first `tokens`.
    pub fn truncate(&mut self, table: &mut PageTable, tokens: usize) {
        let kept = tokens.div_ceil(PAGE_TOKENS).saturating_sub(table.first).min(table.pages.len());
        self.give_back(table.pages.drain(kept..));
        table.first = table.first.min(tokens / PAGE_TOKENS);
    }

    /// Takes back the pages that a sequence of `tokens` has left behind.
    pub fn slide(&mut self, table: &mut PageTable, tokens: usize) {
        let first = self.kept().map_or(0, |kept| tokens.saturating_sub(kept) / PAGE_TOKENS);
        if first > table.first {
            self.give_back(table.pages.drain(..first - table.first));
            table.first = first;
        }
    }

    /// Whether `table` still has every key that a token at `position` sees.
    pub fn reaches(&self, table: &PageTable, position: usize) -> bool {
        let oldest = self.window().map_or(0, |window| (position + 1).saturating_sub(window));
        oldest / PAGE_TOKENS >= table.first
    }
}
