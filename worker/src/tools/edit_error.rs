//! Why an edit is refused. Pi words most reasons one way for a single edit and another for several.

#[derive(Debug, PartialEq, Eq)]
pub enum EditError {
    Aborted,
    NoEdits,
    Empty { index: usize },
    Missing { index: usize },
    Ambiguous { index: usize, count: usize },
    Overlap { first: usize, second: usize },
    NoChange,
    WideEncoding,
    WouldLoseBytes,
    WouldMixEncodings,
}

impl EditError {
    pub fn message(&self, path: &str, edits: usize) -> String {
        const EXACTLY: &str = "must match exactly including all whitespace and newlines.";
        const UNIQUE: &str = "must be unique. Please provide more context to make it unique.";
        const CONVERT: &str = "Nothing was changed. Convert the file with iconv, or change it with bash.";
        match (self, edits) {
            (Self::Aborted, _) => "Operation aborted".into(),
            (Self::NoEdits, _) => {
                "Edit tool input is invalid. edits must contain at least one replacement.".into()
            }
            (Self::Empty { .. }, 1) => format!("oldText must not be empty in {path}."),
            (Self::Empty { index }, _) => format!("edits[{index}].oldText must not be empty in {path}."),
            (Self::Missing { .. }, 1) => {
                format!("Could not find the exact text in {path}. The old text {EXACTLY}")
            }
            (Self::Missing { index }, _) => {
                format!("Could not find edits[{index}] in {path}. The oldText {EXACTLY}")
            }
            (Self::Ambiguous { count, .. }, 1) => {
                format!("Found {count} occurrences of the text in {path}. The text {UNIQUE}")
            }
            (Self::Ambiguous { index, count }, _) => {
                format!("Found {count} occurrences of edits[{index}] in {path}. Each oldText {UNIQUE}")
            }
            (Self::Overlap { first, second }, _) => format!(
                "edits[{first}] and edits[{second}] overlap in {path}. \
                 Merge them into one edit or target disjoint regions."
            ),
            (Self::NoChange, 1) => format!(
                "No changes made to {path}. The replacement produced identical content. This might indicate \
                 an issue with special characters or the text not existing as expected."
            ),
            (Self::NoChange, _) => {
                format!("No changes made to {path}. The replacements produced identical content.")
            }
            (Self::WideEncoding, _) => {
                format!(
                    "Could not edit file: {path}. It is UTF-16 or UTF-32, and edit works on UTF-8. {CONVERT}"
                )
            }
            (Self::WouldLoseBytes, _) => format!(
                "Could not edit file: {path}. The text to replace has bytes that are not UTF-8 (shown as \u{fffd}), \
                 and they would be lost. Nothing was changed. Edit the text on each side of them separately."
            ),
            (Self::WouldMixEncodings, _) => format!(
                "Could not edit file: {path}. It is not UTF-8 (perhaps Latin-1), so new text that is not ASCII \
                 would be garbled. {CONVERT}"
            ),
        }
    }
}
