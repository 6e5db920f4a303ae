//! A container of a running pod, through the user's `kubectl` and its current context.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use tokio::process::Command;

use super::tool::{Tool, is_plain_name};
use super::{Channel, FarEnd, Finding, Kind, Pending, Sandbox, Workplace};
use crate::host::Host;
use crate::problem::Problem;
use crate::process::{QueryError, query};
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

    /// Itself with its namespace filled in, if it is running.
    async fn running(self) -> Result<Option<Self>, Problem> {
        let mut get = self.kubectl("get")?;
        get.args(["--ignore-not-found", "--output=json", "pod", &self.pod]);
        let asked = format!("get pod {}", self.pod);
        let output = query(&mut get).await.map_err(|error| KUBECTL.failure(&asked, &error))?;
        if output.trim_ascii().is_empty() {
            return Ok(None);
        }
        let pod: Value = serde_json::from_slice(&output).map_err(|_| KUBECTL.nonsense(&asked, &output))?;
        let namespace =
            pod["metadata"]["namespace"].as_str().map(Into::into).or_else(|| self.namespace.clone());
        Ok(is_running(&pod, self.container.as_deref()).then_some(Self { namespace, ..self }))
    }
}

fn is_running(pod: &Value, container: Option<&str>) -> bool {
    let default = pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
    let wanted = container.or(default).or(pod["spec"]["containers"][0]["name"].as_str());
    pod["metadata"]["deletionTimestamp"].is_null()
        && ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"]
            .iter()
            .flat_map(|list| pod["status"][list].as_array().into_iter().flatten())
            .any(|status| status["name"].as_str() == wanted && status["state"]["running"].is_object())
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
        "Only a running container counts. Check the name and the context with `kubectl get pods`, and that your \
         role may get pods in that namespace."
            .into()
    }

    fn advice(&self, _: &Sandbox, said: &str) -> String {
        KUBECTL
            .known_fix(said)
            .unwrap_or_else(|| "Check the pod with `kubectl exec POD -- sh -c true`.".into())
    }

    fn forget(&self) {
        pinned().clear();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_part_of_a_name_can_be_an_option_or_a_path() {
        for name in ["", "-n", "a/-c", "a//b", "a/b/c/d", "../a", "a b", "a'b", ":/dir"] {
            assert!(readings(name).is_err(), "{name}");
        }
        assert_eq!(readings("a/b/c:-d/e:'f' g").unwrap().1, "-d/e:'f' g");
    }

    #[test]
    fn the_container_that_exec_would_enter_must_be_running() {
        let mut pod = json!({
            "spec": {"containers": [{"name": "proxy"}, {"name": "app"}]},
            "status": {"containerStatuses": [
                {"name": "app", "state": {"running": {}}}, {"name": "proxy", "state": {"waiting": {}}}]},
        });
        assert_eq!(
            [None, Some("app"), Some("gone")].map(|name| is_running(&pod, name)),
            [false, true, false]
        );
        pod["metadata"] = json!({"annotations": {"kubectl.kubernetes.io/default-container": "app"}});
        assert!(is_running(&pod, None));
        pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        assert!(!is_running(&pod, None));
    }
}
