//! Small guests: little memory, a small temporary folder, and 32-bit numbers.

use std::fs;

use pi_sbx_protocol::*;

use crate::support::*;

const MIB: usize = 1 << 20;
const READ: Tool = Tool::Read { offset: None, limit: None };
const EDIT: Tool = Tool::Edit { edits: Vec::new() };

fn grep(context: f64) -> Tool {
    let (pattern, context) = ("hit".into(), Some(context));
    Tool::Grep { pattern, glob: None, ignore_case: false, literal: false, context, limit: None }
}

/// A worker that is told that its machine has 128 MiB.
async fn small_worker(fixture: Fixture, options: &[&str]) -> Worker {
    fixture.write("meminfo", "MemTotal:  131072 kB\n");
    let meminfo = fixture.text("meminfo");
    fixture.sandboxed(&[&["--ro-bind", &meminfo, "/proc/meminfo"], options].concat()).start().await
}

#[tokio::test]
async fn what_would_not_fit_in_memory_is_refused_with_the_cause() {
    let worker = small_worker(Fixture::new(), &[]).await;
    let (fits, too_much) = ("x".repeat(8 * MIB), "x".repeat(8 * MIB + 1));
    let edit = || Tool::Edit { edits: vec![EditSpan { old_bytes: 1, new_bytes: 0 }] };
    assert_eq!(text(worker.tool(Tool::Write, "a", &fits).await), "Successfully wrote to a");
    worker.fixture.write("work/b.gif", &format!("GIF89a{fits}"));
    for (tool, path, body, limit) in [
        (Tool::Write, "a", too_much.as_str(), "8.0MB"),
        (EDIT, "a", &fits, "2.0MB"),
        (bash(), "", &too_much, "8.0MB"),
        (edit(), "b.gif", "G", "8.0MB"),
        (READ, "b.gif", "", "8.0MB"),
        (grep(0.0), "a", "", "4.0MB"),
    ] {
        let refusal = text(worker.tool(tool, path, body).await);
        let wanted = format!("over the limit of {limit} in a sandbox with 128.0MB of memory");
        assert!(refusal.contains(&wanted), "{refusal:.300}");
    }
    assert!(worker.fixture.read("work/a") == fits);

    worker.fixture.write("work/a", &format!("G{}", &fits[..3 * MIB]));
    let diff = String::from_utf8(worker.tool(edit(), "a", "G").await.body).unwrap();
    assert!(diff.contains("[Diff cut at 2.0MB in a sandbox with 128.0MB of memory. The edit was applied"));
}

#[tokio::test]
async fn saved_output_leaves_half_of_a_small_folder_and_most_of_the_memory() {
    // The folder's size decides, and then the memory's.
    for size in [64 * MIB, 1024 * MIB] {
        let fixture = Fixture::new();
        let temporary = fixture.text("tmp");
        let worker = small_worker(fixture, &["--size", &size.to_string(), "--tmpfs", &temporary]).await;
        for _ in 0..3 {
            assert!(worker.bash("head -c 16M /dev/zero | tr '\\0' '\\n'").await.contains("Full output: "));
        }
        let over = worker.bash("yes | head -c 17M").await;
        assert!(over.ends_with("it is over the limit of 16.0MB; redirect it to a file]"), "{size}");
        assert_eq!(worker.bash("ls $TMPDIR | wc -l").await, "2\n");
    }
}

#[tokio::test]
async fn numbers_past_32_bits_do_not_wrap() {
    let worker = Worker::start().await;
    worker.fixture.write("work/a", "1\nhit\n3\n");
    for context in [2f64.powi(32) - 1.0, 2f64.powi(32), 1e300] {
        assert_eq!(text(worker.tool(grep(context), "a", "").await), "a-1- 1\na:2: hit\na-3- 3");
    }
    // With its checksum, this chunk would wrap to no length, and the next would make the image an animated one.
    let png =
        [&b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"[..], &[0; 17], b"\xff\xff\xff\xfctEXt\0\0\0\0acTL"].concat();
    fs::write(worker.fixture.path("work/a.png"), png).unwrap();
    assert_eq!(worker.tool(READ, "a.png", "").await.reply, Reply::Image { mime_type: ImageType::Png });
}
