use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use rustix::fs::{OFlags, XattrFlags};

use super::*;
use crate::tools::ToolError;
use crate::tools::refresh::CacheRefresher;
use crate::tools::save::{Original, SaveTarget};

#[test]
fn a_reader_sees_the_old_content_whole() {
    let folder = Folder::new();
    let path = folder.file("a", "old");
    let reader = fs::File::open(&path).unwrap();
    call(Tool::Write, &path, "new").unwrap();
    assert_eq!(std::io::read_to_string(reader).unwrap(), "old");
    assert_eq!(fs::read(&path).unwrap(), b"new");
    assert_eq!(folder.names(), ["a"]);
}

#[test]
fn mode_and_attributes_survive() {
    let folder = Folder::new();
    let path = folder.file("a", "old");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o4751)).unwrap();
    rustix::fs::setxattr(&path, "user.note", b"kept", XattrFlags::empty()).unwrap();
    edit(&path, "old", "new").unwrap();
    let mut value = [0; 4];
    rustix::fs::getxattr(&path, "user.note", &mut value).unwrap();
    assert_eq!((&value, fs::metadata(&path).unwrap().mode() & 0o7777), (b"kept", 0o4751));
}

#[test]
fn a_file_gains_no_access_list_from_its_folder() {
    let folder = Folder::new();
    let path = folder.file("a", "old");
    // Version 2, then owner, one named user, group, mask and others.
    let entry = |tag: u8, id: u32| [[tag, 0, 6, 0], id.to_le_bytes()].concat();
    let user = rustix::process::getuid().as_raw();
    let list =
        [vec![2, 0, 0, 0], entry(1, !0), entry(2, user), entry(4, !0), entry(16, !0), entry(32, !0)].concat();
    rustix::fs::setxattr(folder.path(), "system.posix_acl_default", &list, XattrFlags::empty()).unwrap();
    call(Tool::Write, &path, "new").unwrap();
    let found = rustix::fs::getxattr(&path, "system.posix_acl_access", &mut [0u8; 0]);
    assert_eq!(found, Err(rustix::io::Errno::NODATA));
}

#[test]
fn every_name_of_a_file_sees_each_change() {
    let folder = Folder::new();
    let path = folder.file("a", "1 2 3");
    let (hard, soft) = (folder.path().join("hard"), folder.path().join("soft"));
    fs::hard_link(&path, &hard).unwrap();
    symlink("a", &soft).unwrap();
    edit(&hard, "1", "a longer start").unwrap();
    edit(&soft, " 2 3", "").unwrap();
    assert_eq!([&path, &hard].map(|name| fs::read_to_string(name).unwrap()), ["a longer start"; 2]);
    assert!(soft.is_symlink());
}

#[test]
fn a_cancelled_save_changes_nothing() {
    let folder = Folder::new();
    let (alone, linked) = (folder.file("alone", "old"), folder.file("linked", "old"));
    fs::hard_link(&linked, folder.path().join("twin")).unwrap();
    let cancel = CancellationToken::new();
    cancel.cancel();
    for path in [alone, linked] {
        let refresher = CacheRefresher::of(&path);
        let target = SaveTarget::resolve(&path, &refresher).unwrap();
        let outcome = target.replace(target.open(OFlags::RDWR).unwrap(), b"new", &cancel);
        assert!(matches!(outcome, Err(ToolError::Aborted)));
        assert_eq!(fs::read(&path).unwrap(), b"old");
    }
    let path = folder.path().join("new/deep/a");
    let outcome = crate::tools::write::run(&path, &CacheRefresher::of(&path), "a", b"new", &cancel);
    assert!(matches!(outcome, Err(ToolError::Aborted)));
    assert_eq!(folder.names(), ["alone", "linked", "twin"]);
}

#[test]
fn an_edit_does_not_replace_what_another_program_saved_after_the_read() {
    let folder = Folder::new();
    let (alone, linked) = (folder.file("alone", "old"), folder.file("linked", "old"));
    fs::hard_link(&linked, folder.path().join("twin")).unwrap();
    for path in [alone, linked] {
        let refresher = CacheRefresher::of(&path);
        let target = SaveTarget::resolve(&path, &refresher).unwrap();
        let original = Original { is_read: true, ..target.open(OFlags::RDWR).unwrap() };
        fs::write(&path, "theirs").unwrap();
        let outcome = target.replace(original, b"ours", &CancellationToken::new());
        assert!(matches!(outcome, Err(ToolError::ChangedMeanwhile(_))));
        assert_eq!(fs::read(&path).unwrap(), b"theirs");
    }
    assert_eq!(folder.names(), ["alone", "linked", "twin"]);
}

#[test]
fn a_write_in_place_fails_if_the_name_has_gone_to_another_file() {
    let folder = Folder::new();
    let path = folder.file("a", "old");
    fs::hard_link(&path, folder.path().join("twin")).unwrap();
    let refresher = CacheRefresher::of(&path);
    let target = SaveTarget::resolve(&path, &refresher).unwrap();
    let original = target.open(OFlags::RDWR).unwrap();
    fs::rename(folder.file("theirs", "theirs"), &path).unwrap();
    let outcome = target.replace(original, b"ours", &CancellationToken::new());
    assert!(matches!(outcome, Err(ToolError::ReplacedMeanwhile(_))));
}

#[test]
fn a_write_sweeps_up_temp_files_and_nothing_else() {
    let folder = Folder::new();
    folder.file(".pi-sbx-0123456789abcdef.tmp", "left by a kill");
    folder.file(".pi-sbx-notes.tmp", "the user's");
    call(Tool::Write, &folder.path().join("a"), "new").unwrap();
    assert_eq!(folder.names(), [".pi-sbx-notes.tmp", "a"]);
}

#[test]
fn a_path_near_the_longest_is_saved() {
    let folder = Folder::new();
    let mut path = folder.path().to_owned();
    while path.as_os_str().len() < libc::PATH_MAX as usize - 20 {
        path.push("0123456789");
    }
    path.push("a");
    call(Tool::Write, &path, "old").unwrap();
    edit(&path, "old", "new").unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"new");
}

#[test]
fn a_sparse_file_is_edited_as_its_bytes() {
    let folder = Folder::new();
    let path = folder.sparse("a", b"old\n", 1 << 20);
    edit(&path, "old", "new").unwrap();
    assert!(fs::read(&path).unwrap() == [&b"new\n"[..], &vec![0; (1 << 20) - 4]].concat());
}
