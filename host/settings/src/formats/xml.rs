//! XML whose data is all in the text of elements, as Maven's is. A key's name is its path below the root, with dots.

use roxmltree::{Document, Node};

use crate::importer::Importer;
use crate::keys::Keys;

/// Returns the elements that are kept, in a root without attributes.
pub fn filter(importer: &mut Importer, keys: Keys, text: &str) -> Result<String, String> {
    let document = Document::parse(text.trim_start())
        .map_err(|error| format!("line {} is not valid XML", error.pos().row))?;
    let (root, name) = (document.root_element(), document.root_element().tag_name().name());
    Ok(format!("<{name}>\n{}</{name}>\n", filter_children(importer, keys, "", root)))
}

fn filter_children(importer: &mut Importer, keys: Keys, prefix: &str, parent: Node) -> String {
    let mut kept = String::new();
    for element in parent.children().filter(Node::is_element) {
        let name = element.tag_name().name();
        let key = format!("{prefix}{name}");
        let content = if element.children().any(|child| child.is_element()) {
            Some(filter_children(importer, keys, &format!("{key}."), element))
                .filter(|inner| !inner.is_empty())
        } else {
            let text: String =
                element.children().filter(Node::is_text).filter_map(|child| child.text()).collect();
            let value = importer.judge_expanded(keys, &key, text.trim());
            value.map(|value| value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
        };
        kept.extend(content.map(|content| format!("<{name}>{content}</{name}>\n")));
    }
    kept
}
