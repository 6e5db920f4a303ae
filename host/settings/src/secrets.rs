//! Finds secrets in the values of keys that normally have none.

/// What takes the place of a token in a URL's path. The request then fails, where leaving the setting out
/// would send it to the public registry.
const PLACEHOLDER: &str = "TOKEN-LEFT-OUT";
const SECRET_NAMES: [&str; 9] =
    ["token", "passw", "passphrase", "secret", "credential", "apikey", "api_key", "api-key", "private_key"];
const TOKEN_PREFIXES: &str =
    "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xoxb- xoxp- sk- npm_ pypi- hf_ AKIA ASIA AIza eyJ";
const SHORTEST_TOKEN: usize = 20;
const SHORTEST_RANDOM: usize = 16;

/// Whether a key or a variable is named as one that holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    SECRET_NAMES.iter().any(|part| name.contains(part))
        || words.any(|word| ["auth", "key", "pass", "pat", "pwd", "pw"].contains(&word))
}

/// The text with each URL's login, query and known place for a token taken out.
pub fn without_url_secrets(text: &str) -> String {
    let (mut clean, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("://") {
        let word = after.split(char::is_whitespace).next().unwrap_or(after);
        // People put any character in a password, so a URL ends only after its login.
        let login = login_length(word);
        let end = word[login..].find([',', '|', '"', '\'']).map_or(word.len(), |at| login + at);
        let is_ssh_user = before.ends_with("ssh") && !word[..login].contains(':');
        clean.extend([before, "://", if is_ssh_user { &word[..login] } else { "" }]);
        clean += &without_token_in_path(word[login..end].split('?').next().unwrap_or_default());
        rest = &after[end..];
    }
    clean + rest
}

/// The length of the `user:password@` at the start of what follows a URL's scheme.
fn login_length(text: &str) -> usize {
    let text = text.split("://").next().unwrap_or(text);
    let authority = text.split('/').next().unwrap_or(text);
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let after_colon =
        host.split([',', '|', '"', '\'']).next().and_then(|host| host.rsplit(']').next()?.split_once(':'));
    // With no port after the colon, the slash is part of a password. Otherwise a later `@` is an npm scope.
    let has_slash_in_password = after_colon.is_some_and(|(_, port)| port.parse::<u16>().is_err());
    if has_slash_in_password { text } else { authority }.rfind('@').map_or(0, |at| at + 1)
}

/// Gemfury, Cloudsmith, packagecloud and Anaconda can take a token as part of the path.
fn without_token_in_path(url: &str) -> String {
    let mut parts: Vec<_> = url.split('/').collect();
    let named = parts.iter().filter(|part| !part.is_empty() && **part != "simple").count();
    let place = match parts[..] {
        [host, ..] if host.ends_with(".fury.io") && named > 2 => Some(1),
        ["dl.cloudsmith.io", token, ..] if !["", "public", "basic"].contains(&token) => Some(1),
        [_, "t" | "priv", _, ..] => Some(2),
        _ => parts.iter().position(|part| is_token(part) || looks_random(part)),
    };
    if let Some(place) = place.filter(|place| *place > 0) {
        parts[place] = PLACEHOLDER;
    }
    parts.join("/")
}

/// Whether it mixes cases and digits as no name does.
fn looks_random(word: &str) -> bool {
    let bytes = word.as_bytes();
    bytes.len() >= SHORTEST_RANDOM
        && bytes.iter().all(u8::is_ascii_alphanumeric)
        && bytes.iter().any(u8::is_ascii_uppercase)
        && bytes.iter().any(u8::is_ascii_lowercase)
        && bytes.iter().filter(|byte| byte.is_ascii_digit()).count() > 2
        && bytes.windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic())
}

fn is_token(word: &str) -> bool {
    word.len() >= SHORTEST_TOKEN
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
        && TOKEN_PREFIXES.split(' ').any(|prefix| word.starts_with(prefix))
}

/// Whether a value, such as an alias's command, has a well-known form of token, or gives a password by name.
pub fn has_secret(text: &str) -> bool {
    let unquoted = text.replace(['"', '\''], " ");
    let words: Vec<_> = unquoted.split_whitespace().collect();
    let is_literal = |value: &str| !value.is_empty() && !value.starts_with(['$', '`', '-', '<']);
    let gives_secret = |(at, word): (usize, &&str)| {
        let next = words.get(at + 1).copied().unwrap_or_default();
        match word.split_once(['=', ':']) {
            Some((name, value)) if !value.starts_with("//") && is_secret_name(name) => {
                is_literal(if value.is_empty() { next } else { value })
            }
            _ if ["-u", "--user"].contains(word) => {
                text.contains("curl")
                    && next.split_once(':').is_some_and(|(_, password)| is_literal(password))
            }
            _ if *word == "-k" => text.contains("openssl") && is_literal(next),
            _ if word.eq_ignore_ascii_case("authorization:") => {
                is_literal(words.get(at + 2).unwrap_or(&next))
            }
            _ => word.starts_with('-') && is_secret_name(word) && is_literal(next),
        }
    };
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-').any(is_token)
        || words.iter().enumerate().any(gives_secret)
}

/// The variable that a value stands for, if it is nothing but `${NAME}` or Maven's `${env.NAME}`.
pub fn referenced_variable(value: &str) -> Option<&str> {
    let name = value.strip_prefix("${")?.strip_suffix('}')?;
    let name = name.strip_prefix("env.").unwrap_or(name).trim_end_matches(['?', '-', ':']);
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(name)
}

/// Each variable that a text refers to in that way.
pub fn referenced_variables(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive('}').filter_map(|part| referenced_variable(&part[part.rfind("${")?..]))
}

/// The certificates of a PEM file, without the private key that such a file may also hold.
pub fn certificates_in(text: &str) -> String {
    let (mut kept, mut is_inside) = (String::new(), false);
    for line in text.lines().map(str::trim) {
        if line.contains("-----BEGIN") {
            is_inside = line.starts_with("-----BEGIN") && line.ends_with("CERTIFICATE-----");
        }
        if is_inside {
            kept.extend([line, "\n"]);
        }
        is_inside &= !line.starts_with("-----END");
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_loses_its_secrets_and_nothing_else() {
        for (url, clean) in [
            ("https://me:pw@r.test:8443/npm/", "https://r.test:8443/npm/"),
            ("sparse+https://token@r.test/", "sparse+https://r.test/"),
            ("https://me@corp.test:p@w,d@r.test/simple", "https://r.test/simple"),
            ("https://me:a/b+c@r.test/simple", "https://r.test/simple"),
            ("https://a:b@one.test,https://c:d@two.test|direct", "https://one.test,https://two.test|direct"),
            ("https://one.test,https://c:d@two.test", "https://one.test,https://two.test"),
            ("https://a:b@one.test\nhttps://two.test/x?sig=1", "https://one.test\nhttps://two.test/x"),
            ("https://npm.fury.io/abc/me/", "https://npm.fury.io/TOKEN-LEFT-OUT/me/"),
            ("https://dl.cloudsmith.io/abc/org/repo/", "https://dl.cloudsmith.io/TOKEN-LEFT-OUT/org/repo/"),
            ("https://r.test/xK3mQ9zLp2Vw8Rt5/me/", "https://r.test/TOKEN-LEFT-OUT/me/"),
            ("ssh://me:pw@r.test/x", "ssh://r.test/x"),
        ] {
            assert_eq!(without_url_secrets(url), clean);
        }
        for url in [
            "https://r.test:4873/@scope/",
            "http://[::1]:80/@scope",
            "ssh://git@r.test/index",
            "https://pypi.fury.io/me/",
            "https://r.test/api/pypi/pypi-remote-for-all-teams/simple",
            "https://r.test/OurCompanyFeed2024/Build2DeployFeedOne/",
            "file:///srv/é",
        ] {
            assert_eq!(without_url_secrets(url), url);
        }
    }

    #[test]
    fn a_command_with_a_literal_secret_is_told_from_one_without() {
        for command in [
            "!curl -H 'Authorization: Bearer abc' x",
            "!curl -H \"PRIVATE-TOKEN: abc\" x",
            "!curl -u me:pw x",
            "!GH_TOKEN=abc gh pr list",
            "!tool --password abc",
            "!tool --api-key=abc",
            "openssl enc -pass pass:abc",
            "openssl enc -k abc",
            "!echo ghp_0123456789abcdefghijABCDEFGHIJ",
        ] {
            assert!(has_secret(command), "{command}");
        }
        for command in [
            "log --graph --format='%h %C(auto)%d %an' --author=me",
            "push -u origin HEAD:main",
            "!curl -H \"Authorization: Bearer $TOKEN\" x",
            "!GH_TOKEN=$(pass gh) gh pr list",
            "git-lfs clean -- %f",
            "https://key.test:8443/x",
            "!git branch | sort -k 2",
        ] {
            assert!(!has_secret(command), "{command}");
        }
    }
}
