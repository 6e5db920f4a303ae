//! A container of a running pod, through the user's `kubectl` and its current context.
//! Pods are never listed: a cluster is asked only when the user names one.

mod pod;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::LocalBoxFuture;
use pi_sbx_base::text::is_plain_name;
use pi_sbx_base::{Problem, QueryError};
use pod::Container;
use serde_json::Value;
use tokio::process::Command;

use crate::client::{ClientProgram, Fixes};
use crate::kind::{Context, Kind, Pending, Step};
use crate::running::{Channel, FarEnd};
use crate::sandbox::{Sandbox, WorkingDirectory};
use crate::shortage::Shortage;

const NO_CLUSTER: &str = "Check the cluster with `kubectl cluster-info`.";
const FIXES: Fixes = &[
    ("executable file", "The container's image needs `sh` and basic utilities; BusyBox is enough."),
    ("forbidden", "Your role needs `get` on pods, and `get` and `create` on pods/exec."),
    ("You must be logged in", "Sign in to the cluster in a terminal: kubectl cannot prompt here."),
    ("Unable to connect to the server", NO_CLUSTER),
    ("did you specify the right host or port", NO_CLUSTER),
];

/// A container of a pod. kubectl uses its default for each part that is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Target {
    context: Option<String>,
    namespace: Option<String>,
    pod: String,
    container: Option<String>,
}

/// What a name can mean, and its folder. Two parts are NAMESPACE/POD or POD/CONTAINER.
fn readings(name: &str) -> Result<(Vec<Target>, &str), String> {
    let (path, folder) = name.split_once(':').unwrap_or((name, ""));
    let parts: Vec<_> = path.split('/').collect();
    if !parts.iter().all(|part| is_plain_name(part, ".-") && !part.starts_with('.')) {
        return Err("a namespace, a pod and a container have only letters, digits, \"-\" and \".\", and start with neither of those two".into());
    }
    let target = |namespace: Option<&str>, pod: &str, container: Option<&str>| Target {
        context: None,
        namespace: namespace.map(Into::into),
        pod: pod.into(),
        container: container.map(Into::into),
    };
    let targets = match parts[..] {
        [pod] => vec![target(None, pod, None)],
        [first, second] => vec![target(Some(first), second, None), target(None, first, Some(second))],
        [namespace, pod, container] => vec![target(Some(namespace), pod, Some(container))],
        _ => return Err("it has more parts than NAMESPACE/POD/CONTAINER".into()),
    };
    Ok((targets, folder))
}

impl Target {
    fn container_in<'a>(&self, pod: &'a Value) -> Container<'a> {
        Container::of(pod, self.container.as_deref())
    }
}

enum LookupError {
    /// The user's role may not get the pod.
    Forbidden(Problem),
    Other(Problem),
}

impl From<LookupError> for Problem {
    fn from(error: LookupError) -> Self {
        let (LookupError::Forbidden(problem) | LookupError::Other(problem)) = error;
        problem
    }
}

pub struct K8s {
    client: ClientProgram,
    /// What each name was found to mean. A reconnection must not follow `kubectl config use-context`
    /// to a pod of the same name in another cluster.
    pinned: RefCell<BTreeMap<String, Target>>,
}

impl K8s {
    pub fn new(context: &Rc<Context>) -> Self {
        Self { client: ClientProgram::new(context, "kubectl", FIXES), pinned: RefCell::default() }
    }

    fn pinned(&self, name: &str) -> Option<Target> {
        self.pinned.borrow().get(name).cloned()
    }

    fn kubectl(&self, subcommand: &str, target: &Target) -> Result<Command, Problem> {
        let mut command = self.client.command()?;
        command.arg(subcommand);
        command.args(target.context.iter().map(|context| format!("--context={context}")));
        command.args(target.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        Ok(command)
    }

    async fn get_pod(&self, target: &Target) -> Result<Option<Value>, LookupError> {
        let mut get = self.kubectl("get", target).map_err(LookupError::Other)?;
        get.args(["--ignore-not-found", "--output=json", "pod", &target.pod]);
        let asked = format!("get pod {}", target.pod);
        match self.client.query(&mut get).await {
            Ok(output) if output.trim_ascii().is_empty() => Ok(None),
            Ok(output) => serde_json::from_slice(&output)
                .map(Some)
                .map_err(|_| LookupError::Other(self.client.invalid_json(&asked, &output))),
            // The API's reason code is all that tells a refusal from another failure.
            Err(error) if error.output().contains("(Forbidden)") => {
                Err(LookupError::Forbidden(self.client.failure(&asked, &error)))
            }
            Err(error) => Err(LookupError::Other(self.client.failure(&asked, &error))),
        }
    }

    /// The target with its namespace filled in, if it is running.
    async fn running(&self, target: Target) -> Result<Option<Target>, LookupError> {
        let Some(pod) = self.get_pod(&target).await? else { return Ok(None) };
        let namespace =
            pod["metadata"]["namespace"].as_str().map(Into::into).or_else(|| target.namespace.clone());
        Ok(target.container_in(&pod).is_running().then_some(Target { namespace, ..target }))
    }

    async fn explain_state(&self, name: &str, target: &Target) -> Option<Problem> {
        let pod = self.get_pod(target).await.ok()??;
        let namespace = target.namespace.as_ref().map(|namespace| format!(" -n {namespace}"));
        let describe = format!("kubectl describe pod {}{}", target.pod, namespace.unwrap_or_default());
        let container = target.container_in(&pod);
        (!container.is_running()).then(|| container.why_not_running(&format!("k8s:{name}"), &describe))
    }

    /// Returns `None` inside a cluster, where kubectl needs no configuration.
    async fn current_context(&self) -> Result<Option<String>, Problem> {
        match self.client.query(self.client.command()?.args(["config", "current-context"])).await {
            Ok(output) => Ok(Some(String::from_utf8_lossy(&output).trim().into())),
            Err(QueryError::Failed { output, .. }) if output.contains("is not set") => Ok(None),
            Err(error) => Err(self.client.failure("config current-context", &error)),
        }
    }

    /// The one reading of a name that is a running container.
    async fn resolve(&self, name: &str, readings: Vec<Target>) -> Result<Option<Target>, Problem> {
        let context = self.current_context().await?;
        let (mut found, mut refusals, count) = (Vec::new(), Vec::new(), readings.len());
        for reading in readings {
            match self.running(Target { context: context.clone(), ..reading }).await {
                Ok(target) => found.extend(target),
                // Most users may not look into a namespace that is really a pod's name.
                Err(LookupError::Forbidden(problem)) => refusals.push(problem),
                Err(LookupError::Other(problem)) => return Err(problem),
            }
        }
        match found.len() {
            0 if refusals.len() == count => Err(refusals.remove(0)),
            0 | 1 => Ok(found.pop()),
            _ => Err(Problem::new(
                format!("k8s:{name} is both a pod in a namespace and a container in a pod."),
                "Name all three: k8s:NAMESPACE/POD/CONTAINER.",
            )
            .permanent()),
        }
    }
}

impl Kind for K8s {
    fn id(&self) -> &'static str {
        "k8s"
    }

    fn syntax(&self) -> &'static str {
        "k8s:[NAMESPACE/]POD[/CONTAINER][:DIR]"
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        readings(name).map(drop)
    }

    fn is_installed(&self) -> bool {
        self.client.path().is_ok()
    }

    fn find<'a>(&'a self, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            let (readings, folder) = readings(name).expect("the name has been checked");
            let target = match self.pinned(name) {
                Some(target) => self.running(target).await?,
                None => self.resolve(name, readings).await?,
            };
            Ok(target.map(|target| {
                self.pinned.borrow_mut().insert(name.into(), target);
                Sandbox { directory: WorkingDirectory::Own(folder.into()), ..self.sandbox(name, "running") }
            }))
        })
    }

    fn open<'a>(&'a self, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let target = self.pinned(&sandbox.id.name).ok_or_else(|| {
                Problem::new(format!("Sandbox {} is no longer selected.", sandbox.id), "Choose it again.")
            })?;
            let mut command = self.kubectl("exec", &target)?;
            command.args(target.container.map(|container| format!("--container={container}")));
            self.client.open(command.args(["-i", &target.pod, "--", "sh", "-s"]), FarEnd::SHELL)
        })
    }

    fn check_tool(&self) -> LocalBoxFuture<'_, Vec<Step>> {
        Box::pin(async {
            let mut steps = vec![self.client.executable_step()];
            if steps[0].1.is_ok() {
                let context = self.current_context().await;
                steps.push(("context", context.map(|name| name.unwrap_or_else(|| "none is set".into()))));
            }
            steps
        })
    }

    fn how_to_create(&self, _: Option<&str>) -> String {
        "Check the name and the context with `kubectl get pods`, and that your role may get pods in that namespace."
            .into()
    }

    fn advice(&self, _: &Sandbox, stderr: &str) -> String {
        self.client
            .known_fix(stderr)
            .unwrap_or_else(|| "Check the pod with `kubectl exec POD -- sh -c true`.".into())
    }

    fn why_not_running<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async move {
            let known = self.pinned(name);
            for target in known.map_or(readings(name).ok()?.0, |target| vec![target]) {
                if let Some(problem) = self.explain_state(name, &target).await {
                    return Some(problem);
                }
            }
            None
        })
    }

    fn memory_limit<'a>(&'a self, sandbox: &'a Sandbox) -> LocalBoxFuture<'a, Option<String>> {
        Box::pin(async move {
            let target = self.pinned(&sandbox.id.name)?;
            let pod = self.get_pod(&target).await.ok()??;
            let container = target.container_in(&pod);
            container.memory_limit().filter(|_| container.is_running()).map(Into::into)
        })
    }

    fn how_to_supply(&self, _: &Sandbox, shortage: Shortage) -> String {
        let fix = match shortage {
            Shortage::Folder => {
                "Mount an `emptyDir` volume at /tmp, or put a worker on the image's PATH: `pi-sbx worker export` \
                 writes one."
            }
            Shortage::Memory => pod::MORE_MEMORY,
            Shortage::Processes => {
                "End some of the pod's processes, or have the kubelet's `podPidsLimit` raised."
            }
        };
        fix.into()
    }

    fn forget(&self) {
        self.pinned.borrow_mut().clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_name_can_be_an_option_or_a_path() {
        for name in ["", "-n", "a/-c", "a//b", "a/b/c/d", "../a", "a b", "a'b", ":/dir"] {
            assert!(readings(name).is_err(), "{name}");
        }
        assert_eq!(readings("a/b/c:-d/e:'f' g").unwrap().1, "-d/e:'f' g");
    }
}
