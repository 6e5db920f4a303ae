//! All kinds together: parsing a sandbox's name, and choosing a sandbox for the project.

use std::rc::Rc;

use futures_util::future::join_all;
use pi_sbx_base::Problem;
use pi_sbx_base::environment::variable;
use pi_sbx_workspace::{exposure, mounts};

use crate::id::SandboxId;
use crate::kind::{Context, Kind};
use crate::sandbox::Sandbox;

/// The words that mean no sandbox. A sandbox of such a name needs its kind before it.
pub const HOST_WORDS: [&str; 2] = ["off", "host"];

pub struct Kinds {
    pub context: Rc<Context>,
    kinds: Vec<Box<dyn Kind>>,
}

/// The result of one search for a sandbox.
#[derive(Clone, Debug)]
pub enum Discovery {
    Found(Sandbox),
    /// It may still appear.
    Absent(Problem),
    Failed(Problem),
}

impl Kinds {
    /// The first kind is the default: the one that a bare name means, and the only one ever chosen unasked.
    pub fn new(context: &Rc<Context>, kinds: Vec<Box<dyn Kind>>) -> Self {
        Self { context: context.clone(), kinds }
    }

    pub fn iter(&self) -> impl Iterator<Item = &dyn Kind> {
        self.kinds.iter().map(|kind| &**kind)
    }

    pub fn default_kind(&self) -> &dyn Kind {
        &*self.kinds[0]
    }

    pub fn is_default(&self, kind: &str) -> bool {
        kind == self.default_kind().id()
    }

    pub fn of(&self, id: &SandboxId) -> &dyn Kind {
        self.by_id(id.kind).expect("every id comes from one of these kinds")
    }

    /// The kind that a search for `wanted` looks in.
    pub fn searched_for(&self, wanted: Option<&SandboxId>) -> &dyn Kind {
        wanted.map_or(self.default_kind(), |id| self.of(id))
    }

    /// The kind that enforces `sandbox.json`, if one can on this system.
    pub fn enforcing_policy(&self) -> Option<&dyn Kind> {
        self.iter().find(|kind| kind.capabilities().enforces_policy)
    }

    pub fn parse(&self, text: &str) -> Result<SandboxId, Problem> {
        let invalid = |why: String| {
            Problem::new(
                format!("\"{text}\" names no sandbox: {why}."),
                format!("Use {}, or off.", self.forms()),
            )
            .permanent()
        };
        let (kind, name) = match text.split_once(':') {
            Some((scheme, rest)) if rest.starts_with("//") && self.by_id(scheme).is_none() => {
                (self.iter().find(|kind| kind.is_named_by_url()).map_or(scheme, |kind| kind.id()), text)
            }
            Some(parts) => parts,
            None if self.stands_alone(text) => (text, ""),
            None => (self.default_kind().id(), text),
        };
        let kind = self.by_id(kind).ok_or_else(|| invalid(format!("\"{kind}\" is not a kind of sandbox")))?;
        if let Some(source) = kind.name_variable().filter(|_| name.is_empty()) {
            let name = variable(source).ok_or_else(|| unset(kind, source).permanent())?;
            kind.check_name(&name).map_err(|why| invalid(format!("in {source}, {why}")))?;
            return Ok(kind.id_of(&name));
        }
        kind.check_name(name).map_err(invalid)?;
        Ok(self.shorten(kind.id_of(name)))
    }

    /// The sandbox of this name, or else the one that the user has stored as the default, if any.
    pub fn named_or_default(&self, name: Option<&str>) -> Result<Option<SandboxId>, Problem> {
        match name {
            Some(name) => self.parse(name).map(Some),
            None => self
                .context
                .policies
                .defaults
                .read()?
                .name()
                .map(|name| self.parse_sandboxed(&name))
                .transpose(),
        }
    }

    /// For a place where the host is no choice.
    pub fn parse_sandboxed(&self, text: &str) -> Result<SandboxId, Problem> {
        if HOST_WORDS.contains(&text) {
            let what = format!(
                "\"{text}\" means no sandbox, and only Pi's `--sbx {text}` and `/sbx {text}` take that."
            );
            return Err(Problem::new(what, "Name a sandbox. `pi-sbx ls` lists them.").permanent());
        }
        self.parse(text).map_err(|problem| problem.with_fix(format!("Use {}.", self.forms())))
    }

    /// The text to store for a sandbox. It keeps its meaning whichever variables are set later.
    pub fn lasting_name(&self, id: &SandboxId) -> String {
        match self.by_id(&id.name).and_then(Kind::name_variable) {
            Some(_) => format!("{}:{}", id.kind, id.name),
            None => id.to_string(),
        }
    }

    fn forms(&self) -> String {
        self.iter().map(Kind::syntax).collect::<Vec<_>>().join(", ")
    }

    pub async fn list(&self, kind: &dyn Kind) -> Result<Vec<Sandbox>, Problem> {
        Ok(kind.list().await?.into_iter().map(|sandbox| self.with_short_id(sandbox)).collect())
    }

    /// Every kind's listing, asked for at once.
    pub async fn list_all(&self) -> Vec<(&dyn Kind, Result<Vec<Sandbox>, Problem>)> {
        join_all(self.iter().map(async |kind| (kind, self.list(kind).await))).await
    }

    /// The sandboxes that have the project: the best first, then by name.
    pub fn candidates(&self, mut sandboxes: Vec<Sandbox>) -> Vec<Sandbox> {
        let project = &self.context.project;
        sandboxes.retain(|sandbox| sandbox.is_candidate(project));
        sandboxes.sort_by_cached_key(|sandbox| {
            let exposes_credentials =
                sandbox.mounts.iter().any(|mount| exposure::exposes_credentials(mount, project));
            let is_read_only =
                mounts::holder(&sandbox.mounts, &project.cwd).is_some_and(|(mount, _)| !mount.writable);
            // The drawbacks, from the worst to the least.
            (sandbox.works_on_copy, exposes_credentials, is_read_only, sandbox.is_asleep, sandbox.id.clone())
        });
        sandboxes
    }

    /// Looks for the wanted sandbox, or else for the default kind's best candidate. With `has_directory`
    /// the user has named a working directory, so a wanted sandbox need not mount the project.
    pub async fn discover(&self, wanted: Option<&SandboxId>, has_directory: bool) -> Discovery {
        let outcome = match wanted {
            Some(id) => self.find(id, has_directory).await,
            None => self.find_best().await,
        };
        match outcome {
            Ok(discovery) => discovery,
            // A daemon that is starting can take a minute to answer.
            Err(problem) if problem.is_timeout => Discovery::Absent(problem),
            Err(problem) => Discovery::Failed(problem),
        }
    }

    async fn find_best(&self) -> Result<Discovery, Problem> {
        let kind = self.default_kind();
        if let Some(best) = self.candidates(self.list(kind).await?).into_iter().next() {
            return Ok(Discovery::Found(best));
        }
        let what = format!("No {} sandbox mounts {}.", kind.id(), self.context.project.cwd.display());
        Ok(Discovery::Absent(Problem::new(what, kind.how_to_create(None))))
    }

    async fn find(&self, id: &SandboxId, has_directory: bool) -> Result<Discovery, Problem> {
        let (kind, project) = (self.of(id), &self.context.project);
        let problem = match kind.find(&id.name).await? {
            Some(sandbox) if has_directory || sandbox.is_candidate(project) => {
                return Ok(Discovery::Found(self.with_short_id(sandbox)));
            }
            Some(_) => Problem::new(
                format!("Sandbox {id} does not mount {}.", project.cwd.display()),
                "Start Pi in a folder that it mounts, or name a folder of the sandbox with --sbx-cwd.",
            ),
            None if self.is_default(id.kind)
                && let Some(problem) = self.unset_variable(&id.name) =>
            {
                return Err(problem);
            }
            None => match kind.why_not_running(&id.name).await {
                Some(problem) => problem,
                None => {
                    Problem::new(format!("Sandbox {id} was not found."), kind.how_to_create(Some(&id.name)))
                }
            },
        };
        Ok(Discovery::Absent(problem))
    }

    fn by_id(&self, id: &str) -> Option<&dyn Kind> {
        self.iter().find(|kind| kind.id() == id)
    }

    /// Whether a word means a kind that needs no name after it. While such a kind's variable is not set, the word
    /// is left to the default kind's sandbox of that name.
    fn stands_alone(&self, word: &str) -> bool {
        self.by_id(word).is_some_and(|kind| match kind.name_variable() {
            Some(source) => variable(source).is_some() || !self.default_kind().is_installed(),
            None => kind.nameless().is_some(),
        })
    }

    fn unset_variable(&self, word: &str) -> Option<Problem> {
        let kind = self.by_id(word)?;
        kind.name_variable().filter(|source| variable(source).is_none()).map(|source| unset(kind, source))
    }

    /// Only the registry knows which names are taken, and so which can do without their kind.
    fn shorten(&self, id: SandboxId) -> SandboxId {
        let is_taken = self.stands_alone(&id.name) || HOST_WORDS.contains(&id.name.as_str());
        if self.is_default(id.kind) && !is_taken { id.bare() } else { id }
    }

    fn with_short_id(&self, sandbox: Sandbox) -> Sandbox {
        Sandbox { id: self.shorten(sandbox.id.clone()), ..sandbox }
    }
}

fn unset(kind: &dyn Kind, source: &str) -> Problem {
    Problem::new(
        format!("\"{}\" means the sandbox in {source}, and that variable is not set.", kind.id()),
        format!("Set it, or name the sandbox itself, as {}.", kind.syntax()),
    )
}
