//! Gives a path from the model the forms that permission rules are written in. It looks at no file.

use std::path::{Path, PathBuf};

use pi_sbx_base::Project;
use pi_sbx_base::paths::{expand_home, normalize};
use pi_sbx_engine::{Connection, project_root};
use pi_sbx_policy::agents::Resource;
use pi_sbx_protocol::SandboxPath;
use pi_sbx_workspace::{Scope, mounts};

pub struct Locator {
    project: Project,
    /// The project's top, which rules are relative to. It is found when a rule first needs it.
    root: std::cell::OnceCell<PathBuf>,
}

impl Locator {
    pub fn new(project: &Project) -> Self {
        Self { project: project.clone(), root: Default::default() }
    }

    /// Also returns whether the path lies in the project. With no `connection`, it is the host's.
    pub fn locate(
        &self,
        path: &str,
        connection: Option<&Connection>,
        copy_cwd: Option<&str>,
    ) -> (Resource, bool) {
        let Project { cwd, workspace, home, .. } = &self.project;
        let root = self.root.get_or_init(|| project_root(&self.project));
        // Each folder by which the caller may know the project, with the place on the host that it stands for.
        let mut places = vec![(root.clone(), root.clone()), (cwd.clone(), workspace.clone())];
        let (resolved, home) = match connection.map(|connection| &connection.paths) {
            None => (normalize(&cwd.join(expand_home(path, home))), home.as_path()),
            Some(paths) => {
                let scope = Scope { directory: copy_cwd.map(SandboxPath::new), ..Scope::agent(0) };
                let in_sandbox = |path: &str| paths.resolve(&scope, path).as_path().to_owned();
                let depth = workspace.strip_prefix(root).map_or(0, |inside| inside.components().count());
                let copy_top = copy_cwd.and_then(|cwd| Path::new(cwd).ancestors().nth(depth));
                let tops = copy_top.map(Into::into).into_iter().chain([in_sandbox(&root.to_string_lossy())]);
                places.splice(..0, tops.map(|top| (top, root.clone())));
                // Where nothing is mounted, the working directory is all that is known of the project.
                places.push((in_sandbox(""), workspace.clone()));
                (in_sandbox(path), paths.home.as_path())
            }
        };
        let on_host =
            places.iter().find_map(|(known, host)| Some(host.join(resolved.strip_prefix(known).ok()?)));
        // The project may be mounted at further paths.
        let on_host = on_host.or_else(|| mounts::to_host(&connection?.paths.mounts, &resolved));
        let relative = on_host.as_ref().and_then(|path| path.strip_prefix(root).ok());
        let text = |path: &Path| path.components().collect::<PathBuf>().to_string_lossy().into_owned();
        let forms = [(Some(&resolved), home), (on_host.as_ref(), self.project.home.as_path())];
        let anchored = forms.into_iter().flat_map(|(path, home)| {
            let below_home =
                path.and_then(|path| path.strip_prefix(home).ok()).map(|rest| Path::new("~").join(rest));
            path.cloned().into_iter().chain(below_home)
        });
        let resource = Resource {
            anchored: anchored.map(|path| text(&path)).collect(),
            ..Resource::new(match relative.map(text) {
                Some(top) if top.is_empty() => ".".into(),
                inside => inside.unwrap_or_else(|| text(&resolved)),
            })
        };
        (resource, relative.is_some())
    }
}
