use pi_sbx_protocol::limits;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::tools::edit::EditError;

fn edited(original: &[u8], old: &str, new: &str) -> Result<Vec<u8>, EditError> {
    apply(original, &[Edit { old, new }], "f", &CancellationToken::new()).map(|edited| edited.content)
}

#[test]
fn bytes_that_are_not_utf8_are_kept() {
    let cases: [(&[u8], &str, &str, &[u8]); 6] = [
        (b"caf\xe9\nx\n", "x", "y", b"caf\xe9\ny\n"),
        (
            b"caf\xe9 = 1\r\n\xe8\r\n",
            "caf\u{fffd} = 1",
            "caf\u{fffd} = 2\nz",
            b"caf\xe9 = 2\r\nz\r\n\xe8\r\n",
        ),
        (b"x = '\xe9'", "x = '\u{fffd}'", "name = '\u{fffd}'", b"name = '\xe9'"),
        (b"\xe9 a \nb \xe8\n", "a\nb", "c", b"\xe9 c \xe8\n"),
        (b"\xc3\xa9 \xf0\x9f x", "x", "\u{e8}", b"\xc3\xa9 \xf0\x9f \xc3\xa8"),
        (b"caf\xe9!", "\u{fffd}", "e", b"cafe!"),
    ];
    for (original, old, new, expected) in cases {
        assert_eq!(edited(original, old, new).as_deref(), Ok(expected), "{old}");
    }
}

#[test]
fn an_edit_that_would_garble_text_is_refused() {
    assert_eq!(edited(b"a\xe9b", "a\u{fffd}b", "c\u{fffd}d"), Err(EditError::WouldLoseBytes));
    assert_eq!(edited(b"caf\xe9 x", "x", "\u{e9}"), Err(EditError::WouldMixEncodings));
    for wide in [&b"\xff\xfex\0"[..], b"\xfe\xff\0x", b"x\0y\0\n\0", b"\0x\0y\0\n", b"\0\0\xfe\xff\0\0\0x"] {
        assert_eq!(edited(wide, "x", "zz"), Err(EditError::WideEncoding));
    }
}

#[test]
fn white_space_alone_is_counted_as_it_stands() {
    assert_eq!(edited(b"a b c", " ", "-"), Err(EditError::Ambiguous { index: 0, count: 2 }));
    assert_eq!(edited(b"a \nb", " ", "").unwrap(), b"a\nb");
}

#[test]
fn a_body_that_does_not_fit_its_edits_is_refused() {
    for (old_bytes, new_bytes) in [(1, 1), (2, 9), (2, 0)] {
        let tool = Tool::Edit { edits: vec![EditSpan { old_bytes, new_bytes }] };
        assert_refused(call(tool, Path::new("/absent"), "\u{e9}a"), "malformed");
    }
}

#[test]
fn a_change_too_tangled_to_align_still_gets_a_true_patch() {
    let text = |step: usize| (0..20_000).map(|n| format!("{}\n", n * step % 20_011)).collect::<String>();
    let (old, new) = (text(1), text(7919));
    assert!(edit_laws::check(old.as_bytes(), &[Edit { old: &old, new: &new }]));
}

#[test]
fn an_enormous_diff_is_cut_and_the_edit_is_made() {
    let folder = Folder::new();
    let path = folder.file("a", "x\n");
    let new = "y".repeat(limits::DIFF_BYTES);
    let result = edit(&path, "x", &new).unwrap();
    assert_eq!(result.matches("[Diff cut at 30.0MB. The edit was applied in full.]").count(), 2);
    assert_eq!(fs::metadata(&path).unwrap().len(), new.len() as u64 + 1);
}

fn awkward_bytes(pieces: usize) -> impl Strategy<Value = Vec<u8>> {
    let texts =
        ["a", "b", "c", "d", "\n", "\n", "\r", "\r\n", " ", "\u{b2}", "\u{2019}", "\u{feff}", "\u{301}"];
    let choices: Vec<&[u8]> = texts.iter().map(|text| text.as_bytes()).chain([&b"\xe9"[..]]).collect();
    prop::collection::vec(prop::sample::select(choices), 0..pieces).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_edit_obeys_the_laws(parts in prop::collection::vec([awkward_bytes(12), awkward_bytes(6), awkward_bytes(6)], 1..3)) {
        let original: Vec<u8> = parts.iter().flat_map(|[kept, old, _]| [&kept[..], old].concat()).collect();
        let texts: Vec<_> = parts.iter().map(|[_, old, new]| [old, new].map(|text| String::from_utf8_lossy(text))).collect();
        let edits: Vec<_> = texts.iter().map(|[old, new]| Edit { old, new }).collect();
        edit_laws::check(&original, &edits);
    }
}
