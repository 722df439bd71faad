//! The manual's recipes, which the tests follow to the letter.

use std::fs;

use anyhow::{Context, Result};
use podsyncer_lab::stage::checkout;

/// The first block of YAML on a page under `docs/` that holds these words.
pub fn yaml(page: &str, words: &str) -> Result<String> {
    let text = fs::read_to_string(checkout().join("docs").join(page))?;
    text.split("```")
        .filter_map(|block| block.strip_prefix("yaml\n"))
        .find(|block| block.contains(words))
        .map(str::to_owned)
        .with_context(|| format!("{page} has no YAML with {words:?}"))
}
