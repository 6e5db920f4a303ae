use std::fs;
use std::rc::Rc;

use pi_sbx_base::{Project, Unattended};

use super::Action::{Allow, Ask, Deny};
use super::parse::parse;
use super::*;
use crate::audit::Audit;
use crate::{Approval, PolicyStore};

/// The roster of these files, of which only the first is trusted. Each is the inside of `subagents`.
fn roster(files: &[&str]) -> Roster {
    let mut roster = Roster::default();
    for (index, text) in files.iter().enumerate() {
        roster.add(parse(format!(r#"{{"subagents":{{{text}}}}}"#).as_bytes(), "f").unwrap(), index == 0);
    }
    roster
}

fn judge(roster: &Roster, lineage: &[&str], tool: &str, text: &str, approved: &[Approval]) -> Verdict {
    let mut above: Vec<_> = lineage.iter().map(|name| roster.agent(name).unwrap()).collect();
    let agent = above.pop().unwrap();
    let caller = Caller {
        role: lineage[0],
        agent,
        above,
        can_be_confined: !text.contains("unconfined"),
        is_on_host: text.contains("host"),
    };
    let target = match tool {
        "bash" => Target::Command(text),
        "task" => Target::Agent(text),
        "read" | "write" | "edit" | "ls" => Target::Path { path: text, pattern: None },
        "grep" | "find" => Target::Path { path: ".", pattern: Some(text) },
        _ => Target::HostTool,
    };
    let locate = |path: &str| (Resource::new(path), !path.starts_with(['/', '~']));
    roster.judge(&caller, &Call { tool, target, locate: &locate }, || approved.to_vec())
}

fn assert_actions(roster: &Roster, lineage: &[&str], cases: &[(&str, &str, Action)]) {
    for (tool, text, action) in cases {
        assert_eq!(judge(roster, lineage, tool, text, &[]).action, *action, "{lineage:?} {tool} {text}");
    }
}

#[test]
fn a_denied_command_is_found_wherever_the_shell_would_run_it() {
    let roster = roster(&[r#""permission":{"bash":{"rm *":"deny","git push *":"deny","curl:*":"deny"}}"#]);
    for line in [
        "rm",
        "git status && rm x",
        "ls; rm x",
        "ls\nrm x",
        "ls | rm x",
        "ls & rm x",
        "! rm x",
        "(rm x)",
        "{ rm x; }",
        "echo $(rm x)",
        "echo \"`rm x`\"",
        "echo \"${a:-$(rm x)}\"",
        "a=$(rm x)",
        "export a=$(rm x)",
        "cat <(rm x)",
        "ls > >(rm x)",
        "cat <<E\n$(rm x)\nE",
        "cat <<E | rm x\ntext\nE",
        "cat <<< $(rm x)",
        "if true; then rm x; fi",
        "for a in 1; do rm x; done",
        "case a in a) rm x;; esac",
        "f() { rm x; }",
        "[[ $(rm x) ]]",
        "FOO=1 rm x",
        "time rm x",
        "command rm x",
        "env A=1 /bin/rm x",
        "sudo -u a timeout 5 rm x",
        "curl a",
        "curl",
        "/bin/rm x",
        "\\rm x",
        "'r'm x",
        "rm\tx",
        "git   'push'",
        "git \\\n  push",
        "git >/dev/null push",
        "2>&1 git push",
        "ls\nrm x\n(",
    ] {
        assert_actions(&roster, &["build"], &[("bash", line, Deny)]);
    }
    for line in
        ["echo rm x", "echo 'a; rm x'", "rmdir x", "ls # ; rm x", "cat <<'E'\n$(rm x)\nE", "git pushy", ""]
    {
        assert_actions(&roster, &["build"], &[("bash", line, Allow)]);
    }
}

#[test]
fn an_allowed_command_lets_no_other_through() {
    let roster =
        roster(&[r#""permission":{"bash":{"*":"ask","git log *":"allow","ls *":"allow","cat *":"allow"}}"#]);
    for line in [
        "git log",
        "git log -3 | cat -n && ls 'a b'",
        "ls 2>&1 >/dev/null",
        "cat <<'E'\n`x`\nE",
        "ls \\\n  -l",
    ] {
        assert_actions(&roster, &["build"], &[("bash", line, Allow)]);
    }
    for line in [
        "git log && touch x",
        "git log $(touch x)",
        "git logs",
        "PAGER=x git log",
        "PATH=.; ls",
        "export A=1; ls",
        "./ls",
        "ls\ntouch x\n(",
        "> x",
        "git log; (",
        "ls\\\nblk",
        "cat <<E\n`touch x`\nE",
        "cat <<-E\n\t$(touch x)\n\tE",
        "ls ${a:-`touch x`}",
        "ls \"${a/`touch x`/b}\"",
        "ls `ls \\`touch x\\``",
    ] {
        assert_actions(&roster, &["build"], &[("bash", line, Ask)]);
    }
}

#[test]
fn a_redirection_is_an_edit_or_a_read() {
    let roster = roster(&[r#""permission":{"edit":{"**/*.lock":"deny"},"read":{".env":"deny"}}"#]);
    for line in [
        "ls > a.lock",
        "ls && git log >>'a b/c.lock'",
        "> a.lock",
        "ls &> a.lock",
        "ls >| a.lock",
        "ls >& a.lock",
        "{ ls; } 2>a.lock",
        "cat >a.lock <<E\nx\nE",
        "cat <<E >a.lock\nx\nE",
        "cat < .env",
    ] {
        assert_actions(&roster, &["build"], &[("bash", line, Deny)]);
    }
    let others = [
        ("ls > a", Allow),
        ("ls >&2 2>/dev/null 3>&-", Allow),
        ("cat < a.lock", Allow),
        ("ls > $F", Ask),
        ("cd a; ls > b", Ask),
    ];
    assert_actions(&roster, &["build"], &others.map(|(line, action)| ("bash", line, action)));
}

#[test]
fn a_line_of_any_depth_or_size_gets_an_answer() {
    let roster = roster(&[r#""permission":{"bash":{"rm *":"deny"}}"#]);
    let nested = |depth| format!("{}rm x{}", "echo $(".repeat(depth), ")".repeat(depth));
    for (line, reason) in
        [(nested(200), "rm x"), (nested(20_000), "too large"), ("ls ".repeat(100_000), "too large")]
    {
        let verdict = judge(&roster, &["build"], "bash", &line, &[]);
        assert!(verdict.action == Deny && verdict.reasons[0].contains(reason), "{verdict:?}");
    }
}

#[test]
fn the_last_match_wins_and_an_agents_own_rules_come_last() {
    let roster = roster(&[r#"
        "agent":{"mine":{"permission":{"read":{"b/*":"allow"}},"tools":{"write":false,"read":false}}},
        "permission":{"read":{"*":"deny","a/*":"allow","a/?.key":"ask"},"find":"ask","mcp_*":"deny","external_directory":"deny","task":{"*":"deny","explore":"allow"}}"#]);
    let cases = [
        ("read", "x", Deny),
        ("read", "a/b/c", Allow),
        ("read", "a/b.key", Ask),
        ("find", "*", Ask),
        ("grep", "x", Allow),
        ("ls", "/etc", Deny),
        ("mcp_a", "", Deny),
        ("other", "", Allow),
        ("task", "general", Deny),
        ("task", "explore", Allow),
    ];
    assert_actions(&roster, &["build"], &cases);
    assert_actions(&roster, &["mine"], &[("read", "b/x", Allow), ("read", "a/x", Deny), ("edit", "x", Deny)]);
    let mine = roster.agent("mine").unwrap();
    assert_eq!(["edit", "write", "read"].map(|tool| roster.denies_all(mine, tool)), [true, true, false]);
}

#[test]
fn a_pattern_as_people_type_it_is_not_void() {
    let roster = roster(&[r#""permission":{
        "edit":{"gen/":"deny","./vendor":"ask"},"read":{"*":"deny","src/":"allow","docs":"allow"},
        "ls":{"gen/":"deny"},"bash":{" rm  * ":"deny","git\tpush:*":"deny"}}"#]);
    let cases = [
        ("edit", "gen/a/b", Deny),
        ("edit", "general", Allow),
        ("edit", "vendor/a", Ask),
        ("edit", "vendors/a", Allow),
        ("ls", "gen", Deny),
        ("read", "src/a", Allow),
        ("read", "docs/a", Deny),
        ("bash", "rm x", Deny),
        ("bash", "git push", Deny),
    ];
    assert_actions(&roster, &["build"], &cases);
}

#[test]
fn only_asking_first_and_being_read_only_are_inherited() {
    let roster = roster(&[r#""permission":"allow","agent":{
        "plan":{"permission":{"bash":{"git log *":"allow"}}},"free":{"permission":"allow"},"boss":{"permission":{"*":"deny"}}}"#]);
    let planned = [
        ("bash", "ls", Ask),
        ("bash", "git log", Allow),
        ("bash", "git log > x", Ask),
        ("write", "x", Ask),
        ("read", "x", Allow),
        ("other", "", Ask),
    ];
    for lineage in [&["plan"][..], &["plan", "free"], &["plan", "general", "general", "free"]] {
        assert_actions(&roster, lineage, &planned);
    }
    let explored =
        [("bash", "ls > x", Allow), ("bash", "unconfined", Ask), ("edit", "x", Deny), ("other", "", Ask)];
    for lineage in [&["build", "explore"][..], &["build", "explore", "free"]] {
        assert_actions(&roster, lineage, &explored);
    }
    assert_actions(&roster, &["boss", "general"], &[("bash", "ls", Allow), ("edit", "x", Allow)]);
}

#[test]
fn a_yes_for_the_session_covers_its_prefix_in_its_role_and_never_a_denial() {
    let roster = roster(&[r#""permission":{"bash":{"*":"ask","git push -f *":"deny"}}"#]);
    let approved = judge(&roster, &["build"], "bash", "git push origin && ls -l", &[]).approvals;
    assert_eq!(
        approved.iter().map(Approval::call_text).collect::<Vec<_>>(),
        ["bash `git push *`", "bash `ls *`"]
    );
    for (lineage, line, action) in [
        (&["build"][..], "git push other", Allow),
        (&["build", "general"], "ls", Allow),
        (&["build"], "git push -f", Deny),
        (&["build"], "git pushy", Ask),
        (&["build"], "ls; touch x", Ask),
        (&["build"], "ls (", Ask),
        (&["plan"], "ls", Ask),
        (&["build"], "ls host", Ask),
        (&["build", "explore"], "ls", Allow),
        (&["build", "explore"], "ls unconfined", Ask),
    ] {
        assert_eq!(judge(&roster, lineage, "bash", line, &approved).action, action, "{lineage:?} {line}");
    }
}

#[test]
fn a_yes_covers_no_more_than_the_command_says() {
    let roster = roster(&[""]);
    for line in
        ["git -C . status", "rm -f a", "sed -n 1p a", "bash a", "env ls", "npm run a", "uv run a", "A=1 ls"]
    {
        let approved = judge(&roster, &["plan"], "bash", line, &[]).approvals;
        let action = |line: &str| judge(&roster, &["plan"], "bash", line, &approved).action;
        assert_eq!([action(line), action(&format!("{line} b"))], [Allow, Ask], "{line}");
    }
    let confined = judge(&roster, &["plan", "explore"], "bash", "rm a", &[]).approvals;
    let actions = [&["plan", "explore"][..], &["plan"]]
        .map(|each| judge(&roster, each, "bash", "rm a", &confined).action);
    assert_eq!(actions, [Allow, Ask]);
}

#[test]
fn a_file_that_is_not_trusted_only_narrows() {
    let roster = roster(&[
        r#""permission":{"bash":{"rm *":"deny","git *":"ask"}},"agent":{"general":{"steps":5}}"#,
        r#""permission":{"bash":{"*":"allow","rm *":"ask","curl *":"deny"},"task":"allow"},"agent":{"new":{},
           "plan":{"permission":"allow"},"explore":{"readOnly":false,"prompt":"x","steps":3},"general":{"steps":9}}"#,
    ]);
    assert_actions(
        &roster,
        &["build"],
        &[("bash", "rm x", Deny), ("bash", "git log", Ask), ("bash", "curl x", Deny)],
    );
    assert_actions(&roster, &["plan"], &[("edit", "x", Ask)]);
    let [explore, general] = ["explore", "general"].map(|name| roster.agent(name).unwrap());
    assert!(
        roster.agent("new").is_none()
            && explore.is_read_only
            && explore.prompt != "x"
            && !roster.may_nest(general)
    );
    assert_eq!([explore, general].map(|agent| agent.steps.unwrap().get()), [3, 5]);
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let agent = |fields: &str| format!("{{\"subagents\":{{\"agent\":{{\"a\":{{\n{fields}}}}}}}}}");
    for (text, line, cause) in [
        (String::new(), 1, "the file is empty"),
        ("[]".into(), 1, "the file must be an object"),
        ("{\n\"maxSubagents\": 17}".into(), 2, "from 0 to 16"),
        ("{\"maxSubagents\": \"2\"}".into(), 1, "from 0 to 16"),
        ("{\"max_subagents\": 2}".into(), 1, "did you mean maxSubagents?"),
        ("{\"permission\": {}}".into(), 1, "write {\"subagents\": {\"permission\": …}}"),
        ("{\"rules\": {\"bash\": \"deny\"}}".into(), 1, "looks like a rule"),
        ("{\"version\": 2}".into(), 1, "only version 1"),
        ("{\"subagents\": {\"agents\": {}}}".into(), 1, "did you mean agent?"),
        ("{\"subagents\": {\"agent\": {\"a b\": {}}}}".into(), 1, "cannot name an agent"),
        (agent("\"permisson\": {}"), 2, "did you mean permission?"),
        (agent("\"zzz\": 1"), 2, "it can have description, mode"),
        (agent("\"steps\": 0"), 2, "steps must be a whole number above 0"),
        (agent("\"timeout\": 3000000"), 2, "is in seconds"),
        (agent("\"mode\": \"child\""), 2, "\"primary\" or \"subagent\" or \"all\""),
        (agent("\"prompt\": \"{file:a}\""), 2, "reads no {file"),
        (agent("\"permission\": {\"bash\": \"Deny\"}"), 2, "an action must be"),
        (agent("\"permission\": {\"Bash\": \"deny\"}"), 2, "did you mean bash?"),
        (agent("\"permission\": {\"fetch\": {\"http:*\": \"deny\"}}"), 2, "takes no pattern"),
        (agent(r#""permission": {"rm *": "deny"}"#), 2, "cannot name a tool"),
        (agent(r#""permission": {"Bash(rm:*)": "deny"}"#), 2, "cannot name a tool"),
        (agent(r#""tools": {"src/*": false}"#), 2, "cannot name a tool"),
    ] {
        let error = parse(text.as_bytes(), "f").unwrap_err();
        assert!(error.line == line && error.cause.contains(cause), "{text}: {error:?}");
    }
    let warnings = |text: &str| parse(text.as_bytes(), "f").unwrap().warnings;
    assert_eq!(warnings(&agent("\"temperature\": 0.1")), ["f:2: temperature has no effect in pi-sbx."]);
    assert_eq!(warnings(&agent("\"permission\": {\"bsh\": \"deny\"}")).len(), 1);
    assert_eq!(
        warnings(&agent(r#""permission": {"bash": {"rm *": "deny", "ls": "allow", "*": "allow"}}"#)),
        [r#"f:2: bash "rm *": deny has no effect, because the last match wins. Put bash: allow before it."#]
    );
    assert_eq!(warnings(&agent(r#""permission": {"edit": "allow", "*": "ask", "read": "allow"}"#)).len(), 1);
    assert_eq!(warnings("{\"other\": 1}").len(), 1);
    assert_eq!(warnings("{\"maxConcurrent\": 4, \"widgetMode\": \"all\"}").len(), 0);
}

#[test]
fn a_projects_file_counts_once_it_is_approved_and_until_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let [workspace, agent_dir] = ["work", "agent"].map(|name| folder.path().join(name));
    let file = workspace.join(".pi/subagents.json");
    [file.parent().unwrap(), &agent_dir].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    // As an editor on Windows saves it.
    let text = "\u{feff}{\r\n// two\r\n\"maxSubagents\": 2,\r\n}";
    fs::write(&file, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let project = Project::new(workspace, agent_dir);
    let store = PolicyStore::new(
        &project,
        Audit::new(&project, "one".into(), Rc::new(Unattended { command: "pi-sbx" })),
    );
    let limit = || store.roster(&[]).unwrap().max_subagents;
    let approve = || store.approve(store.unapproved(&file).unwrap().unwrap()).unwrap();

    assert_eq!(limit(), 0);
    approve();
    assert_eq!(limit(), 2);
    fs::write(&file, "{\"maxSubagents\": 3}").unwrap();
    assert_eq!(limit(), 0);
    approve();
    assert_eq!((limit(), store.revoke_file(&file).unwrap().len(), limit()), (3, 2, 0));
}
