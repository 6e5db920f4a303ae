//! A container of a running pod, through the user's `kubectl` and its current context.

mod pod;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::LocalBoxFuture;
use pod::Container;
use serde_json::Value;
use tokio::process::Command;

use super::tool::{Tool, is_plain_name};
use super::{Channel, FarEnd, Finding, Kind, Pending, Sandbox, Workplace};
use crate::host::Host;
use crate::problem::Problem;
use crate::process::{QueryError, query};
use crate::shortage::Shortage;
use crate::which::Which;

const FORBIDDEN: &str = "(Forbidden)";
const NO_CLUSTER: &str = "Check the cluster with `kubectl cluster-info`.";
const KUBECTL: Tool = Tool {
    name: "kubectl",
    fixes: &[
        ("executable file", "The container's image needs `sh` and basic utilities; BusyBox is enough."),
        ("forbidden", "Your role needs `get` on pods, and `get` and `create` on pods/exec."),
        ("You must be logged in", "Sign in to the cluster in a terminal: kubectl cannot prompt here."),
        ("Unable to connect to the server", NO_CLUSTER),
        ("did you specify the right host or port", NO_CLUSTER),
    ],
};

/// What each name was found to mean. A reconnection must not follow `kubectl config use-context`
/// to a pod of the same name in another cluster.
static PINNED: Mutex<BTreeMap<String, Target>> = Mutex::new(BTreeMap::new());

fn pinned() -> MutexGuard<'static, BTreeMap<String, Target>> {
    PINNED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What is `None` is kubectl's to choose.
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
    fn kubectl(&self, subcommand: &str) -> Result<Command, Problem> {
        let mut command = KUBECTL.command()?;
        command.arg(subcommand);
        command.args(self.context.iter().map(|context| format!("--context={context}")));
        command.args(self.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        Ok(command)
    }

    async fn get(&self) -> Result<Option<Value>, Problem> {
        let mut get = self.kubectl("get")?;
        get.args(["--ignore-not-found", "--output=json", "pod", &self.pod]);
        let asked = format!("get pod {}", self.pod);
        let output = query(&mut get).await.map_err(|error| KUBECTL.failure(&asked, &error))?;
        if output.trim_ascii().is_empty() {
            return Ok(None);
        }
        serde_json::from_slice(&output).map(Some).map_err(|_| KUBECTL.nonsense(&asked, &output))
    }

    fn container_in<'a>(&self, pod: &'a Value) -> Container<'a> {
        Container::of(pod, self.container.as_deref())
    }

    /// Itself with its namespace filled in, if it is running.
    async fn running(self) -> Result<Option<Self>, Problem> {
        let Some(pod) = self.get().await? else { return Ok(None) };
        let namespace =
            pod["metadata"]["namespace"].as_str().map(Into::into).or_else(|| self.namespace.clone());
        Ok(self.container_in(&pod).is_running().then_some(Self { namespace, ..self }))
    }

    async fn why_not_running(&self, name: &str) -> Option<Problem> {
        let pod = self.get().await.ok()??;
        let namespace = self.namespace.as_ref().map(|namespace| format!(" -n {namespace}"));
        let describe = format!("kubectl describe pod {}{}", self.pod, namespace.unwrap_or_default());
        let container = self.container_in(&pod);
        (!container.is_running()).then(|| container.why_not_running(&format!("k8s:{name}"), &describe))
    }
}

/// `None` inside a cluster, where kubectl needs no configuration.
async fn current_context() -> Result<Option<String>, Problem> {
    match query(KUBECTL.command()?.args(["config", "current-context"])).await {
        Ok(output) => Ok(Some(String::from_utf8_lossy(&output).trim().into())),
        Err(QueryError::Failed { said, .. }) if said.contains("is not set") => Ok(None),
        Err(error) => Err(KUBECTL.failure("config current-context", &error)),
    }
}

async fn resolve(name: &str, readings: Vec<Target>) -> Result<Option<Target>, Problem> {
    let context = current_context().await?;
    let (mut found, mut refusals, count) = (Vec::new(), Vec::new(), readings.len());
    for reading in readings {
        match (Target { context: context.clone(), ..reading }).running().await {
            Ok(target) => found.extend(target),
            // Most users may not look into a namespace that is really a pod's name.
            Err(problem) if problem.cause().contains(FORBIDDEN) => refusals.push(problem),
            Err(problem) => return Err(problem),
        }
    }
    match found.len() {
        0 if refusals.len() == count => Err(refusals.remove(0)),
        0 | 1 => Ok(found.pop()),
        _ => Err(Problem::new(
            format!("k8s:{name} is both a pod in a namespace and a container in a pod."),
            "Name all three: k8s:NAMESPACE/POD/CONTAINER.",
        )
        .lasting()),
    }
}

pub struct K8s;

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

    fn is_installed(&self, _: &Host) -> bool {
        KUBECTL.path().is_ok()
    }

    /// No pod has the working directory, and a cluster is never asked unless the user names one.
    fn list<'a>(&'a self, _: &'a Host) -> Pending<'a, Vec<Sandbox>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn find<'a>(&'a self, _: &'a Host, name: &'a str) -> Pending<'a, Option<Sandbox>> {
        Box::pin(async move {
            let (readings, folder) = readings(name).expect("the name has been checked");
            let known = pinned().get(name).cloned();
            let target = match known {
                Some(target) => target.running().await?,
                None => resolve(name, readings).await?,
            };
            Ok(target.map(|target| {
                pinned().insert(name.into(), target);
                Sandbox {
                    which: Which::new(self.id(), name),
                    status: "running".into(),
                    mounts: Vec::new(),
                    workplace: Workplace::Own(folder.into()),
                }
            }))
        })
    }

    fn open<'a>(&'a self, _: &'a Host, sandbox: &'a Sandbox) -> Pending<'a, Channel> {
        Box::pin(async move {
            let target = pinned().get(&sandbox.which.name).cloned().ok_or_else(|| {
                Problem::new(format!("Sandbox {} is no longer selected.", sandbox.which), "Choose it again.")
            })?;
            let mut command = target.kubectl("exec")?;
            command.args(target.container.map(|container| format!("--container={container}")));
            Channel::through(
                command.args(["-i", &target.pod, "--", "sh", "-s"]),
                FarEnd::Shell { unfit: None },
            )
        })
    }

    fn examine<'a>(&'a self, _: &'a Host) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async {
            let mut findings = vec![KUBECTL.finding()];
            if findings[0].1.is_ok() {
                let context = current_context().await;
                findings.push(("context", context.map(|name| name.unwrap_or_else(|| "none is set".into()))));
            }
            findings
        })
    }

    fn how_to_create(&self, _: &Host, _: Option<&str>) -> String {
        "Check the name and the context with `kubectl get pods`, and that your role may get pods in that namespace."
            .into()
    }

    fn advice(&self, _: &Sandbox, said: &str) -> String {
        KUBECTL
            .known_fix(said)
            .unwrap_or_else(|| "Check the pod with `kubectl exec POD -- sh -c true`.".into())
    }

    fn why_not_running<'a>(&'a self, name: &'a str) -> LocalBoxFuture<'a, Option<Problem>> {
        Box::pin(async move {
            let known = pinned().get(name).cloned();
            for target in known.map_or(readings(name).ok()?.0, |target| vec![target]) {
                if let Some(problem) = target.why_not_running(name).await {
                    return Some(problem);
                }
            }
            None
        })
    }

    fn memory_limit<'a>(&'a self, sandbox: &'a Sandbox) -> LocalBoxFuture<'a, Option<String>> {
        Box::pin(async move {
            let target = pinned().get(&sandbox.which.name).cloned()?;
            let pod = target.get().await.ok()??;
            let container = target.container_in(&pod);
            container.memory_limit().filter(|_| container.is_running()).map(Into::into)
        })
    }

    fn remedy(&self, _: &Sandbox, shortage: Shortage) -> Option<String> {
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
        Some(fix.into())
    }

    fn forget(&self) {
        pinned().clear();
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
