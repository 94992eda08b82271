//! The flags that name the keys of training data.

use crate::DataOptions;

#[derive(clap::Args)]
pub struct DataKeys {
    /// The key or column that holds the question [default: prompt, instruction or question]
    #[arg(long, value_name = "KEY")]
    prompt_key: Option<String>,
    /// The key or column that holds the answer [default: completion, output, response or answer]
    #[arg(long, value_name = "KEY")]
    completion_key: Option<String>,
    /// The key or column that holds a text to learn whole, or a conversation
    #[arg(long, value_name = "KEY", conflicts_with_all = ["prompt_key", "completion_key"])]
    text_key: Option<String>,
}

impl DataKeys {
    pub fn options(&self) -> DataOptions {
        DataOptions::default()
            .prompt_key(self.prompt_key.clone())
            .completion_key(self.completion_key.clone())
            .text_key(self.text_key.clone())
    }
}
