//! `/v1/completions`, which continues a text without the chat template.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::ApiResult;
use super::ask::{Api, Ask, Head, data, is_cut_off, usage};
use super::chat::{end_of_stream, read_stream_options};
use super::fields::Fields;
use crate::engine::{Answer, Chunk, Logprob, Prompt};

pub(super) struct Completions {
    head: Head,
    choices: usize,
    has_logprobs: bool,
    streams_usage: bool,
    /// For each prompt, what goes before its answers.
    echoes: Vec<String>,
    /// For each answer, the characters of the tokens whose log-probabilities have been given.
    offsets: Vec<usize>,
}

/// A text, a list of ids, or a list of either.
fn read_prompts(fields: &mut Fields) -> ApiResult<Vec<Prompt>> {
    let mut prompts: Vec<Value> = fields.list("prompt")?;
    if prompts.first().is_some_and(Value::is_number) {
        prompts = vec![prompts.into()];
    }
    if prompts.is_empty() {
        return Err(fields.invalid("prompt", "it is missing"));
    }
    let read = |prompt| match prompt {
        Value::String(text) => Ok(Prompt::Text(text)),
        ids => {
            serde_json::from_value(ids).map(Prompt::Tokens).map_err(|error| fields.invalid("prompt", error))
        }
    };
    prompts.into_iter().map(read).collect()
}

impl Completions {
    fn object(&self, choices: Vec<Value>) -> Value {
        let Head { id, created, model } = &self.head;
        json!({ "id": format!("cmpl-{id}"), "object": "text_completion", "created": created, "model": model, "choices": choices })
    }

    fn choice(&mut self, index: usize, text: &str, logprobs: &[Logprob], ended: Option<&Answer>) -> Value {
        let (mut tokens, mut values, mut likeliest, mut offsets) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for found in logprobs {
            tokens.push(&found.text);
            values.push(found.logprob);
            // Tokens that are a part of a character share a key, which the likeliest of them gets.
            likeliest
                .push(found.top.iter().rev().map(|other| (&other.text, other.logprob)).collect::<Value>());
            offsets.push(self.offsets[index]);
            self.offsets[index] += found.text.chars().count();
        }
        let logprobs = json!({ "tokens": tokens, "token_logprobs": values, "top_logprobs": likeliest, "text_offset": offsets });
        let finish_reason = ended.map(|answer| if is_cut_off(answer) { "length" } else { "stop" });
        json!({ "index": index, "text": text, "logprobs": self.has_logprobs.then_some(logprobs), "finish_reason": finish_reason })
    }

    fn event(&mut self, index: usize, text: &str, logprobs: &[Logprob], ended: Option<&Answer>) -> Event {
        let choice = self.choice(index, text, logprobs, ended);
        data(&self.object(vec![choice]))
    }
}

impl Api for Completions {
    fn read(fields: &mut Fields, ask: &mut Ask, head: Head) -> ApiResult<Self> {
        ask.prompts = read_prompts(fields)?;
        ask.choices = fields.take("n")?.unwrap_or(1);
        ask.options.raw = true;
        ask.options.max_tokens = fields.take("max_tokens")?;
        ask.options.logprobs = fields.take("logprobs")?;
        ask.read_stops(fields, "stop")?;
        ask.read_format(fields, "response_format")?;
        fields.only("best_of", ask.choices)?;
        fields.only("suffix", "")?;
        let (echoes, has_logprobs) = (fields.take("echo")?.unwrap_or(false), ask.options.logprobs.is_some());
        if echoes && has_logprobs {
            return Err(fields.invalid(
                "echo",
                "a prompt's log-probabilities are not supported; `brainfloat score` gives them",
            ));
        }
        let echo = |prompt: &Prompt| match prompt {
            Prompt::Text(text) if echoes => Ok(text.clone()),
            Prompt::Tokens(ids) if echoes => ask.model.decode(ids),
            _ => Ok(String::new()),
        };
        let echoes = ask.prompts.iter().map(echo).collect::<Result<_, _>>()?;
        let streams_usage = read_stream_options(fields)?;
        Ok(Self { head, choices: ask.choices, has_logprobs, streams_usage, echoes, offsets: Vec::new() })
    }

    fn whole(&mut self, answers: &[Answer]) -> Value {
        self.offsets = vec![0; answers.len()];
        let mut choices = Vec::new();
        for (index, answer) in answers.iter().enumerate() {
            let text = self.echoes[index / self.choices].clone() + &answer.text;
            choices.push(self.choice(index, &text, &answer.logprobs, Some(answer)));
        }
        let mut object = self.object(choices);
        object["usage"] = usage(answers, self.choices);
        object
    }

    fn start(&mut self, answers: usize, _: usize) -> Vec<Event> {
        self.offsets = vec![0; answers];
        let echoes: Vec<_> =
            (0..answers).map(|index| (index, self.echoes[index / self.choices].clone())).collect();
        let echoes = echoes.into_iter().filter(|(_, echo)| !echo.is_empty());
        echoes.map(|(index, echo)| self.event(index, &echo, &[], None)).collect()
    }

    fn chunk(&mut self, index: usize, chunk: &Chunk) -> Vec<Event> {
        vec![self.event(index, &chunk.text, chunk.logprob.as_slice(), None)]
    }

    fn finish(&mut self, index: usize, answer: &Answer) -> Vec<Event> {
        vec![self.event(index, "", &[], Some(answer))]
    }

    fn end(&mut self, answers: &[Answer]) -> Vec<Event> {
        end_of_stream(self.object(Vec::new()), self.streams_usage.then(|| usage(answers, self.choices)))
    }
}
