//! Stop strings in text that arrives in pieces.

/// Passes text through up to the first stop string, however the pieces divide it.
pub(crate) struct StopFilter {
    stops: Vec<String>,
    /// Text that may yet turn out to begin a stop string.
    held: String,
    /// The stop string that has been met.
    pub met: Option<String>,
}

impl StopFilter {
    /// Empty stop strings are ignored.
    pub(crate) fn new(stops: &[String]) -> Self {
        let stops = stops.iter().filter(|stop| !stop.is_empty()).cloned().collect();
        Self { stops, held: String::new(), met: None }
    }

    /// Returns the text that is now safe to show, and whether a stop string has been met.
    pub(crate) fn push(&mut self, text: &str) -> (String, bool) {
        if self.met.is_some() {
            return (String::new(), true);
        }
        self.held.push_str(text);
        // The match that ends first wins, as it would if the text came a character at a time.
        let matches =
            self.stops.iter().filter_map(|stop| self.held.find(stop).map(|at| (at + stop.len(), at)));
        if let Some((end, at)) = matches.min() {
            self.met = Some(self.held[at..end].to_owned());
            self.held.truncate(at);
            return (self.finish(), true);
        }
        let may_begin_stop = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let safe = self.held.char_indices().map(|(at, _)| at).find(may_begin_stop).unwrap_or(self.held.len());
        (self.held.drain(..safe).collect(), false)
    }

    /// Releases what was held back, once no more text will come.
    pub(crate) fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn holds_back_only_what_could_begin_a_stop() {
        let mut filter = StopFilter::new(&["END".into(), String::new()]);
        assert_eq!(filter.push("the E"), ("the ".into(), false));
        assert_eq!(filter.push("Nd, EN"), ("ENd, ".into(), false));
        assert_eq!(filter.push("D and more"), (String::new(), true));
        assert_eq!(filter.push("still more"), (String::new(), true));
        assert_eq!(filter.finish(), "");
    }

    proptest! {
        #[test]
        fn the_pieces_do_not_matter(stops in vec("[aé🦀]{1,4}", 0..3), pieces in vec("[aé🦀]{0,4}", 0..8)) {
            let text = pieces.concat();
            let mut prefixes = text.char_indices().map(|(at, c)| &text[..at + c.len_utf8()]);
            let cut = prefixes.find_map(|p| stops.iter().filter_map(|stop| p.strip_suffix(stop)).min());

            let mut filter = StopFilter::new(&stops);
            let (shown, stopped): (String, Vec<bool>) = pieces.iter().map(|p| filter.push(p)).unzip();
            prop_assert_eq!(shown + &filter.finish(), cut.unwrap_or(&text));
            prop_assert_eq!(stopped.contains(&true), cut.is_some());
        }
    }
}
