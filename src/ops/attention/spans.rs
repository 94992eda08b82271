//! The table that tells attention which rows belong together, and where their keys are.

use std::ops::Range;

use crate::base::Result;
use crate::device::Device;
use crate::kernels::{PAGE_TOKENS, SPAN_WORDS, Span};
use crate::tensor::Tensor;

/// Spans of up to this many queries share a launch whatever their lengths. Longer ones do within a factor of two.
const SHORT: u32 = 64;

/// The new tokens of one sequence, and the pages of the cache that hold what they see.
pub(crate) struct PagedSpan<'a> {
    /// The positions of the new tokens.
    pub positions: Range<usize>,
    /// The pages from the `first_page`th of the sequence on. They reach back as far as any window does.
    pub first_page: usize,
    pub pages: &'a [u32],
}

/// The spans of a batch, on the host and on the device.
#[derive(Clone)]
pub(crate) struct Spans {
    list: std::sync::Arc<[Span]>,
    /// u32: the spans; for a paged cache, then each row's span and position, and then the page tables.
    pub(super) table: Tensor,
    pub(super) paged: bool,
}

impl Spans {
    /// `items` spans of `queries` from `position` on, for operands whose first axis is the item.
    pub fn dense(
        device: &Device,
        items: usize,
        queries: usize,
        position: usize,
        keys: usize,
    ) -> Result<Self> {
        let [items, queries, position, keys] = [items, queries, position, keys].map(|n| n as u32);
        let span =
            |item| Span { first_row: item * queries, queries, position, keys, item, keys_at: item * keys };
        Self::new(device, (0..items).map(span).collect(), None)
    }

    /// Whole texts of these lengths, which lie end to end and each attend within themselves.
    pub fn packed(device: &Device, lengths: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut list = Vec::new();
        let mut first_row = 0;
        for length in lengths {
            let queries = length as u32;
            list.push(Span {
                first_row,
                queries,
                position: 0,
                keys: queries,
                item: first_row,
                keys_at: first_row,
            });
            first_row += queries;
        }
        Self::new(device, list, None)
    }

    /// New tokens that lie end to end, and attend to their sequences in a paged cache.
    pub fn paged(device: &Device, sequences: &[PagedSpan]) -> Result<Self> {
        let mut rest = Vec::new();
        for (number, sequence) in sequences.iter().enumerate() {
            rest.extend(sequence.positions.clone().flat_map(|position| [number as u32, position as u32]));
        }
        let mut list = Vec::new();
        let mut first_row = 0;
        for PagedSpan { positions, first_page, pages } in sequences {
            assert!(positions.end <= (first_page + pages.len()) * PAGE_TOKENS, "every token has a page");
            let table_at = sequences.len() as u32 * SPAN_WORDS + rest.len() as u32;
            let [position, keys] = [positions.start, positions.end].map(|n| n as u32);
            let keys_at = table_at.wrapping_sub(*first_page as u32);
            list.push(Span { first_row, queries: keys - position, position, keys, item: first_row, keys_at });
            rest.extend_from_slice(pages);
            first_row += keys - position;
        }
        Self::new(device, list, Some(rest))
    }

    fn new(device: &Device, list: Vec<Span>, rows_and_pages: Option<Vec<u32>>) -> Result<Self> {
        let mut words: Vec<u32> = bytemuck::cast_slice(&list).to_vec();
        let paged = rows_and_pages.is_some();
        if let Some(rest) = rows_and_pages {
            words.extend(rest);
            // Decoding then finds the same buffer step after step, and so the same bind groups.
            words.resize(words.len().next_power_of_two().max(256), 0);
        }
        Ok(Self { table: device.indices(&words, &[words.len()])?, list: list.into(), paged })
    }

    pub(super) fn list(&self) -> &[Span] {
        &self.list
    }

    /// The number of queries in all spans.
    pub(super) fn rows(&self) -> usize {
        self.list.last().map_or(0, |last| (last.first_row + last.queries) as usize)
    }

    /// Runs of spans that are alike enough to share a launch, each with the number of its first.
    pub(super) fn runs(&self) -> impl Iterator<Item = (usize, &[Span])> {
        // A single query has a kernel of its own.
        let class =
            |span: &Span| if span.queries == 1 { 0 } else { span.queries.max(SHORT).next_power_of_two() };
        let mut next = 0;
        self.list.chunk_by(move |a, b| class(a) == class(b)).map(move |run| {
            next += run.len();
            (next - run.len(), run)
        })
    }
}
