//! An answer as a list of blocks, which is how `/v1/responses` and `/v1/messages` give it.

use crate::engine::{Answer, Chunk};
use crate::text::ToolCall;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Kind {
    Reasoning,
    Text,
    Call { id: String, name: String },
}

#[derive(Clone)]
pub(super) struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
}

/// What happens to a block in a stream.
pub(super) enum Change {
    Open,
    Grow(String),
    Close,
}

/// The blocks that have text.
fn blocks(reasoning: &str, content: &str, calls: &[ToolCall]) -> Vec<Block> {
    let call = |call: &ToolCall| {
        (Kind::Call { id: call.id.clone(), name: call.name.clone() }, call.arguments.clone())
    };
    let all = [(Kind::Reasoning, reasoning.to_owned()), (Kind::Text, content.to_owned())]
        .into_iter()
        .chain(calls.iter().map(call));
    all.filter(|(_, text)| !text.is_empty()).map(|(kind, text)| Block { kind, text }).collect()
}

/// The blocks so far. The last is open.
#[derive(Default)]
pub(super) struct Blocks(pub Vec<Block>);

impl Blocks {
    pub fn of(answer: &Answer) -> Self {
        let mut whole = Self(blocks(&answer.reasoning, &answer.content, &answer.tool_calls));
        whole.finish();
        whole
    }

    /// Gives each change with the number of its block.
    pub fn push(&mut self, chunk: &Chunk) -> Vec<(usize, Change)> {
        let mut changes = Vec::new();
        for Block { kind, text } in blocks(&chunk.reasoning, &chunk.content, &chunk.tool_calls) {
            if self.0.last().is_none_or(|last| last.kind != kind) {
                changes.extend(self.0.len().checked_sub(1).map(|last| (last, Change::Close)));
                changes.push((self.0.len(), Change::Open));
                self.0.push(Block { kind, text: String::new() });
            }
            let last = self.0.len() - 1;
            self.0[last].text += &text;
            changes.push((last, Change::Grow(text)));
        }
        changes
    }

    /// An answer without anything gets an empty text, as clients expect a block.
    pub fn finish(&mut self) -> Vec<(usize, Change)> {
        if self.0.is_empty() {
            self.0.push(Block { kind: Kind::Text, text: String::new() });
            return vec![(0, Change::Open), (0, Change::Close)];
        }
        vec![(self.0.len() - 1, Change::Close)]
    }
}
