//! `finetune --dry-run`.

use brainfloat::{PreviewText, Training};
use serde_json::json;

use crate::Outcome;
use crate::terminal::{escaped, print};

/// The examples that are shown.
const SHOWN: usize = 3;

/// The run's counts, with its preview.
pub fn report(training: &Training) -> Outcome<serde_json::Value> {
    let mut object = json!(training.preview(SHOWN)?);
    let report = training.report();
    object["steps"] = report.steps.into();
    object["examples"] = report.examples.into();
    object["skipped"] = report.skipped.into();
    object["truncated"] = report.truncated.into();
    object["validation_skipped"] = report.validation_skipped.into();
    Ok(object)
}

pub fn show(training: &Training) -> Outcome {
    let preview = training.preview(SHOWN)?;
    let report = training.report();
    for description in [&preview.data].into_iter().chain(&preview.validation) {
        print(&format!("{}\n", escaped(description, &[])))?;
    }
    print(&format!(
        "Examples: {}. Tokens: {}, of which {} count towards the loss; the longest text has {}. Steps: {}.\n\n",
        report.examples, preview.tokens, preview.counted_tokens, preview.longest, report.steps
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
