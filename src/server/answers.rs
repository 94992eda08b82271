//! The way of a request's answers back to its client: whole, or as a stream of events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::UnboundedReceiver;

use super::ask::{Api, Ask};
use super::state::{Served, Shared};
use super::worker::{Update, Work};
use super::{ApiError, ApiResult, json_response};
use crate::engine::Answer;

/// The answers to one request, as they come.
struct Answers<A> {
    api: A,
    updates: UnboundedReceiver<Update>,
    answers: Vec<Answer>,
    unfinished: usize,
}

impl<A: Api> Answers<A> {
    /// The events for the next update.
    async fn next(&mut self, streams: bool) -> ApiResult<Vec<Event>> {
        let mut events = Vec::new();
        match self.updates.recv().await {
            Some(Update::Chunk(index, chunk)) => {
                self.api.note(&chunk);
                if streams {
                    events = self.api.chunk(index, &chunk);
                }
            }
            Some(Update::Finished(index, answer)) => {
                self.answers[index] = answer;
                self.unfinished -= 1;
                if streams {
                    events = self.api.finish(index, &self.answers[index]);
                }
                if streams && self.unfinished == 0 {
                    events.extend(self.api.end(&self.answers));
                }
            }
            Some(Update::Failed(error)) => return Err(error),
            Some(_) => {}
            None => return Err(ApiError::broken()),
        }
        Ok(events)
    }

    async fn next_events(mut self) -> Option<(Vec<Event>, Self)> {
        if self.unfinished == 0 {
            return None;
        }
        let events = self.next(true).await.unwrap_or_else(|error| {
            self.unfinished = 0;
            vec![self.api.fail(&error)]
        });
        Some((events, self))
    }
}

pub(super) async fn answer<A: Api>(State(shared): State<Arc<Shared>>, body: Body) -> ApiResult<Response> {
    let read = |served: &Served, fields| {
        let (ask, api) = Ask::read::<A>(served, fields)?;
        Ok((api, ask.streams, ask.prepare()?))
    };
    let ((api, streams, sequences), place) = shared.read(body, read).await?;
    let (count, prompt_tokens) = (sequences.len(), sequences[0].0.len());
    let updates = shared.submit(Work::Generate(sequences), place).await?;
    let mut answers = Answers { api, updates, answers: vec![Answer::default(); count], unfinished: count };
    if !streams {
        while answers.unfinished > 0 {
            answers.next(false).await?;
        }
        return Ok(json_response(&answers.api.whole(&answers.answers)));
    }
    let first = stream::iter(answers.api.start(count, prompt_tokens));
    let events = first.chain(stream::unfold(answers, Answers::next_events).flat_map(stream::iter));
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::default()).into_response())
}
