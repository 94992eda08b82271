//! One step of the engine: a batch through the model, and a token for each request that is ready for one.
//!
//! On a GPU the engine stays a step ahead of the host: the next step takes its ids from the device, and is submitted
//! before this one's tokens are read. If an answer ends here after all, its row of that step is wasted.
//!
//! The device only counts overflows, since a count for each row would slow every kernel. When the count moves, the
//! step is undone and each of its requests runs once by itself, which shows whose overflow it was.

use futures_util::future::OptionFuture;

use super::overflow::{not_finite, overflowed};
use super::sampler::pick;
use super::scheduler::Share;
use super::{Engine, Logprob, logprobs};
use crate::base::{BoxFuture, Result};
use crate::layers::Input;
use crate::ops::{Picked, Token};
use crate::tensor::Tensor;

/// A step that the device has been given.
pub(super) struct Step {
    shares: Vec<Share>,
    /// A row for each share that ends with a token.
    picked: Option<Picked>,
    /// Waits for the step, and gives those tokens.
    reading: BoxFuture<'static, Result<Vec<Token>>>,
    /// One for each of them, which is set if its request wants it.
    logprobs: Vec<Option<BoxFuture<'static, Result<Logprob>>>>,
}

impl Engine {
    /// Submits the next step to the device, unless that has been done or there is nothing to do.
    pub(crate) async fn start_step(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.interrupted, true) {
            self.undo();
        }
        self.ahead.take_if(|step| step.shares.iter().all(|share| self.scheduler.find(share.id).is_none()));
        if self.ahead.is_none() {
            let shares = self.scheduler.plan(&mut self.events)?;
            if !shares.is_empty() {
                self.ahead = Some(self.launch_from_host(shares).await?);
            }
        }
        self.interrupted = false;
        Ok(())
    }

    /// Waits for `step`, and passes its tokens to the requests.
    pub(super) async fn finish_step(&mut self, step: Step) -> Result<()> {
        let Step { shares, picked, reading, logprobs } = step;
        // The CPU has nothing to overlap, and an audit would count a wasted step.
        if let Some(picked) = picked.filter(|_| self.model.device().is_gpu() && !self.probe.is_on())
            && let Some(next) = self.scheduler.plan_after(&shares)
        {
            self.ahead = Some(self.launch(next, picked.tokens()).await?);
        }
        let mut tokens = Vec::new();
        for (token, logprob) in reading.await?.into_iter().zip(logprobs) {
            tokens.push((token, OptionFuture::from(logprob).await.transpose()?));
        }
        let mut tokens = tokens.into_iter();

        let overflows = self.model.device().overflows();
        if std::mem::replace(&mut self.overflows, overflows) != overflows {
            self.blame(&shares);
            return Ok(());
        }
        for share in shares {
            let token = if share.picks { tokens.next() } else { None };
            if token.as_ref().is_some_and(|(token, _)| !token.is_finite()) {
                self.scheduler.fail(share.id, not_finite(), &mut self.events);
            } else {
                self.scheduler.advance(
                    share,
                    token.map(|(token, logprob)| (token.id, logprob)),
                    &mut self.events,
                );
            }
        }
        Ok(())
    }

    /// Deals with an overflow on the device, which may have been in a step of these `shares`.
    fn blame(&mut self, shares: &[Share]) {
        self.undo();
        for share in shares {
            match self.scheduler.find(share.id) {
                Some(request) if request.suspect => {
                    let error = overflowed(&self.model, self.activations);
                    self.scheduler.fail(share.id, error, &mut self.events);
                }
                Some(request) => request.suspect = true,
                None => {}
            }
        }
    }

    /// Takes back all work whose results have not been accepted.
    fn undo(&mut self) {
        self.ahead = None;
        self.scheduler.undo();
    }

    async fn launch_from_host(&mut self, shares: Vec<Share>) -> Result<Step> {
        let device = self.model.device().clone();
        if self.scheduler.find(shares[0].id).is_some_and(|request| request.suspect) {
            // Sets aside the overflows of all earlier work, so that one in this step is surely this request's.
            device.synchronize().await?;
            self.overflows = device.overflows();
        }
        let mut ids = Vec::new();
        for share in &shares {
            let (request, cache) = self.scheduler.request_and_cache(share.id);
            if share.positions.start == 0 {
                let sequence = (cache, share.sequence);
                self.model.network().encode(&request.source, sequence, self.activations, &mut self.probe)?;
            }
            ids.extend_from_slice(&request.text[share.positions.clone()]);
        }
        self.launch(shares, device.indices(&ids, &[ids.len()])?).await
    }

    async fn launch(&mut self, shares: Vec<Share>, ids: Tensor) -> Result<Step> {
        let network = self.model.network();
        let counts: Vec<_> = shares.iter().map(|share| (share.sequence, share.positions.len())).collect();
        let batch = self.scheduler.cache.batch(&counts, Input::Ids(ids), self.activations)?;
        let hidden = network.forward(&batch, Some(&self.scheduler.cache), &mut self.probe)?;

        let Some(last_rows) = last_rows(&hidden, &shares)? else {
            let device = self.model.device().clone();
            let reading = Box::pin(async move {
                device.synchronize().await?;
                Ok(Vec::new())
            });
            return Ok(Step { shares, picked: None, reading, logprobs: Vec::new() });
        };
        let logits = network.logits(&last_rows)?;
        let mut draws = self.scheduler.draws(&shares);
        let picked = pick(&logits, &mut draws).await?;
        let mut logprobs = Vec::new();
        for (row, draw) in draws.iter().enumerate() {
            let read = |count| {
                let tokenizer = self.model.tokenizer().ok().cloned();
                logprobs::read(
                    &logits.narrow(0, row, 1),
                    &picked.tokens().narrow(0, row, 1),
                    count,
                    tokenizer,
                )
            };
            logprobs.push(draw.sampler.logprobs.map(read).transpose()?);
        }
        // The read goes in the same submission as the step.
        Ok(Step { shares, reading: picked.read()?, picked: Some(picked), logprobs })
    }
}

/// The last row of `hidden` of each share that ends with a token, if any does.
fn last_rows(hidden: &Tensor, shares: &[Share]) -> Result<Option<Tensor>> {
    let mut rows = Vec::new();
    let mut end = 0;
    for share in shares {
        end += share.positions.len();
        rows.extend(share.picks.then_some(end as u32 - 1));
    }
    match rows[..] {
        [] => Ok(None),
        [first, .., last] if (last - first) as usize >= rows.len() => {
            hidden.index_select(0, &hidden.home().indices(&rows, &[rows.len()])?).map(Some)
        }
        [first, ..] => Ok(Some(hidden.narrow(0, first as usize, rows.len()))),
    }
}
