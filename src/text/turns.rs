//! Finds the tokens from which a chat template builds turns, by having it write a short conversation.

use tokenizers::{OffsetReferential, OffsetType, Tokenizer};

use super::template::ChatTemplate;
use super::{Conversation, Message};

/// Stand-ins that no template writes by itself.
const QUESTION: &str = "\u{E000}";
const ANSWER: &str = "\u{E001}";

/// All are empty where the template is missing or fails.
pub(super) struct TurnTokens {
    /// Every one that it writes. Some tokenizers, such as DeepSeek's, do not call these special.
    pub all: Vec<u32>,
    /// Those between an answer and the next question.
    pub separators: Vec<u32>,
    /// The one that ends an answer.
    pub end: Option<u32>,
}

impl TurnTokens {
    pub fn find(tokenizer: &Tokenizer, template: &ChatTemplate) -> Self {
        let render = |messages: &[Message]| {
            let conversation = Conversation { messages, tools: None, asks: false };
            template.render(conversation, Default::default()).unwrap_or_default()
        };
        let turns =
            [Message::system("."), Message::user("."), Message::assistant(ANSWER), Message::user(QUESTION)];
        let answered = render(&turns[1..3]);
        let continued = render(&turns[1..]);
        // A template may refuse a system message.
        let with_system = render(&turns);

        let after_answer = |text: &str| {
            let rest = text.split_once(ANSWER).unwrap_or_default().1;
            markup_in(tokenizer, rest.split(QUESTION).next().unwrap_or_default())
        };
        let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let ends = after_answer(&answered);
        Self {
            all: [markup_in(tokenizer, &continued), markup_in(tokenizer, &with_system)].concat(),
            separators: after_answer(&continued),
            end: ends.iter().find(|id| added[id].special).or(ends.first()).copied(),
        }
    }
}

/// The added tokens in `text` that are special or look like tags. Others are words or runs of white space.
fn markup_in(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    /// No template writes more around one exchange, and the work has to be small whatever it does.
    const MOST_BYTES: usize = 64 << 10;
    let text = &text[..text.floor_char_boundary(MOST_BYTES)];
    let vocabulary = tokenizer.get_added_vocabulary();
    let splits = vocabulary.extract_and_normalize(tokenizer.get_normalizer(), text);
    let splits = splits.get_splits(OffsetReferential::Original, OffsetType::None);
    let ids = splits.into_iter().flat_map(|(_, _, tokens)| tokens.iter().flatten()).map(|token| token.id);
    let is_markup = |id: &u32| {
        let token = &vocabulary.get_added_tokens_decoder()[id];
        token.special || token.content.starts_with(['<', '['])
    };
    ids.filter(is_markup).collect()
}
