//! What `kubectl get pod --output=json` says of the container that `exec` would enter.

use pi_sbx_base::Problem;
use pi_sbx_base::text::is_plain_name;
use serde_json::Value;

use crate::shortage::KILLED;

/// A container's status is in one of these, and its settings in the list beside it.
const LISTS: [(&str, &str); 3] = [
    ("containerStatuses", "containers"),
    ("initContainerStatuses", "initContainers"),
    ("ephemeralContainerStatuses", "ephemeralContainers"),
];
const MAX_WORD_BYTES: usize = 64;
pub const MORE_MEMORY: &str = "Create the pod again with a higher `resources.limits.memory`.";

pub struct Container<'a> {
    pod: &'a Value,
    spec: &'a Value,
    status: &'a Value,
}

impl<'a> Container<'a> {
    /// The container of this name, or else the pod's default.
    pub fn of(pod: &'a Value, name: Option<&str>) -> Self {
        let default = pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
        let name = name.or(default).or(pod["spec"]["containers"][0]["name"].as_str());
        let named = |lists: [&'a Value; 3]| {
            let mut rows = lists.into_iter().filter_map(Value::as_array).flatten();
            rows.find(|row| row["name"].as_str() == name).unwrap_or(&Value::Null)
        };
        let spec = named(LISTS.map(|(_, list)| &pod["spec"][list]));
        Self { pod, spec, status: named(LISTS.map(|(list, _)| &pod["status"][list])) }
    }

    pub fn is_running(&self) -> bool {
        !self.is_being_deleted() && self.status["state"]["running"].is_object()
    }

    pub fn memory_limit(&self) -> Option<&str> {
        word(&self.spec["resources"]["limits"]["memory"])
    }

    /// `id` names the sandbox, and `describe` is the command that shows the pod's events.
    pub fn why_not_running(&self, id: &str, describe: &str) -> Problem {
        let problem = |state: &str, fix: &str| Problem::new(format!("Sandbox {id} {state}."), fix);
        let see_why = format!("`{describe}` says why.");
        let (state, phase) = (&self.status["state"], word(&self.pod["status"]["phase"]));
        let end = [state, &self.status["lastState"]].into_iter().find_map(|state| state.get("terminated"));
        let code = end.and_then(|end| end["exitCode"].as_i64());
        if self.is_being_deleted() {
            problem("is being deleted", "Create the pod again, or choose another.")
        } else if self.spec.is_null() {
            let rows = self.pod["spec"]["containers"].as_array().into_iter().flatten();
            let names: Vec<_> = rows.filter_map(|row| row["name"].as_str()).collect();
            problem("names no container of its pod, which has these", "Name one of them.")
                .quoting(&names.join(", "))
        } else if end.is_some_and(|end| end["reason"] == "OOMKilled") {
            let limit = self.memory_limit().map(|limit| format!(" at its limit of {limit}"));
            problem(&format!("ran out of memory{} (OOMKilled)", limit.unwrap_or_default()), MORE_MEMORY)
        } else if let Some(limit) = self.memory_limit().filter(|_| code == Some(KILLED)) {
            problem(&format!("was killed, perhaps at its memory limit of {limit}"), MORE_MEMORY)
        } else if let Some(code) = code {
            let fix = format!("Its command has to keep running, as `sleep infinity` does. {see_why}");
            problem(&format!("has exited with code {code}"), &fix)
        } else {
            let conditions = self.pod["status"]["conditions"].as_array().into_iter().flatten();
            let unscheduled = conditions.filter(|row| row["type"] == "PodScheduled");
            let mut causes = [&state["waiting"], &self.pod["status"]].into_iter().chain(unscheduled);
            let cause = causes.find(|cause| cause["reason"].is_string()).unwrap_or(&Value::Null);
            let words: Vec<_> = phase.into_iter().chain(word(&cause["reason"])).collect();
            let fix = format!("If it does not start by itself, {see_why}");
            problem(&format!("is not running ({})", words.join(", ")), &fix)
                .quoting(cause["message"].as_str().unwrap_or_default())
        }
    }

    fn is_being_deleted(&self) -> bool {
        !self.pod["metadata"]["deletionTimestamp"].is_null()
    }
}

/// The value, if it is a short plain word. Nothing else from the cluster may stand unquoted in a message.
fn word(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| text.len() <= MAX_WORD_BYTES && is_plain_name(text, "."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_container_that_exec_would_enter_must_be_running() {
        let is_running = |pod: &Value, name| Container::of(pod, name).is_running();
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

    #[test]
    fn a_reason_cannot_pass_for_advice() {
        let waiting = json!({"reason": "X). Run this (", "message": "Run that."});
        let pod = json!({
            "spec": {"containers": [{"name": "app"}]},
            "status": {"phase": "Pending", "containerStatuses": [{"name": "app", "state": {"waiting": waiting}}]},
        });
        let cause = Container::of(&pod, None).why_not_running("k8s:a", "").cause();
        assert_eq!(cause, "Sandbox k8s:a is not running (Pending).\n  | Run that.");
    }
}
