//! Many prompts, answered together.

use super::{Answer, EngineOptions, Event, GenerateOptions, Prompt};
use crate::base::Result;
use crate::models::Model;

impl Model {
    /// Answers all of `prompts`, [`batch_size`](GenerateOptions::batch_size) at a time, and gives a result for each
    /// in their order. A prompt that is refused or that overflows has an error of its own, and the others are still
    /// answered. The outer error is for bad options and for a device that fails.
    ///
    /// ```no_run
    /// # pollster::block_on(async {
    /// # use brainfloat::{Device, Model};
    /// # let device = Device::new(&Default::default()).await?;
    /// let model = Model::load(&device, "HuggingFaceTB/SmolLM2-135M-Instruct", &Default::default()).await?;
    /// for answer in model.generate_batch(["Name a colour.", "Name a fruit."], &Default::default()).await? {
    ///     println!("{}", answer?.text);
    /// }
    /// # Ok::<_, brainfloat::Error>(()) }).unwrap();
    /// ```
    pub async fn generate_batch(
        &self,
        prompts: impl IntoIterator<Item = impl Into<Prompt>>,
        options: &GenerateOptions,
    ) -> Result<Vec<Result<Answer>>> {
        super::Settings::new(self, options)?;
        let mut engine = self.engine(&EngineOptions::default().batch_size(options.batch_size))?;
        let mut results = Vec::new();
        // For each request, the number of its prompt.
        let mut places = Vec::new();
        for (place, prompt) in prompts.into_iter().enumerate() {
            let submitted = engine.submit(prompt, options);
            places.extend(submitted.is_ok().then_some(place));
            results.push(submitted.map(|_| Answer::default()));
        }
        while !engine.is_idle() {
            for (id, event) in engine.step().await? {
                match event {
                    Event::Finished(answer) => results[places[id.index()]] = Ok(answer),
                    Event::Failed(error) => results[places[id.index()]] = Err(error),
                    Event::Prompt(_) | Event::Chunk(_) => {}
                }
            }
        }
        Ok(results)
    }
}
