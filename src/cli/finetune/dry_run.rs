//! `finetune --dry-run`.

use crate::{Model, PreviewText, Training};

use crate::cli::Outcome;
use crate::cli::report::print_model_report;
use crate::cli::terminal::{escaped, print};

/// The examples that are shown.
const SHOWN: usize = 3;

pub fn show(model: &Model, training: &Training, json: bool) -> Outcome {
    let preview = training.preview(SHOWN)?;
    if json {
        return print_model_report(model, preview);
    }
    for description in [&preview.data].into_iter().chain(&preview.validation) {
        print(&format!("{}\n", escaped(description, &[])))?;
    }
    print(&format!(
        "Examples: {}. Tokens: {}, of which {} count towards the loss; the longest text has {}. Steps: {}.\n\n",
        preview.examples, preview.tokens, preview.counted_tokens, preview.longest, preview.steps
    ))?;
    print("These are the first examples as the model will see them. The tokens in ⟦ ⟧ count.\n")?;
    for text in &preview.texts {
        print(&format!("\n--- line {}\n{}\n", text.line, marked(text)))?;
    }
    print("\nNothing was trained or written.\n")
}

fn marked(text: &PreviewText) -> String {
    let spans = text
        .spans
        .iter()
        .map(|span| if span.counted { format!("⟦{}⟧", span.text) } else { span.text.clone() });
    spans.collect()
}
