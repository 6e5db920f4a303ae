use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;
use std::thread;

use pi_sbx_protocol::limits;
use rustix::fs::{CWD, FileType, Mode};

use super::*;

#[test]
fn what_might_never_end_is_refused() {
    let folder = Folder::new();
    let (pipe, socket) = (folder.path().join("pipe"), folder.path().join("socket"));
    rustix::fs::mknodat(CWD, &pipe, FileType::Fifo, Mode::RWXU, 0).unwrap();
    let _listener = UnixListener::bind(&socket).unwrap();
    for (path, words) in
        [(&*pipe, "is a named pipe"), (&socket, "ENXIO"), (Path::new("/dev/zero"), "is a device")]
    {
        assert_refused(call(READ, path, ""), words);
        assert_refused(call(grep("a", 1.0), path, ""), words);
        assert_refused(call(Tool::Write, path, "a"), words);
        assert_refused(edit(path, "a", "b"), words);
    }
}

#[test]
fn a_file_that_reports_no_size_is_read_to_its_end() {
    let path = Path::new("/proc/filesystems");
    assert_eq!(fs::metadata(path).unwrap().len(), 0);
    assert_eq!(call(READ, path, ""), Ok(fs::read_to_string(path).unwrap()));
}

#[test]
fn a_line_is_found_past_the_size_that_could_be_held() {
    let folder = Folder::new();
    let path = folder.file("log", "");
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(b"\nwanted\nlast", limits::FILE_BYTES as u64).unwrap();
    let text = call(Tool::Read { offset: Some(2.0), limit: Some(1.0) }, &path, "");
    assert_eq!(text.unwrap(), "wanted\n\n[1 more lines in file. Use offset=3 to continue.]");
}

#[test]
fn a_cancel_ends_a_read_of_terabytes() {
    let folder = Folder::new();
    let path = folder.sparse("huge", b"", 8 << 40);
    let cancel = CancellationToken::new();
    thread::scope(|scope| {
        let reading = scope.spawn(|| call_until(&cancel, READ, &path, ""));
        let is_open = |entry: std::io::Result<fs::DirEntry>| {
            fs::read_link(entry.unwrap().path()).is_ok_and(|to| to == path)
        };
        while !fs::read_dir("/proc/self/fd").unwrap().any(is_open) {
            assert!(!reading.is_finished());
        }
        cancel.cancel();
        assert_refused(reading.join().unwrap(), "Operation aborted");
    });
}

#[test]
fn what_is_over_a_limit_is_refused() {
    let folder = Folder::new();
    let image = folder.sparse("image", b"GIF89a", limits::IMAGE_BYTES as u64 + 1);
    assert_refused(call(READ, &image, ""), "over the limit of 64.0MB");
    let text = folder.sparse("text", b"a", limits::FILE_BYTES as u64 + 1);
    let limit = if usize::BITS == 32 { "over the limit of 128.0MB" } else { "over the limit of 256.0MB" };
    assert_refused(edit(&text, "a", "b"), limit);
    let pattern = "a".repeat(limits::PATTERN_BYTES + 1);
    assert_refused(call(grep(&pattern, 1.0), &text, ""), "over the limit of 128.0KB");
    assert_refused(call(Tool::Find { pattern, limit: None }, folder.path(), ""), "over the limit of 128.0KB");
}

#[test]
fn a_large_file_gives_the_lines_at_the_edges_of_its_pieces() {
    let folder = Folder::new();
    // With 64 bytes a line ends where a piece does, and with 61 it goes on in the next.
    for width in [64, 61] {
        let line = |index: usize| format!("{index:0digits$}\n", digits = width - 1);
        let count = (9 << 20) / width;
        let path = folder.file("large", String::from_iter((0..count).map(line)));
        let edges = [1 << 18, 1 << 22, 35 << 18].map(|offset| offset / width);
        for first in edges.into_iter().flat_map(|edge| edge - 2..=edge + 1).chain([0, count - 2]) {
            let read = Tool::Read { offset: Some(first as f64 + 1.0), limit: Some(2.0) };
            let (rest, next) = (count - first - 1, first + 3);
            let notice = format!("\n[{rest} more lines in file. Use offset={next} to continue.]");
            assert_eq!(call(read, &path, ""), Ok(line(first) + &line(first + 1) + &notice));
        }
    }
}
