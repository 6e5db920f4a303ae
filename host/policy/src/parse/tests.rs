use super::*;
use crate::setting::{MemorySize, PathGlob};

fn parse(bytes: &[u8]) -> Result<Parsed, ParseError> {
    super::parse(bytes, false)
}

const PLAIN: &str = "{\n\"filesystem\": {\"denyRead\": [\n\"a//b\"]},\n\"memoryLimit\": \"1.5G\"\n}";

#[test]
fn a_bom_crlf_comments_and_utf16_read_the_same() {
    let settings = vec![
        (3, Setting::DenyRead(PathGlob("a//b".into()))),
        (4, Setting::MemoryLimit(MemorySize { bytes: 3 << 29 })),
    ];
    let expected = Ok(Parsed { settings, ..Parsed::default() });
    let marked = format!("\u{feff}{PLAIN}");
    for bytes in [
        PLAIN.into(),
        marked.replace('\n', "\r\n").into_bytes(),
        PLAIN.replace('\n', " /* a */ // b\n").replace(']', ",]").into_bytes(),
        PLAIN.replace('\n', " // b\r").into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(parse(&bytes), expected);
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, line, cause) in [
        ("{\n\"mode\": \"enforce\"\n\"network\": {}}", 2, "comma"),
        (" \n", 1, "the file is empty"),
        ("```json\n{}", 1, "at column 1"),
        ("[]", 1, "must be an object"),
        ("{\n\"mode\": \"off\"}", 2, "\"enforce\" or \"shadow\""),
        ("{\"memoryLimit\": 4096}", 1, "with its unit"),
        ("{\"filesystem\": {\n\"denyRead\": \".env\"}}", 2, "a list of strings"),
        ("{\"filesystem\": {\"denyRead\": [\n\n\"a[\"]}}", 3, "unclosed"),
        ("{\"filesystem\": {\"denyRead\": [\"$DATA/a\"]}}", 1, "variables are not expanded"),
        ("{\"filesystem\": {\"deny_read\": []}}", 1, "did you mean filesystem.denyRead?"),
        ("{\"deniedDomains\": []}", 1, "did you mean network.deniedDomains?"),
        ("{\"network\": {\"deniedDomains\": [\"10.0.0.0/8\"]}}", 1, "no scheme or path"),
        ("{network: {allowedDomains: ['a b']}}", 1, "write example.com"),
        ("{filesystem: {denyRaed: []}}", 1, "did you mean filesystem.denyRead?"),
        ("{filesystem: {deniedRead: ['a']}}", 1, "looks like a denial"),
        ("{fileystem: {}}", 1, "did you mean filesystem?"),
        ("{network: {allowDomains: []}}", 1, "did you mean network.allowedDomains?"),
        ("{mdoe: 'shadow'}", 1, "did you mean mode?"),
        ("{network: {hostPorts: [80,\n65536]}}", 2, "port numbers, from 1 to 65535"),
        ("{network: {hostPorts: [0]}}", 1, "port numbers"),
        ("{network: {hostPorts: ['5432']}}", 1, "port numbers"),
        ("{network: {hostPorts: 5432}}", 1, "a list of port numbers"),
        ("{environment: {sett: {}}}", 1, "did you mean environment.set?"),
        ("{network: {blockedHosts: ['a.test']}}", 1, "looks like a denial"),
        (
            "{sandbox: {filesystem: {\ndenyRead: ['a']}}}",
            2,
            "no key sandbox.filesystem.denyRead, and it looks",
        ),
        ("{environment: {set: {'A=b': 'c'}}}", 1, "not the name of an environment variable"),
        ("{environment: {set: {\nA: 1}}}", 2, "an object whose values are strings"),
        ("{environment: {set: {A: '\\u0000'}}}", 1, "cannot hold a NUL"),
        ("{\"network\": {\"allowNetwork\": \"false\"}}", 1, "true or false"),
        ("{\"environment\": {\"pass\": [\"A=b\"]}}", 1, "not the name of an environment variable"),
    ] {
        let fault = parse(text.as_bytes()).unwrap_err();
        assert!(fault.line == line && fault.cause.contains(cause), "{text}: {fault:?}");
    }
}

#[test]
fn a_key_may_be_repeated_or_written_with_its_section() {
    let text = "{filesystem: {denyRead: ['a'], denyRead: [], denyRead: ['b']},\n'filesystem.denyRead': ['c'],
                environment: {pass: ['A']}, mode: 'shadow', network: {allowNetwork: true}, memoryLimit: '1G'}";
    let settings = parse(text.as_bytes()).unwrap().settings;
    let shown: Vec<_> = settings.iter().map(|(line, setting)| format!("{line} {setting}")).collect();
    assert_eq!(
        shown.join(", "),
        "1 denyRead a, 1 denyRead b, 2 denyRead c, 3 environment.pass A, 3 mode shadow, 3 allowNetwork true, \
         3 memoryLimit 1024M"
    );
}

fn shown(parsed: &Parsed) -> String {
    parsed.settings.iter().map(|(_, setting)| setting.to_string()).collect::<Vec<_>>().join(", ")
}

#[test]
fn another_tools_file_keeps_its_denials() {
    let parsed = parse(
        b"{promptSeconds: 5, models: {deny: ['a']}, paths: [], deniedCommands: ['rm'], environment: {PATH: '/bin'},
          filesystem: {deny: ['$HOME/a'], denyReadAlways: ['${HOME}'], allowWrite: ['$TMPDIR'], oldDenyWrite: []},
          network: {deny_the_rest: true, deniedDomains: ['https://a.test:8/b', ' b.test', '.c.test'],
          allowedDomains: ['https://d.test/', 'http://127.0.0.1:81', '::1', 'e.test/f', '10.0.0.0/8', 'g*.test']}}",
    )
    .unwrap();
    assert_eq!(
        shown(&parsed),
        "denyRead ~/a, denyRead ~, deniedDomains a.test, deniedDomains b.test, deniedDomains *.c.test, \
         allowedDomains d.test:443, allowedDomains 127.0.0.1:81, allowedDomains [::1]"
    );
    let ignored: Vec<_> = parsed.ignored.iter().map(|(_, name)| name.split(" in ").next().unwrap()).collect();
    assert_eq!(
        ignored.join(" "),
        r#"promptSeconds models paths deniedCommands environment.PATH "$TMPDIR" filesystem.oldDenyWrite "#
            .to_owned()
            + r#"network.deny_the_rest "e.test/f" "10.0.0.0/8" "g*.test""#
    );
}

#[test]
fn spaces_around_a_path_void_no_denial_and_widen_no_grant() {
    let parsed =
        parse("{filesystem: {denyRead: [' ~/a', 'b c'],\nallowRead: ['d\u{a0}']}}".as_bytes()).unwrap();
    assert_eq!(shown(&parsed), "denyRead  ~/a, denyRead ~/a, denyRead b c, allowRead d\u{a0}");
    assert_eq!(parsed.warnings.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn secrets_count_only_in_the_users_file_and_no_message_quotes_one() {
    let text = b"{secrets: {A: {domains: ['a.test', '*.b.test:8'], command: 'echo hunter2'}}}";
    assert_eq!(
        shown(&super::parse(text, true).unwrap()),
        "secrets A for a.test, *.b.test:8, from its command"
    );
    let in_project = parse(text).unwrap();
    assert!(in_project.settings.is_empty() && in_project.warnings[0].1.contains("agent directory"));
    for (secrets, is_error, cause) in [
        ("['hunter2']", false, "write it as"),
        ("{A: 'hunter2'}", false, "write it as"),
        ("{A: {hosts: ['a.test'], value: 'hunter2'}}", false, "write it as"),
        ("{A: {domains: ['a.test'], value: 'hunter2'}}", true, "unknown field `value`"),
        ("{A: {domains: 'hunter2'}}", true, "write it as"),
        ("{A: {domains: []}}", true, "name each domain"),
        ("{A: {domains: ['*:443']}}", true, "name each domain"),
        ("{A: {domains: ['https://a.test']}}", true, "no scheme or path"),
        ("{A: {domains: ['a.test'], command: ' '}}", true, "a line for the shell"),
        ("{A: {domains: ['a.test'], username: 'a\\nb'}}", true, "one line"),
        ("{'A B': {domains: ['a.test']}}", true, "not the name of an environment variable"),
    ] {
        let parsed = super::parse(format!("{{secrets: {secrets}}}").as_bytes(), true);
        assert_eq!(parsed.is_err(), is_error, "{secrets}");
        let message =
            parsed.map_or_else(|error| error.cause, |parsed| shown(&parsed) + &parsed.warnings[0].1);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn no_key_takes_null_a_number_or_an_object() {
    assert_eq!(KEYS.len(), 22);
    for Key { name, .. } in KEYS.iter().filter(|key| key.name != SECRETS) {
        for value in ["null", "1e999", "{}", "{shadow: null}", "[[]]"] {
            if name == "environment.set" && value == "{}" {
                continue;
            }
            let cause = parse(format!("{{\"{name}\": {value}}}").as_bytes()).unwrap_err().cause;
            assert!(cause.starts_with(&format!("{name} must be")), "{cause}");
        }
    }
}
