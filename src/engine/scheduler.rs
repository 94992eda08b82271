//! Decides which tokens run in a step, and which requests have a place in the cache.
//!
//! What prompts have in common at their start, such as a system message, runs only once.
//!
//! A recurrent layer can only go back to where it kept its state. A step therefore ends at each prompt's mark, which is
//! where the next prompt is likely to part from it.
//!
//! The oldest request always goes on. When memory is short, what ended requests left in the cache goes first, and then
//! the youngest request gives its pages back and waits; it runs its text again when another has ended.

use std::collections::VecDeque;
use std::ops::Range;

use super::sampler::Draw;
use super::{Event, Logprob, Request, RequestId};
use crate::base::{Error, Result};
use crate::kernels::PAGE_TOKENS;
use crate::layers::{Cache, SequenceId};

/// A chat template may end a prompt with so many tokens that it leaves out of the next turn's, such as empty reasoning.
const TEMPLATE_TAIL: usize = 8;

/// The most leftovers that the cache grows for.
const MAX_KEPT: usize = 64;

type Events = Vec<(RequestId, Event)>;

/// One request's part of a step.
pub(super) struct Share {
    pub id: RequestId,
    pub sequence: SequenceId,
    pub positions: Range<usize>,
    /// Whether these tokens reach the end of its text, so that the step gives it a new one.
    pub picks: bool,
}

/// A request that has a sequence in the cache.
struct Running {
    request: Request,
    sequence: SequenceId,
    /// How many tokens of its text have run in steps that were accepted.
    settled: usize,
    /// Where a step has to end, or zero.
    mark: usize,
}

/// What a request that has ended left in the cache. A prompt that starts in the same way takes it over.
struct Leftover {
    sequence: SequenceId,
    source: Vec<u32>,
    text: Vec<u32>,
}

pub(super) struct Scheduler {
    pub cache: Cache,
    batch_size: usize,
    /// The most tokens of prompts in one step.
    chunk: usize,
    /// See [`EngineOptions::kept_tokens`](super::EngineOptions::kept_tokens).
    pub kept_tokens: usize,
    /// These three are in order of age, oldest first.
    waiting: VecDeque<Request>,
    running: Vec<Running>,
    leftovers: VecDeque<Leftover>,
    /// Whether memory has been short since a request last ended. None is then started.
    crowded: bool,
}

impl Scheduler {
    pub fn new(cache: Cache, batch_size: usize, chunk: usize) -> Self {
        let (waiting, running, leftovers) = Default::default();
        Self { cache, batch_size, chunk, kept_tokens: 0, waiting, running, leftovers, crowded: false }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    pub fn enqueue(&mut self, request: Request) {
        self.waiting.push_back(request);
    }

    /// A request that is running.
    pub fn find(&mut self, id: RequestId) -> Option<&mut Request> {
        self.running.iter_mut().map(|running| &mut running.request).find(|request| request.id == id)
    }

    /// A request that has a share in the step that is being launched.
    pub fn request_and_cache(&mut self, id: RequestId) -> (&Request, &mut Cache) {
        let at = self.place(id).expect("a request with a share is running");
        (&self.running[at].request, &mut self.cache)
    }

    fn place(&self, id: RequestId) -> Option<usize> {
        self.running.iter().position(|running| running.request.id == id)
    }

    /// The shares of the next step, with their pages reserved. No step is under way. An error concerns the whole device.
    pub fn plan(&mut self, events: &mut Events) -> Result<Vec<Share>> {
        while self.can_start() {
            let request = self.waiting.pop_front().expect("a request waits");
            self.start(request);
        }
        for Running { request, sequence, settled, .. } in &mut self.running {
            *settled = self.cache.announce(*sequence, request.text.len()).min(*settled);
        }
        // A request that may have overflowed runs by itself.
        let suspect =
            self.running.iter().find(|running| running.request.suspect).map(|running| running.request.id);
        let mut prompt_tokens = self.chunk;
        let mut shares = Vec::new();
        let mut at = 0;
        while let Some(&Running { ref request, sequence, settled, mark }) = self.running.get(at) {
            let id = request.id;
            let left = request.text.len() - settled;
            let to_mark = if settled < mark { mark - settled } else { left };
            let count = if left == 1 { 1 } else { to_mark.min(prompt_tokens) };
            if count == 0 || suspect.is_some_and(|suspect| suspect != id) {
                at += 1;
                continue;
            }
            match self.make_room(at, count) {
                Ok(()) => {
                    shares.push(Share {
                        id,
                        sequence,
                        positions: settled..settled + count,
                        picks: count == left,
                    });
                    prompt_tokens -= if left == 1 { 0 } else { count };
                    at += 1;
                }
                Err(error) if error.concerns_device() => return Err(error),
                Err(_) if at > 0 => self.suspend_youngest(),
                Err(error) => self.fail(id, error, events),
            }
        }
        Ok(shares)
    }

    /// The shares of the step after one that is under way, if it can be planned before that one's tokens are known.
    pub fn plan_after(&mut self, shares: &[Share]) -> Option<Vec<Share>> {
        if shares.len() != self.running.len() || self.can_start() {
            return None;
        }
        let mut next = Vec::new();
        for (share, Running { request, .. }) in shares.iter().zip(&self.running) {
            let goes_on = share.picks && self.cache.suits(share.sequence, share.positions.end + 1);
            if share.id != request.id || !goes_on || !request.can_run_ahead() {
                return None;
            }
            self.cache.reserve(share.sequence, 1).ok()?;
            next.push(Share { positions: share.positions.end..share.positions.end + 1, ..*share });
        }
        Some(next)
    }

    /// How each of `shares` that ends with a token draws it.
    pub fn draws(&mut self, shares: &[Share]) -> Vec<Draw<'_>> {
        let mut picking = shares.iter().filter(|share| share.picks).peekable();
        let mut draws = Vec::new();
        for Running { request, .. } in &mut self.running {
            if let Some(share) = picking.next_if(|share| share.id == request.id) {
                draws.push(request.draw(share.positions.end));
            }
        }
        draws
    }

    /// Accepts a share's work, and the token that it ended with. Its request may have been removed meanwhile.
    pub fn advance(&mut self, share: Share, token: Option<(u32, Option<Logprob>)>, events: &mut Events) {
        let Some(at) = self.place(share.id) else { return };
        let Running { request, settled, .. } = &mut self.running[at];
        *settled = share.positions.end;
        request.suspect = false;
        self.cache.settle(share.sequence, *settled);
        events.extend(request.progress(*settled).map(|progress| (share.id, Event::Prompt(progress))));
        let Some((token, logprob)) = token else { return };
        request.text.push(token);
        match request.sampler.accept(token).and_then(|is_last| request.writer.push(token, is_last, logprob)) {
            Ok(chunk) => events.extend(chunk.map(|chunk| (share.id, Event::Chunk(chunk)))),
            Err(error) => return self.fail(share.id, error, events),
        }
        if request.writer.has_ended() {
            events.push((share.id, Event::Finished(self.end(at).writer.into_answer())));
        }
    }

    /// Ends a running request with an error. Nothing of its sequence is used again.
    pub fn fail(&mut self, id: RequestId, error: Error, events: &mut Events) {
        let Some(at) = self.place(id) else { return };
        self.cache.mark_overflowed(self.running[at].sequence);
        self.end(at);
        events.push((id, Event::Failed(error)));
    }

    /// Takes a request out, whether it runs or waits.
    pub fn remove(&mut self, id: RequestId) -> Option<Request> {
        match self.place(id) {
            Some(at) => Some(self.end(at)),
            None => self.waiting.remove(self.waiting.iter().position(|request| request.id == id)?),
        }
    }

    /// Takes every sequence back to what has been accepted.
    pub fn undo(&mut self) {
        for Running { request, sequence, settled, .. } in &mut self.running {
            *settled = self.cache.rewind(*sequence, *settled);
            request.sampler.rewind();
        }
    }

    pub fn forget(&mut self) {
        for leftover in self.leftovers.drain(..) {
            self.cache.close(leftover.sequence);
        }
    }

    /// Whether the oldest waiting request should start now. It holds back while a running one has yet to run more
    /// than a page of their common start, or to reach a mark within it.
    fn can_start(&self) -> bool {
        let places = if self.crowded { 1 } else { self.batch_size };
        let Some(next) = self.waiting.front().filter(|_| self.running.len() < places) else { return false };
        let is_coming = |Running { request, settled, mark, .. }: &Running| {
            let shared = next.tokens_shared_with(&request.source, &request.text);
            if self.cache.is_recurrent() {
                settled < mark && *mark <= shared
            } else {
                shared > settled + PAGE_TOKENS
            }
        };
        !self.running.iter().any(is_coming)
    }

    /// Gives a request a sequence, with as much of its text as the cache already holds.
    fn start(&mut self, mut request: Request) {
        let usable =
            |sequence, source: &[u32], text: &[u32]| match self.cache.suits(sequence, request.text.len()) {
                true => self.cache.reach(sequence, request.tokens_shared_with(source, text)),
                false => 0,
            };
        let with_leftovers =
            self.leftovers.iter().map(|left| usable(left.sequence, &left.source, &left.text));
        let best_leftover = with_leftovers.enumerate().max_by_key(|&(_, shared)| shared);
        let with_running =
            self.running.iter().map(|Running { request: other, sequence, settled, .. }| {
                (*sequence, usable(*sequence, &other.source, &other.text[..*settled]))
            });
        let best_running = with_running.max_by_key(|&(_, shared)| shared);

        // Unless it is kept for another turn, a leftover goes in any case, so that they do not pile up.
        let is_kept = |at: usize, shared: usize| {
            at >= self.spare_leftovers() && self.leftovers[at].text.len() > shared + 1
        };
        let (mut sequence, mut shared) = match best_leftover {
            Some((at, shared)) if is_kept(at, shared) => {
                (self.cache.fork(self.leftovers[at].sequence), shared)
            }
            Some((at, shared)) => (self.leftovers.remove(at).expect("it was just found").sequence, shared),
            None => (self.cache.open(0), 0),
        };
        if let Some((other, more)) = best_running.filter(|&(_, more)| more > shared) {
            self.cache.close(sequence);
            sequence = self.cache.fork(other);
            shared = more;
        }
        let settled = self.cache.rewind(sequence, shared);
        self.cache.limit(sequence, request.most_tokens());
        request.note_reused(settled);
        let mark = if self.cache.is_recurrent() { self.mark_for(&request) } else { 0 };
        self.cache.mark(sequence, mark);
        self.running.push(Running { request, sequence, settled, mark });
    }

    /// The end of what a prompt shares with the next that waits, or else of what the next turn of a chat would.
    fn mark_for(&self, Request { source, text, .. }: &Request) -> usize {
        let shared =
            self.waiting.front().map(|next| next.tokens_shared_with(source, text).min(text.len() - 1));
        shared.filter(|&shared| shared > PAGE_TOKENS).unwrap_or(text.len().saturating_sub(TEMPLATE_TAIL))
    }

    fn end(&mut self, at: usize) -> Request {
        let Running { mut request, sequence, settled, .. } = self.running.remove(at);
        let mut text = std::mem::take(&mut request.text);
        text.truncate(self.cache.rewind(sequence, settled));
        self.cache.limit(sequence, text.len());
        self.leftovers.push_back(Leftover { sequence, source: std::mem::take(&mut request.source), text });
        // Of those that are not kept, there are never more than places.
        for _ in self.batch_size..self.spare_leftovers() {
            self.drop_oldest_leftover();
        }
        self.crowded = false;
        request
    }

    /// How many of the oldest leftovers are past what is kept.
    fn spare_leftovers(&self) -> usize {
        let mut room = self.kept_tokens;
        let fits = |leftover: &&Leftover| {
            room.checked_sub(leftover.text.len().max(1)).map(|left| room = left).is_some()
        };
        self.leftovers.len() - self.leftovers.iter().rev().take(MAX_KEPT).take_while(fits).count()
    }

    fn drop_oldest_leftover(&mut self) {
        let leftover = self.leftovers.pop_front().expect("there is one");
        self.cache.close(leftover.sequence);
    }

    /// Reserves pages for `count` more tokens of a running request, at the cost of younger ones if need be.
    fn make_room(&mut self, at: usize, count: usize) -> Result<()> {
        let sequence = self.running[at].sequence;
        while !self.cache.has_room(sequence, count) && self.spare_leftovers() > 0 {
            self.drop_oldest_leftover();
        }
        loop {
            match self.cache.reserve(sequence, count) {
                Err(Error::OutOfMemory { .. }) if !self.leftovers.is_empty() => self.drop_oldest_leftover(),
                Err(Error::OutOfMemory { .. }) if at + 1 < self.running.len() => self.suspend_youngest(),
                outcome => return outcome,
            }
        }
    }

    fn suspend_youngest(&mut self) {
        let Running { mut request, sequence, .. } = self.running.pop().expect("a request is running");
        self.cache.close(sequence);
        request.sampler.rewind();
        self.waiting.push_front(request);
        self.crowded = true;
    }
}
