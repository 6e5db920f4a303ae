//! Reads a tool's files, decides on each key, and collects the [`Settings`].

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::{ResolvedPath, expand_home};
use pi_sbx_base::text::decode;

use crate::host::Host;
use crate::keys::{Keys, Kind, kind_of, variable_for};
use crate::secrets::{self, has_secret, is_secret_name, without_url_secrets};
use crate::settings::{Loss, Report, Settings};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_CERTIFICATE_BYTES: u64 = 4 << 20;
/// Each file of a folder takes a descriptor or a mount.
const MAX_FOLDER_ENTRIES: usize = 400;
const PROXY_VARIABLES: [&str; 4] = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const JAVA_OPTIONS: Keys = &[
    (Kind::Path, "-djavax.net.ssl.truststore"),
    (Kind::Proxy, "-dhttp*.proxyhost"),
    (Kind::Unwanted, "-xx:on* -xbootclasspath*"),
    (
        Kind::Plain,
        "-x* -ea -server --add-* --enable-* -dfile.encoding -dsun.jnu.encoding -dstd*.encoding -duser.timezone \
         -duser.language -duser.country -duser.region -djava.awt.headless -djava.net.prefer* \
         -djavax.net.ssl.truststoretype -dmaven.test.* -dskip* -dorg.gradle.daemon -dorg.gradle.parallel \
         -dorg.gradle.caching -dorg.gradle.console -dorg.gradle.workers.max",
    ),
];

pub struct Importer<'a> {
    pub host: &'a Host<'a>,
    pub settings: Settings,
    source: Source,
    /// For each loss, the names of the files by which a project shows that it uses that tool.
    pub markers: Vec<&'static str>,
}

/// Where the keys that are being judged come from.
#[derive(Clone, Default)]
struct Source {
    name: String,
    markers: &'static str,
    /// What a relative path in it starts from, if not from the working directory.
    base: Option<PathBuf>,
    /// The sandbox gets the file itself, so nothing in it is lost.
    is_whole: bool,
    /// It lies in a folder above the workspace, where an earlier sandbox may have run. So it brings in no path.
    is_above: bool,
    /// It refers to a variable that the policy gives, so a login may come in from it.
    has_login: bool,
}

/// A file of settings, and where the sandbox looks for it.
pub struct Place {
    pub from: PathBuf,
    pub to: PathBuf,
    /// See [`Importer::markers`]. With none, any project may use the tool.
    pub markers: &'static str,
    /// What a relative path in it starts from, if not from the working directory.
    pub base: Option<PathBuf>,
}

impl Place {
    pub fn new(from: PathBuf, to: PathBuf, markers: &'static str) -> Self {
        Self { from, to, markers, base: None }
    }
}

impl<'a> Importer<'a> {
    pub fn new(host: &'a Host<'a>) -> Self {
        Self { host, settings: Settings::default(), source: Source::default(), markers: Vec::new() }
    }

    /// Runs `judge` with this as the source that reports name.
    pub fn within<T>(&mut self, name: &str, markers: &'static str, judge: impl FnOnce(&mut Self) -> T) -> T {
        let outer =
            std::mem::replace(&mut self.source, Source { name: name.into(), markers, ..Source::default() });
        let result = judge(self);
        self.source = outer;
        result
    }

    /// Gives the sandbox what `filter` makes of a file, unless the sandbox gets the file itself. Returns
    /// whether it gets either. `filter` fails with the reason why the text is not valid.
    pub fn import(
        &mut self,
        place: Place,
        filter: impl FnOnce(&mut Self, &str) -> Result<String, String>,
    ) -> bool {
        let (host, from) = (self.host, ResolvedPath::new(&place.from));
        let Place { to, markers, base, .. } = place;
        // What the sandbox could have written is not read here. It can read that for itself.
        let is_above = host.parents().any(|folder| place.from.starts_with(folder));
        if host.access.can_redirect(&from)
            || host.parents().any(|folder| is_above && from.symlink_in(folder).is_some())
        {
            self.link(&to, &place.from, &from);
            return true;
        }
        self.settings.sources.push(place.from.clone());
        self.within(&host.short(&place.from), markers, |this| {
            let Some(text) = this.read(&place.from, MAX_FILE_BYTES) else { return false };
            let is_whole = host.access.is_shared(&from.real)
                && (host.access.is_named(&from.real) || to == place.from && this.is_in_shared_folder(&to));
            let has_login = secrets::referenced_variables(&text).any(|name| host.access.has_variable(name));
            this.source = Source { base, is_whole, is_above, has_login, ..this.source.clone() };
            match filter(this, &text) {
                _ if is_whole => this.link(&to, &place.from, &from),
                Ok(text) => drop(this.settings.files.insert(to, text.into())),
                Err(why) => {
                    this.lose(format!("all of it, because {why}"));
                    return false;
                }
            }
            true
        })
    }

    pub fn is_in_shared_folder(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.host.access.is_shared(&ResolvedPath::new(folder).real))
    }

    /// Makes `to` lead where `path` does on the host. A symlink shows nothing that the sandbox does not have.
    fn link(&mut self, to: &Path, path: &Path, resolved: &ResolvedPath) {
        // From the first symlink that the sandbox could have made, the way is of its choosing.
        let is_the_users = |(symlink, _): &&(PathBuf, PathBuf)| {
            !self.host.access.can_redirect(&ResolvedPath { real: symlink.clone(), symlinks: Vec::new() })
        };
        let symlinks: Vec<_> = resolved.symlinks.iter().take_while(is_the_users).cloned().collect();
        self.settings.symlinks.extend(symlinks);
        if to != path {
            self.settings.symlinks.push((to.into(), path.into()));
        }
    }

    /// The text of a file that the sandbox cannot redirect. Any failure but its absence is a loss.
    fn read(&mut self, path: &Path, max_bytes: u64) -> Option<String> {
        let real = ResolvedPath::new(path).real;
        let is_absent = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
        if real == Path::new("/dev/null") || real.metadata().is_err_and(|error| is_absent(error.kind())) {
            return None;
        }
        let read = match self.denial(path) {
            Some(reason) => Err(reason),
            None => read_bounded(&real, max_bytes).map_err(|error| format!("it cannot be read: {error}")),
        };
        let name = self.host.short(path);
        let what = if name == self.source.name { "all of it" } else { &name };
        read.map(|bytes| decode(&bytes).0.replace("\r\n", "\n"))
            .map_err(|why| self.lose(format!("{what}, because {why}")))
            .ok()
    }

    /// The reason why the user's rules hide a path, under either of its names.
    fn denial(&self, path: &Path) -> Option<String> {
        let denial = |path: &Path| self.host.access.denial(path);
        Some(denial(path).or_else(|| denial(&ResolvedPath::new(path).real))?.reason)
    }

    /// The value that the sandbox gets for a key, if any.
    pub fn judge(&mut self, keys: Keys, key: &str, value: &str) -> Option<String> {
        self.judge_as(kind_of(keys, key).unwrap_or(Kind::Unwanted), key, value)
    }

    pub fn judge_as(&mut self, kind: Kind, key: &str, value: &str) -> Option<String> {
        let name = without_url_secrets(key);
        let kept = self.filter(kind, &name, value);
        self.record(name, kept.is_some());
        kept
    }

    fn filter(&mut self, kind: Kind, key: &str, value: &str) -> Option<String> {
        let host = self.host;
        match kind {
            Kind::Unwanted => return None,
            Kind::Login
                if secrets::referenced_variable(value).is_some_and(|name| host.access.has_variable(name)) =>
            {
                return Some(value.into());
            }
            Kind::LoginOrVariable(prefix) if host.access.has_variable(&variable_for(prefix, key)) => {}
            Kind::LoginOrVariable(_) => return self.filter(Kind::Login, key, value),
            Kind::LoginSwitch if self.source.has_login => return self.clean(kind, key, value),
            Kind::LoginSwitch => {}
            Kind::Login | Kind::LoginHelper if value.is_empty() => return None,
            Kind::Login | Kind::LoginHelper => self.lose_login(key, kind == Kind::Login),
            Kind::Signing if ["false", "no", "off", "0", ""].contains(&&*value.to_ascii_lowercase()) => {
                return Some(value.into());
            }
            Kind::Signing => self.lose(format!("{key}, so what git makes in the sandbox is not signed")),
            Kind::Proxy if PROXY_VARIABLES.iter().any(|name| host.variable(name).is_some()) => {}
            Kind::Proxy if ["", "false", "null"].contains(&value) => {}
            Kind::Proxy => {
                self.lose(format!("{key}; set https_proxy for Pi, and the sandbox's proxy will use it"))
            }
            Kind::JavaOptions => return self.java_options(value),
            Kind::Plain | Kind::Path | Kind::Locations | Kind::Certificates | Kind::Command => {
                return self.clean(kind, key, value);
            }
        }
        None
    }

    /// The value of a key that is known to be safe, after a second look at it.
    fn clean(&mut self, kind: Kind, key: &str, value: &str) -> Option<String> {
        let clean = without_url_secrets(value);
        if clean.contains('\u{fffd}') {
            self.lose(format!("{key}, because it is not UTF-8"));
            return None;
        }
        // A command with a part cut out would do something else.
        if has_secret(&clean) || (kind == Kind::Command && clean != value) {
            self.lose(format!("{key}, because it seems to hold a secret"));
            return None;
        }
        // The policy may give the same address with a login, such as a secret's placeholder.
        let has_login = |own: &&str| {
            let bare = without_url_secrets(own);
            bare != *own && bare.trim_end_matches('/') == clean.trim_end_matches('/')
        };
        if clean != value && !self.host.access.set_values().iter().any(has_login) {
            self.lose_login(&format!("the login in {key}"), true);
        }
        if kind != Kind::Command
            && ["://localhost", "://127.0.0.1", "://[::1]"].iter().any(|own| clean.contains(own))
        {
            self.lose(format!("the server of {key}, because localhost is the sandbox's own"));
        }
        let words = || clean.split_whitespace().map(|word| word.trim_matches(['!', '"', '\'']));
        match kind {
            Kind::Path => self.bring(&clean),
            Kind::Certificates => self.bring_certificates(&clean),
            Kind::Locations => words().for_each(|word| self.bring(word)),
            Kind::Command => {
                let program =
                    words().find(|word| !word.is_empty()).unwrap_or_default().replace("$HOME/", "~/");
                if program.starts_with(['/', '~'])
                    && self.named_path(&program).is_some_and(|path| path.is_file())
                {
                    self.bring(&program);
                }
            }
            _ => {}
        }
        Some(clean)
    }

    fn java_options(&mut self, options: &str) -> Option<String> {
        let mut kept = Vec::new();
        for word in options.split_whitespace() {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            // Every JDK's own store has this password.
            let is_safe = word == "-Djavax.net.ssl.trustStorePassword=changeit"
                || (key.starts_with('-')
                    && !word.contains(['"', '\''])
                    && self.judge(JAVA_OPTIONS, key, value).is_some_and(|clean| clean == value));
            kept.extend(is_safe.then_some(word));
        }
        (!kept.is_empty()).then(|| kept.join(" "))
    }

    /// Replaces each `${NAME}` with that variable of the host, unless it is named like a secret or the policy gives it.
    pub fn expand(&self, text: &str) -> String {
        let mut pieces = text.split("${");
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let known = piece.split_once('}').and_then(|(name, rest)| {
                let name = name.strip_prefix("env.").unwrap_or(name).trim_end_matches('?');
                let name = if name == "user.home" { "HOME" } else { name };
                let is_left = is_secret_name(name) || self.host.access.has_variable(name);
                Some([self.host.variable(name).filter(|_| !is_left)?, rest])
            });
            expanded.extend(known.unwrap_or(["${", piece]));
        }
        expanded
    }

    /// As [`Self::judge`], for a tool that puts variables into values. A login is never expanded.
    pub fn judge_expanded(&mut self, keys: Keys, key: &str, value: &str) -> Option<String> {
        let value = if kind_of(keys, key) == Some(Kind::Login) { value.into() } else { self.expand(value) };
        self.judge(keys, key, &value)
    }

    /// The host's path that a value names. There is none for a URL, or for a path that starts from the working directory.
    pub fn named_path(&self, value: &str) -> Option<PathBuf> {
        let value = value.strip_prefix("file://").or(value.strip_prefix("file:")).unwrap_or(value);
        let path = expand_home(value, &self.host.project.home);
        match &self.source.base {
            _ if value.is_empty() || value.contains("://") => None,
            _ if path.is_absolute() => Some(path),
            base => Some(base.as_ref()?.join(path)),
        }
    }

    /// Whether a path that a setting names is one that the sandbox lacks and may have.
    fn may_bring(&mut self, path: &Path) -> bool {
        let (access, resolved) = (self.host.access, ResolvedPath::new(path));
        if access.can_redirect(&resolved) || access.is_shared(&resolved.real) {
            self.link(path, path, &resolved);
            return false;
        }
        if !resolved.exists() || resolved.real.starts_with("/dev") {
            return false;
        }
        let private = || access.is_private(&resolved.real).then(|| "it may hold credentials".to_owned());
        let unasked = || self.source.is_above.then(|| "only your own settings bring in a path".to_owned());
        let refusal = self.denial(path).or_else(private).or_else(unasked);
        if let Some(why) = &refusal {
            self.lose(format!("{}, because {why}", self.host.short(path)));
        }
        refusal.is_none()
    }

    /// Shares the file or folder that a value names, and the files that the symlinks in such a folder lead to.
    fn bring(&mut self, value: &str) {
        let Some(path) = self.named_path(value).filter(|path| self.may_bring(path)) else { return };
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        let symlinks = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let files = symlinks.map(|entry| entry.path()).filter(|path| path.is_file());
        for file in self.bounded(&path, files) {
            if self.may_bring(&file) {
                self.settings.named_paths.push(file);
            }
        }
        self.settings.named_paths.push(path);
    }

    fn bring_certificates(&mut self, value: &str) {
        let paths: Vec<_> = value.split(':').filter_map(|each| self.named_path(each)).collect();
        for path in paths {
            if !self.source.is_above && !self.host.access.can_redirect(&ResolvedPath::new(&path)) {
                self.settings.authorities.push(path.clone());
            }
            if !self.may_bring(&path) {
                continue;
            }
            let files = match fs::read_dir(&path) {
                Ok(entries) => self.bounded(
                    &path,
                    entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()),
                ),
                Err(_) => vec![path.clone()],
            };
            for file in files {
                let Some(text) = self.read_named(&file, MAX_CERTIFICATE_BYTES) else { continue };
                let (certificates, resolved) = (secrets::certificates_in(&text), ResolvedPath::new(&file));
                if !certificates.is_empty() {
                    self.link(&file, &file, &resolved);
                    self.settings.files.insert(resolved.real, certificates.into());
                } else if file == path {
                    self.lose(format!(
                        "{}, because it has no certificate in PEM format",
                        self.host.short(&file)
                    ));
                }
            }
        }
    }

    fn read_named(&mut self, path: &Path, max_bytes: u64) -> Option<String> {
        self.may_bring(path).then(|| self.read(path, max_bytes))?
    }

    /// All of a folder's files, or none if they are too many.
    fn bounded(&mut self, folder: &Path, files: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
        let files: Vec<_> = files.take(MAX_FOLDER_ENTRIES + 1).collect();
        if files.len() <= MAX_FOLDER_ENTRIES {
            return files;
        }
        self.lose(format!(
            "the files of {}, because they are over {MAX_FOLDER_ENTRIES}",
            self.host.short(folder)
        ));
        Vec::new()
    }

    /// Lists a key in the report on its source.
    pub fn record(&mut self, key: String, is_kept: bool) {
        let (reports, source) = (&mut self.settings.reports, &self.source);
        let known = reports.iter().position(|report| report.source == source.name).unwrap_or_else(|| {
            reports.push(Report { source: source.name.clone(), ..Report::default() });
            reports.len() - 1
        });
        let report = &mut reports[known];
        let keys = if is_kept || source.is_whole { &mut report.kept } else { &mut report.left_out };
        if !keys.contains(&key) {
            keys.push(key);
        }
    }

    pub fn lose(&mut self, text: String) {
        self.add_loss(text, false, true);
    }

    pub fn lose_login(&mut self, what: &str, needs_notice: bool) {
        self.add_loss(format!("{what}, so a server that asks for it will refuse"), true, needs_notice);
    }

    /// The source's name, unless the sandbox gets the file itself.
    pub fn filtered_source(&self) -> Option<&str> {
        (!self.source.is_whole).then_some(&self.source.name)
    }

    fn add_loss(&mut self, text: String, is_login: bool, needs_notice: bool) {
        let Some(source) = self.filtered_source() else { return };
        let loss = Loss { source: source.into(), text, is_login, needs_notice };
        if !self.settings.losses.contains(&loss) {
            self.settings.losses.push(loss);
            self.markers.push(self.source.markers);
        }
    }
}
